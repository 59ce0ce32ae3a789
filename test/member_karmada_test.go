package test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
)

const agentImage = " --agent-image docker.io/karmada/karmada-agent:v1.18.0"

// site is a whole real Karmada control plane, and a member whose Deployment runs the real agent.
type site struct {
	*testing.T
	karmada   *tu.Karmada
	member    *tu.ControlPlane
	agent     *tu.RealAgent
	stopAgent func()
	workloads int
}

func newSite(t *testing.T) *site {
	s := &site{T: t, karmada: tu.StartKarmada(t)}
	s.buildMember()
	return s
}

// buildMember puts a new cluster in place of any that there was.
func (s *site) buildMember() {
	if s.member != nil {
		s.stopAgent()
		s.member.Stop()
	}
	s.member, s.agent = tu.Start(s, tu.Options{NotKarmada: true, Controllers: "serviceaccount-token,deployment,replicaset,garbagecollector"}), tu.NewRealAgent(s)
	s.stopAgent = tu.RunAgents(s, s.member.Admin(), s.agent.Run)
}

// sh runs a command line with a kubeconfig, checks its exit code, and returns its standard output and then both streams.
func (s *site) sh(kubeconfig string, code int, line string) (stdout, all string) {
	s.Helper()
	var out, errOut bytes.Buffer
	cmd := exec.CommandContext(s.Context(), "sh", "-c", line)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+kubeconfig, "PATH="+filepath.Dir(program(s))+":"+os.Getenv("KARMADA_BIN")+":"+os.Getenv("PATH"))
	cmd.Stdout, cmd.Stderr = &out, &errOut
	_ = cmd.Run()
	s.Logf("$ %s\n%s%s", line, &errOut, out.Bytes()[:min(out.Len(), 3000)])
	tu.Equal(s, cmd.ProcessState.ExitCode(), code)
	return strings.TrimSpace(out.String()), out.String() + errOut.String()
}

func (s *site) admin(args string) string {
	s.Helper()
	stdout, _ := s.sh(s.karmada.Kubeconfig, 0, "karmada-bootstrap "+args)
	return stdout
}

func (s *site) onMember(code int, line string) string {
	s.Helper()
	_, all := s.sh(s.member.Kubeconfig, code, line)
	return all
}

func (s *site) approve() *tu.Process {
	return tu.StartProcess(s, program(s), "approve", "--watch", "--kubeconfig", s.karmada.Kubeconfig)
}

func (s *site) read() member.Agent {
	s.Helper()
	return tu.Must(member.Read(s.Context(), s.member.Client, ""))(s)
}

// works checks that the cluster is Ready, that a new workload reaches it, and that the control plane's stored credentials do.
func (s *site) works(cluster string) {
	s.Helper()
	s.workloads++
	name := fmt.Sprint("web-", s.workloads)
	s.karmada.Kubectl(s, fmt.Sprintf(`
apiVersion: v1
kind: ConfigMap
metadata: {name: %[1]s}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {name: %[1]s}
spec:
  resourceSelectors: [{apiVersion: v1, kind: ConfigMap, name: %[1]s}]
  placement: {clusterAffinity: {clusterNames: [%[2]s]}, clusterTolerations: [{key: dedicated, operator: Exists}]}
`, name, cluster), "create", "-f", "-")
	tu.Eventually(s, func() error { return s.workload(name) })
	tu.Equal(s, tu.IsReady(tu.Must(s.karmada.Dynamic.Resource(tu.Clusters).Get(s.Context(), cluster, metav1.GetOptions{}))(s)), true)
	tu.Eventually(s, func() error {
		var system corev1.Namespace
		raw, err := s.karmada.Client.Discovery().RESTClient().Get().AbsPath("/apis/cluster.karmada.io/v1alpha1/clusters", cluster, "proxy/api/v1/namespaces/kube-system").DoRaw(s.Context())
		if err := errors.Join(err, json.Unmarshal(raw, &system)); err != nil {
			return fmt.Errorf("%w: %s", err, raw)
		}
		tu.Equal(s, system.UID, tu.Must(s.member.Client.CoreV1().Namespaces().Get(s.Context(), "kube-system", metav1.GetOptions{}))(s).UID)
		return nil
	})
}

