package testutil

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// OperatorControllers are those that karmada-operator runs in kube-controller-manager.
const OperatorControllers = "namespace,garbagecollector,serviceaccount-token,ttl-after-finished,bootstrapsigner,csrcleaner,csrsigning,clusterrole-aggregation"

// Options change a control plane from the one that karmada-operator makes.
type Options struct {
	// NotKarmada leaves out the karmada.io API groups.
	NotKarmada bool
	// NoControllers leaves kube-controller-manager for StartControllers.
	NoControllers bool
	// Controllers replaces OperatorControllers.
	Controllers string
	// Durable has etcd sync its writes, as a benchmark should.
	Durable bool
	// APIServerFlags come last, and so override.
	APIServerFlags []string
	// ControllerFlags are more flags for kube-controller-manager.
	ControllerFlags []string
}

// ControlPlane is etcd, kube-apiserver and kube-controller-manager on loopback.
type ControlPlane struct {
	// Server is https://127.0.0.1:port.
	Server string
	CA     KeyPair
	// Kubeconfig is the path of an admin's kubeconfig.
	Kubeconfig string
	// Client and Dynamic are an admin's, with no rate limiter.
	Client  kubernetes.Interface
	Dynamic dynamic.Interface

	opts                         Options
	dir, etcdURL                 string
	admin                        *rest.Config
	etcd, apiServer, controllers *Process
	// running names the controllers that run, and base is etcd's revision when the control plane was bare.
	running string
	base    int64
}

// Start runs a control plane until the end of the test.
func Start(t testing.TB, opts Options) *ControlPlane {
	t.Helper()
	cp := &ControlPlane{opts: opts}
	t.Cleanup(cp.Stop)
	cp.start(t)
	cp.reportDeath(t)
	return cp
}

func (cp *ControlPlane) died() error { return cmp.Or(cp.etcd.died(), cp.apiServer.died()) }

// reportDeath adds to a failed test why a server crashed. The test itself sees only "connection refused".
func (cp *ControlPlane) reportDeath(t testing.TB) {
	t.Cleanup(func() {
		if err := cp.died(); err != nil && t.Failed() {
			t.Log(err)
		}
	})
}

func (cp *ControlPlane) start(t testing.TB) {
	t.Helper()
	Slow(t)
	cp.dir = Must(os.MkdirTemp("", "control-plane-"))(t) //nolint:usetesting // A shared one outlives its first test.
	ca := NewCA(t)
	cp.writePKI(t, PKI{Serving: ca, Signer: ca, Clients: []KeyPair{ca}})
	// These outlast a change of the PKI, and so do the tokens of service accounts.
	cp.replace(t, "ca.crt", ca.Cert)
	cp.replace(t, "accounts.key", ca.Server(t).Key)
	// Another process can take a port between our choosing and our binding it.
	var err error
	for range 3 {
		err = cp.launch(t)
		if err == nil {
			break
		}
		cp.apiServer.Stop()
		cp.etcd.Stop()
	}
	Check(t, err)
	if !cp.opts.NotKarmada {
		cp.installKarmadaCRDs(t)
	}
	cp.base = cp.askEtcd(t, "range", object{"key": []byte("/")}).Header.Revision
	if !cp.opts.NoControllers {
		cp.ResumeControllers(t)
	}
}

func (cp *ControlPlane) launch(t testing.TB) error {
	cp.Server, cp.etcdURL = "https://"+FreeAddress(t), "http://"+FreeAddress(t)
	cp.connect(t)

	peer := "http://" + FreeAddress(t)
	args := []string{
		"--data-dir=" + cp.path("etcd-"+rand.Text()), "--listen-client-urls=" + cp.etcdURL, "--advertise-client-urls=" + cp.etcdURL,
		"--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer, "--initial-cluster=default=" + peer,
	}
	if !cp.opts.Durable {
		args = append(args, "--unsafe-no-fsync")
	}
	cp.etcd = cp.run(t, "etcd", args...)
	return cp.startAPIServer(t)
}

// isBenchmark tells where the programs must run as in production. For a test, they are set to use little CPU.
func isBenchmark(t testing.TB) bool {
	_, is := t.(*testing.B)
	return is
}

func (cp *ControlPlane) run(t testing.TB, program string, args ...string) *Process {
	var env []string
	if !isBenchmark(t) {
		// These save a fifth of the CPU time.
		env = []string{"GOGC=400", "GOMAXPROCS=1"}
	}
	return Must(startProcess(cp.dir, env, Binary(t, program), args...))(t)
}

func (cp *ControlPlane) startAPIServer(t testing.TB) error {
	_, port, _ := net.SplitHostPort(cp.Server[len("https://"):])
	args := append([]string{
		"--etcd-servers=" + cp.etcdURL, "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port=" + port,
		"--cert-dir=" + cp.dir, "--tls-cert-file=" + cp.path("serving.pem"), "--tls-private-key-file=" + cp.path("serving.pem"), "--client-ca-file=" + cp.path("clients.crt"),
		"--service-account-issuer=https://kubernetes.default.svc", "--service-account-key-file=" + cp.path("accounts.key"), "--service-account-signing-key-file=" + cp.path("accounts.key"),
		"--authorization-mode=Node,RBAC", "--enable-bootstrap-token-auth", "--disable-admission-plugins=ServiceAccount",
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24", fmt.Sprint("--enable-priority-and-fairness=", isBenchmark(t)),
	}, cp.opts.APIServerFlags...)
	cp.apiServer = cp.run(t, "kube-apiserver", args...)

	var died error
	err := eventually(func() error {
		died = cp.died()
		if died != nil {
			return nil
		}
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		if err := cp.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error(); err != nil {
			return err
		}
		_, err := cp.Client.CoreV1().Namespaces().Get(ctx, metav1.NamespacePublic, metav1.GetOptions{})
		return err
	})
	return cmp.Or(died, err)
}

