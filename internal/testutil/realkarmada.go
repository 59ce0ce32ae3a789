package testutil

import (
	"encoding/base64"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// KarmadaProgram returns a program from $KARMADA_BIN, with or without the prefix
// karmada-. Karmada is no dependency of this module, so this is the one skip that CI allows.
func KarmadaProgram(t testing.TB, name string) string {
	t.Helper()
	dir := os.Getenv("KARMADA_BIN")
	if dir == "" {
		t.Skip("KARMADA_BIN does not name a folder with Karmada's programs")
	}
	for _, name := range []string{"karmada-" + name, name} {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path
		}
	}
	t.Fatalf("%s is not in %s", name, dir)
	return ""
}

// Karmada is a whole control plane of Karmada's own programs on loopback, as karmada-operator leaves it.
type Karmada struct {
	*ControlPlane
	aggregatedPort, webhookPort string
	programs                    map[string]*Process
}

// StartKarmada runs the programs in $KARMADA_BIN until the end of the test. It
// reads the CRDs and the webhook configuration from a checkout in $KARMADA_SRC.
func StartKarmada(t testing.TB) *Karmada {
	t.Helper()
	KarmadaProgram(t, "aggregated-apiserver")
	source := os.Getenv("KARMADA_SRC")
	if source == "" {
		t.Skip("KARMADA_SRC does not name a checkout of Karmada")
	}
	frontCA := NewCA(t)
	front := frontCA.Client(t, "front-proxy-client")
	k := &Karmada{programs: map[string]*Process{}, ControlPlane: Start(t, Options{NotKarmada: true, APIServerFlags: []string{
		"--requestheader-client-ca-file=" + File(t, "ca.crt", frontCA.Cert), "--requestheader-allowed-names=front-proxy-client",
		"--requestheader-username-headers=X-Remote-User", "--requestheader-group-headers=X-Remote-Group", "--requestheader-extra-headers-prefix=X-Remote-Extra-",
		"--proxy-client-cert-file=" + File(t, "front.crt", front.Cert), "--proxy-client-key-file=" + File(t, "front.key", front.Key),
	}})}
	t.Cleanup(k.stopPrograms)
	_, k.aggregatedPort, _ = net.SplitHostPort(FreeAddress(t))
	_, k.webhookPort, _ = net.SplitHostPort(FreeAddress(t))
	// These certificates are between Karmada's own programs, so they have a CA of their own.
	internal := NewCA(t)
	serving := internal.ServerFor(t, internal.cert.NotAfter, "127.0.0.1", "karmada-aggregated-apiserver.karmada-system.svc")
	k.replace(t, "karmada.crt", serving.Cert)
	k.replace(t, "karmada.key", serving.Key)

	local := strings.NewReplacer("{{caBundle}}", base64.StdEncoding.EncodeToString(internal.Cert), "{{port}}", k.aggregatedPort,
		"karmada-webhook.karmada-system.svc:443", "127.0.0.1:"+k.webhookPort, "{{name}}.{{namespace}}.svc:443", "127.0.0.1:"+k.webhookPort).Replace
	read := func(path string) string { return local(string(Must(os.ReadFile(filepath.Join(source, path)))(t))) }
	k.Kubectl(t, "", "apply", "--server-side", "-R", "-f", filepath.Join(source, "charts/karmada/_crds/bases"))
	for _, crd := range []string{"resourcebindings", "clusterresourcebindings"} {
		k.Kubectl(t, "", "patch", "crd", crd+".work.karmada.io", "--type=merge", "--patch", read("charts/karmada/_crds/patches/webhook_in_"+crd+".yaml"))
	}
	k.Kubectl(t, strings.Join([]string{read("artifacts/deploy/cluster-proxy-admin-rbac.yaml"), local(aggregation), read("artifacts/deploy/webhook-configuration.yaml")}, "\n---\n"), "create", "-f", "-")
	k.startPrograms(t)
	return k
}