func (s *site) workload(name string) error {
	_, err := s.member.Client.CoreV1().ConfigMaps("default").Get(s.Context(), name, metav1.GetOptions{})
	return err
}

// wasNeverRefused checks the log of every run of the agent on this member.
func (s *site) wasNeverRefused() {
	s.Helper()
	log := strings.Join(s.agent.Logs(), "\n")
	tu.Contains(s, log, "uccessfully acquired lease")
	tu.Equal(s, regexp.MustCompile(`(?im)^.*(forbidden|denied|ValidatingAdmissionPolicy '|unauthorized).*$`).FindAllString(log, 5), nil)
}

func TestWithKarmadaAMembersWholeLife(t *testing.T) {
	s := newSite(t)
	s.admin("init")
	approver := s.approve()
	s.onMember(0, s.admin("invite member1 --deploy"+agentImage))
	s.works("member1")

	t.Log("The agent renews its own certificate, and a change that it would not survive is refused.")
	first := s.read().Credentials.Certificate
	s.onMember(0, "karmada-bootstrap member deploy --agent-arg --cert-rotation-remaining-time-threshold=1")
	tu.Eventually(t, func() error {
		if bytes.Equal(s.read().Credentials.Certificate, first) {
			return errors.New("the Secret has the first certificate")
		}
		return nil
	})
	tu.Contains(t, s.onMember(1, "karmada-bootstrap member deploy --cluster-region south"), "--update-cluster")
	s.admin("agent add member1 --update-cluster")
	s.onMember(0, "karmada-bootstrap member deploy --cluster-region south --agent-arg ''")
	s.works("member1")
	s.admin("agent add member1")
	s.wasNeverRefused()

	t.Log("The member is rebuilt.")
	s.karmada.Kubectl(t, "", "patch", "cluster", "member1", "--type=merge", "-p", `{"metadata": {"labels": {"tier": "gold"}}, "spec": {"taints": [{"key": "dedicated", "effect": "NoSchedule"}]}}`)
	s.buildMember()
	tu.Contains(t, s.onMember(0, s.admin("invite member1 --rejoin --deploy"+agentImage)), "cluster member1 is Ready")
	approver.Stop()
	s.works("member1")
	tu.Eventually(t, func() error { return s.workload("web-1") })
	tu.Contains(t, s.karmada.Kubectl(t, "", "get", "cluster", "member1", "-o", "jsonpath={.metadata.labels.tier} {.spec.taints[*].key} {.spec.region}"), "gold dedicated south")
	s.wasNeverRefused()

	t.Log("The CA is rotated.")
	old, next := s.karmada.CA, tu.NewCA(t)
	s.karmada.SetPKI(t, tu.PKI{Serving: old, Signer: next, Clients: []tu.KeyPair{old, next}})
	s.admin("init --ca-file " + tu.File(t, "both.crt", slices.Concat(old.Cert, next.Cert)))
	s.onMember(0, "karmada-bootstrap member renew")
	s.karmada.SetPKI(t, tu.PKI{Serving: next, Signer: next, Clients: []tu.KeyPair{next}})
	s.admin("init --ca-file " + tu.File(t, "new.crt", next.Cert))
	s.works("member1")
	s.onMember(0, "karmada-bootstrap member renew")
	tu.Equal(t, s.read().Credentials.CA, next.Cert)
	s.works("member1")

	t.Log("The member leaves.")
	tu.Contains(t, s.onMember(1, "karmada-bootstrap member leave"), "ConfigMap default/web-1", "--delete-workloads")
	s.onMember(0, "karmada-bootstrap member leave --delete-workloads --dry-run")
	s.works("member1")
	s.leaves("karmada-system")
	tu.Fails(t, s.workload("web-1"), "not found")
	tu.Contains(t, s.admin("agent prune"), "ClusterRole system:karmada:member1:agent deleted")

	t.Log("Karmada's own chart installs an agent, and nothing else, from join's values alone.")
	s.approve()
	values := filepath.Join(t.TempDir(), "values.yaml")
	s.onMember(0, s.admin("invite charted --join")+" --output-file '' --output-values "+values)
	rendered := tu.Run(t, "", tu.Binary(t, "helm"), "template", "karmada-agent", karmadasChart(t), "--namespace=karmada-system", "--values="+values)
	tu.Equal(t, strings.Count(rendered, "kind: Deployment")+strings.Count(rendered, "kind: StatefulSet"), 1)
	s.member.Kubectl(t, rendered, "apply", "-f", "-")
	s.works("charted")
}