// StartReplica runs a second kube-apiserver on the same etcd until the end of the test, and returns its URL.
func (cp *ControlPlane) StartReplica(t testing.TB) string {
	t.Helper()
	replica := *cp
	replica.Server = "https://" + FreeAddress(t)
	replica.Client = Client(t, replica.As(t, "admin", "system:masters"))
	t.Cleanup(func() { replica.apiServer.Stop() })
	Check(t, replica.startAPIServer(t))
	return replica.Server
}

// StopAPIServer kills kube-apiserver.
func (cp *ControlPlane) StopAPIServer() { cp.apiServer.Stop() }

// RestartAPIServer starts kube-apiserver anew on the same address and data, with
// these flags in place of Options.APIServerFlags.
func (cp *ControlPlane) RestartAPIServer(t testing.TB, flags ...string) {
	t.Helper()
	cp.StopAPIServer()
	cp.opts.APIServerFlags = flags
	Check(t, cp.startAPIServer(t))
}

// BackUp copies etcd's data, and returns the function that puts the copy back. Both restart every program.
func (cp *ControlPlane) BackUp(t testing.TB) (restore func()) {
	t.Helper()
	args := cp.etcd.cmd.Args[1:]
	data, backup := strings.TrimPrefix(args[0], "--data-dir="), cp.path("backup")
	replace := func(to, from string) {
		t.Helper()
		cp.StopControllers()
		cp.StopAPIServer()
		cp.etcd.Interrupt()
		Check(t, os.RemoveAll(to))
		Check(t, os.CopyFS(to, os.DirFS(from)))
		cp.etcd = cp.run(t, "etcd", args...)
		Check(t, cp.startAPIServer(t))
		cp.ResumeControllers(t)
	}
	replace(backup, data)
	return func() { replace(data, backup) }
}

func (cp *ControlPlane) connect(t testing.TB) {
	cp.admin.Host = cp.Server
	cp.Client, cp.Dynamic = Client(t, cp.admin), Must(dynamic.NewForConfig(cp.admin))(t)
	cp.Kubeconfig = cp.path("admin.kubeconfig")
	Check(t, os.WriteFile(cp.Kubeconfig, Kubeconfig(t, cp.admin), 0o600))
}

// StartControllers runs kube-controller-manager, in place of any that is running.
func (cp *ControlPlane) StartControllers(t testing.TB, controllers string) {
	t.Helper()
	cp.StopControllers()
	cp.running = controllers
	cp.controllers = cp.run(t, "kube-controller-manager", append([]string{
		"--kubeconfig=" + cp.Kubeconfig, "--secure-port=0", "--leader-elect=false", "--controllers=" + controllers,
		"--cluster-signing-cert-file=" + cp.path("signer.pem"), "--cluster-signing-key-file=" + cp.path("signer.pem"),
		"--service-account-private-key-file=" + cp.path("accounts.key"), "--root-ca-file=" + cp.path("ca.crt"),
	}, cp.opts.ControllerFlags...)...)
}

// ResumeControllers is StartControllers for those that the control plane began with.
func (cp *ControlPlane) ResumeControllers(t testing.TB) {
	t.Helper()
	cp.StartControllers(t, cmp.Or(cp.opts.Controllers, OperatorControllers))
}

// StopControllers kills kube-controller-manager.
func (cp *ControlPlane) StopControllers() {
	cp.controllers.Stop()
	cp.running = ""
}

// Stop ends all three programs and deletes their files.
func (cp *ControlPlane) Stop() {
	cp.controllers.Stop()
	cp.apiServer.Stop()
	cp.etcd.Stop()
	if cp.dir != "" {
		_ = os.RemoveAll(cp.dir)
	}
}

func (cp *ControlPlane) path(name string) string { return filepath.Join(cp.dir, name) }

// EraseFromEtcd deletes a key behind the API server's back, for a state that it would never allow.
func (cp *ControlPlane) EraseFromEtcd(t testing.TB, key string) {
	t.Helper()
	Equal(t, cp.askEtcd(t, "deleterange", object{"key": []byte(key)}).Deleted, 1)
}

type etcdAnswer struct {
	Header struct {
		Revision int64 `json:",string"`
	}
	KVs     []struct{ Key []byte }
	Deleted int `json:",string"`
}

func (cp *ControlPlane) askEtcd(t testing.TB, method string, request object) (answer etcdAnswer) {
	t.Helper()
	response, err := http.Post(cp.etcdURL+"/v3/kv/"+method, "application/json", bytes.NewReader(Must(json.Marshal(request))(t))) //nolint:noctx // A cleanup calls this after the test's context has ended.
	Check(t, err)
	defer response.Body.Close()
	Equal(t, response.StatusCode, http.StatusOK)
	Check(t, json.Unmarshal(Must(io.ReadAll(response.Body))(t), &answer))
	return answer
}
