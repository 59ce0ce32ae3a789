package test

import (
	"crypto/tls"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

// story is one fleet that goes through every guide, from a bare control plane back to one.
type story struct {
	*reader
	// karmada is nil where Karmada's programs have stand-ins.
	karmada  *tu.Karmada
	cp, host *tu.ControlPlane
	members  map[string]*rest.Config
	agents   map[string]func()
}

func TestTheGuides(t *testing.T) {
	t.Parallel()
	cp := tu.Start(t, tu.Options{})
	cp.StartApprover(t)
	(&story{reader: newReader(t), cp: cp}).tell()
}

func TestWithKarmadaTheGuides(t *testing.T) {
	karmada := tu.StartKarmada(t)
	(&story{reader: newReader(t), karmada: karmada, cp: karmada.ControlPlane}).tell()
}

func (s *story) tell() {
	s.host, s.members, s.agents = tu.Start(s, tu.Options{NotKarmada: true, NoControllers: true}), map[string]*rest.Config{}, map[string]func(){}
	for _, name := range []string{"member1", "member2", "member3"} {
		s.buildMember(name)
	}
	first, second := tu.NewBalancer(s, s.cp.Server), tu.NewBalancer(s, s.cp.Server)
	s.addresses["karmada.example:5443"], s.addresses["new.example:5443"] = strings.TrimPrefix(first.URL, "https://"), strings.TrimPrefix(second.URL, "https://")
	bare := s.cp.Snapshot(s)

	s.installByOperator()
	s.follow("guides/operator.md")
	s.writeAdmin()
	s.follow("guides/members.md")
	s.follow("guides/upgrade.md")
	s.rotateCA()
	s.shutOut()

	s.follow("guides/move.md")
	first.Set("https://127.0.0.1:1")
	s.addresses["karmada.example:5443"] = s.addresses["new.example:5443"]

	var controller *tu.Process
	s.before["2. Declare a member"] = func() { controller = s.runControllersPod() }
	s.follow("guides/gitops.md")
	tu.Must(s.sh("karmada-bootstrap doctor --cluster-name member3"))(s)

	// The host has no kubelet to stop it when the chart goes.
	controller.Interrupt()
	s.follow("guides/uninstall.md")
	s.leavesOnly(append(slices.Collect(maps.Keys(bare)), "namespaces//karmada-system", "namespaces//karmada-cluster",
		"clusterroles//karmada-bootstrap:removed-agents", "clusterrolebindings//karmada-bootstrap:removed-agents"))
	tu.Equal(s, slices.Collect(maps.Keys(s.before)), nil)
}

func (s *story) buildMember(name string) {
	if stop := s.agents[name]; stop != nil {
		stop()
	}
	agent := tu.StandInAgent
	if s.karmada != nil {
		s.members[name], agent = tu.Start(s, tu.Options{NotKarmada: true, Controllers: "serviceaccount-token"}).Admin(), tu.NewRealAgent(s).Run
	} else {
		server := bootstraptest.NewServer(bootstraptest.NotKarmada)
		s.Cleanup(server.Close)
		s.members[name] = server.Config()
	}
	s.agents[name] = tu.RunAgents(s, s.members[name], agent)
	s.write(name+".config", tu.Kubeconfig(s, s.members[name]))
}

// writeAdmin writes karmada.config, which has a cluster proxy also where there is no Karmada.
func (s *story) writeAdmin() {
	admin := s.cp.Admin()
	if s.karmada == nil {
		admin.Host = tu.Serve(s, s.cp.CA.Server(s), tls.NoClientCert, tu.Forward(s, tu.WithClusterProxy(s, s.cp.Admin(), s.members)))
	}
	s.write("karmada.config", tu.Kubeconfig(s, admin))
}

// installByOperator leaves on the host what karmada-operator would.
func (s *story) installByOperator() {
	s.write("host.config", tu.Kubeconfig(s, s.host.Admin()))
	admin := s.cp.Admin()
	admin.Host = "https://karmada-apiserver.karmada-system.svc.cluster.local:5443"
	kubeconfig := strings.NewReplacer("cluster: karmada\n", "cluster: karmada-apiserver\n", "5443\n  name: karmada\n", "5443\n  name: karmada-apiserver\n").Replace(string(tu.Kubeconfig(s, admin)))
	s.host.Kubectl(s, "", "create", "namespace", "karmada-system")
	s.host.Kubectl(s, "", "-n", "karmada-system", "create", "secret", "generic", "karmada-admin-config", "--from-file=karmada.config="+tu.File(s, "admin", kubeconfig))
	s.host.Kubectl(s, "", "-n", "karmada-system", "create", "deployment", "karmada-apiserver", "--image=registry.example/kube-apiserver")

	// This member never starts its agent, so the uninstall has to clear up after it.
	s.instead = func(command string) bool {
		switch {
		case !strings.HasPrefix(command, "karmadactl "):
			return false
		case s.karmada == nil:
			tu.Must(tu.Register(s, command, "edge1"))(s)
		default:
			edge := tu.Start(s, tu.Options{NotKarmada: true, Controllers: "deployment"})
			defer edge.Stop()
			s.write("edge1.config", tu.Kubeconfig(s, edge.Admin()))
			tu.Contains(s, tu.Must(s.sh(command+" --karmada-agent-replicas 0"))(s), "cluster(edge1) is joined successfully")
		}
		return true
	}
}

func (s *story) rotateCA() {
	old, next := s.cp.CA, tu.NewCA(s)
	s.write("old.crt", old.Cert)
	s.write("new.crt", next.Cert)
	restart := func(pki tu.PKI) {
		if s.karmada != nil {
			s.karmada.SetPKI(s, pki)
		} else {
			s.cp.SetPKI(s, pki)
			s.cp.StartApprover(s)
		}
		s.writeAdmin()
		s.awaitHeartbeats()
	}
	s.before["2. Give every agent both CAs, and a new certificate"] = func() { restart(tu.PKI{Serving: old, Signer: next, Clients: []tu.KeyPair{old, next}}) }
	s.before["4. Take the old CA from the agents"] = func() { restart(tu.PKI{Serving: next, Signer: next, Clients: []tu.KeyPair{next}}) }
	s.follow("guides/rotate-ca.md")
}

// awaitHeartbeats returns once both members have been heard from again. An agent exits while the only API server restarts.
func (s *story) awaitHeartbeats() {
	since := metav1.NowMicro()
	for _, name := range []string{"member1", "member2"} {
		tu.Eventually(s, func() error {
			lease, err := s.cp.Client.CoordinationV1().Leases("karmada-cluster").Get(s.Context(), name, metav1.GetOptions{})
			if err == nil && lease.Spec.RenewTime.Before(&since) {
				return errors.New(name + " has not been heard from")
			}
			return err
		})
	}
}

func (s *story) shutOut() {
	s.before["4. Delete the Cluster"] = func() {
		// Karmada does this when the heartbeats stop.
		if s.karmada == nil {
			s.cp.Kubectl(s, "", "patch", "cluster", "member2", "--subresource=status", "--type=merge", "-p", `{"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}`)
		}
	}
	s.before["5. Admit a rebuilt cluster"] = func() {
		s.buildMember("member2")
		s.writeAdmin()
	}
	s.follow("guides/compromised.md")
}

// runControllersPod runs the program with the arguments and the host's identity that the chart gives its pod.
func (s *story) runControllersPod() *tu.Process {
	pod := tu.Must(s.host.Client.AppsV1().Deployments("karmada-system").Get(s.Context(), "bootstrap-controller", metav1.GetOptions{}))(s).Spec.Template.Spec
	account := s.host.As(s, "system:serviceaccount:karmada-system:"+pod.ServiceAccountName)
	return tu.StartProcess(s, program(s), append(pod.Containers[0].Args, "--health-probe-bind-address=0", "--metrics-bind-address=0",
		"--kubeconfig", s.cp.Kubeconfig, "--host-kubeconfig", tu.File(s, "host", tu.Kubeconfig(s, account)))...)
}

func (s *story) leavesOnly(allowed []string) {
	tu.Eventually(s, func() error {
		left := slices.DeleteFunc(slices.Sorted(maps.Keys(s.cp.Snapshot(s))), func(name string) bool {
			return slices.Contains(allowed, name) || strings.HasPrefix(name, "certificatesigningrequests/")
		})
		for _, lease := range tu.Must(s.cp.Client.CoordinationV1().Leases("").List(s.Context(), metav1.ListOptions{}))(s).Items {
			if !strings.HasPrefix(lease.Name, "apiserver-") {
				left = append(left, "leases/"+lease.Namespace+"/"+lease.Name)
			}
		}
		if len(left) > 0 {
			return errors.New("left on the control plane: " + strings.Join(left, ", "))
		}
		return nil
	})
}