// karmadasChart copies Karmada's chart, with a stand-in for the library chart that Helm would download.
func karmadasChart(t *testing.T) string {
	dir := t.TempDir()
	tu.Check(t, os.CopyFS(dir, os.DirFS(filepath.Join(os.Getenv("KARMADA_SRC"), "charts/karmada"))))
	tu.Check(t, os.CopyFS(filepath.Join(dir, "charts/common"), fstest.MapFS{
		"Chart.yaml":            {Data: []byte("{apiVersion: v2, name: common, type: library, version: 2.0.0}")},
		"templates/_images.tpl": {Data: []byte(`{{ define "common.images.image" }}image{{ end }}{{ define "common.images.pullSecrets" }}{{ end }}`)},
	}))
	return dir
}

func (s *site) leaves(namespace string) {
	s.Helper()
	s.onMember(0, "karmada-bootstrap member leave --delete-workloads -n "+namespace)
	tu.Omits(s, s.onMember(0, "karmada-bootstrap member leave -n "+namespace), "deleted")
	tu.Equal(s, s.karmada.Kubectl(s, "", "get", "clusters", "-o", "name"), "")
	tu.Omits(s, s.member.Kubectl(s, "", "get", "-A", "deployments,secrets,serviceaccounts,clusterroles,clusterrolebindings", "-o", "name"), "karmada")
}

func TestWithKarmadaTheOtherWaysIn(t *testing.T) {
	s := newSite(t)
	s.admin("init --cluster-namespace members")
	s.approve()

	t.Log("An agent of karmadactl register is adopted.")
	tu.Contains(t, s.onMember(0, s.admin("invite registered"+agentImage)+" --karmada-agent-replicas 0 --cluster-region north"), "joined successfully")
	tu.Contains(t, s.onMember(0, "karmada-bootstrap member deploy"), "and will renew")
	s.works("registered")
	s.wasNeverRefused()
	s.leaves("karmada-system")

	t.Log("A join with no discovery, into another namespace, is finished by member deploy.")
	s.admin("init --generator none --no-anonymous-read")
	s.buildMember()
	line := s.admin("invite private --deploy -n agents --cluster-zones n1,n2" + agentImage)
	tu.Contains(t, line, "--ca-data", "--cluster-namespace members")
	s.stopAgent()
	tu.Contains(t, s.onMember(1, line+" --wait 2s"), "has not registered", "needs no new token", "kubectl describe pod -n agents")
	s.stopAgent = tu.RunAgents(t, s.member.Admin(), s.agent.Run)
	s.onMember(0, "karmada-bootstrap member deploy -n agents")
	s.onMember(0, "karmada-bootstrap member renew -n agents")
	s.works("private")
	tu.Omits(t, s.karmada.Kubectl(t, "", "get", "works", "-A", "-o", "name"), "members", "karmada-cluster")
	s.wasNeverRefused()
	s.leaves("agents")

	t.Log("A kubeconfig from join is deployed later, after a fault that is not the approver's.")
	file := filepath.Join(t.TempDir(), "agent.kubeconfig")
	line = s.admin("invite later") + " --output-file " + file
	s.karmada.StopAggregatedServer()
	tu.Contains(t, s.onMember(1, line+" --timeout 20s"), "karmada-aggregated-apiserver does not answer")
	s.karmada.StartAggregatedServer(t)
	s.onMember(0, line)
	s.onMember(0, "karmada-bootstrap member deploy --from-file "+file+agentImage)
	s.works("later")
	s.leaves("karmada-system")

	t.Log("The rendered objects are applied beside join's Secret.")
	s.onMember(0, s.admin("invite gitops")+" --output-secret --overwrite --output-file "+file)
	s.member.Kubectl(t, s.admin("member render --cluster-name gitops --cluster-namespace members --cluster-api-endpoint "+s.member.Server+agentImage), "apply", "-f", "-")
	s.works("gitops")
}