const aggregation = `
{apiVersion: v1, kind: Namespace, metadata: {name: karmada-system}}
---
{apiVersion: v1, kind: Service, metadata: {name: karmada-aggregated-apiserver, namespace: karmada-system}, spec: {type: ExternalName, externalName: localhost}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: admin-may-proxy}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-proxy-admin}
subjects: [{kind: User, name: admin}, {kind: Group, name: "system:masters"}]
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1alpha1.cluster.karmada.io}
spec:
  {caBundle: "{{caBundle}}", group: cluster.karmada.io, version: v1alpha1, groupPriorityMinimum: 2000, versionPriority: 10,
   service: {name: karmada-aggregated-apiserver, namespace: karmada-system, port: {{port}}}}
`

func (k *Karmada) start(t testing.TB, name string, args ...string) {
	k.programs[name] = Must(startProcess(k.dir, nil, KarmadaProgram(t, name), append(args, "--kubeconfig="+k.Kubeconfig)...))(t)
}

func (k *Karmada) startPrograms(t testing.TB) {
	t.Helper()
	quiet := []string{"--metrics-bind-address=0", "--health-probe-bind-address=0"}
	k.start(t, "webhook", append(quiet, "--bind-address=127.0.0.1", "--secure-port="+k.webhookPort, "--cert-dir="+k.dir, "--tls-cert-file-name=karmada.crt", "--tls-private-key-file-name=karmada.key")...)
	k.StartAggregatedServer(t)
	k.start(t, "controller-manager", append(quiet, "--leader-elect=false")...)
	k.await(t, func() error {
		if log := k.programs["controller-manager"].Log(); !slices.ContainsFunc(strings.Split(log, "\n"), func(line string) bool {
			return strings.Contains(line, "Starting workers") && strings.Contains(line, "agent-csr-approving")
		}) {
			return errors.New("karmada-controller-manager has not started:\n" + k.programs["controller-manager"].Output())
		}
		return nil
	})
}

// StartAggregatedServer runs karmada-aggregated-apiserver, waits until Clusters are served, and starts the scheduler anew.
func (k *Karmada) StartAggregatedServer(t testing.TB) {
	t.Helper()
	k.start(t, "aggregated-apiserver", "--authentication-kubeconfig="+k.Kubeconfig, "--authorization-kubeconfig="+k.Kubeconfig, "--etcd-servers="+k.etcdURL,
		"--bind-address=127.0.0.1", "--secure-port="+k.aggregatedPort, "--tls-cert-file="+k.path("karmada.crt"), "--tls-private-key-file="+k.path("karmada.key"))
	k.await(t, func() error {
		_, err := k.Dynamic.Resource(Clusters).List(t.Context(), metav1.ListOptions{})
		if err == nil {
			_, _, err = k.Client.Discovery().ServerGroupsAndResources()
		}
		return err
	})
	// After an outage the scheduler learns of Clusters late, and does not retry a workload that it has found none for.
	if scheduler := k.programs["scheduler"]; scheduler != nil {
		scheduler.Stop()
	}
	k.start(t, "scheduler", "--metrics-bind-address=0", "--health-probe-bind-address=0", "--leader-elect=false")
}

// StopAggregatedServer kills karmada-aggregated-apiserver.
func (k *Karmada) StopAggregatedServer() { k.programs["aggregated-apiserver"].Stop() }

// await is Eventually, but gives up when a program has exited.
func (k *Karmada) await(t testing.TB, check func() error) {
	t.Helper()
	Eventually(t, func() error {
		for _, p := range k.programs {
			Check(t, p.died())
		}
		return check()
	})
}

func (k *Karmada) stopPrograms() {
	for name, p := range k.programs {
		p.Stop()
		delete(k.programs, name)
	}
}

// SetPKI is [ControlPlane.SetPKI], and restarts Karmada's own programs too.
func (k *Karmada) SetPKI(t testing.TB, pki PKI) {
	t.Helper()
	k.stopPrograms()
	k.ControlPlane.SetPKI(t, pki)
	k.startPrograms(t)
}
