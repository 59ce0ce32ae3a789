package test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

// startController runs the command, and returns the address of its metrics.
func startController(t testing.TB, kubeconfig string, flags ...string) (*tu.Process, string) {
	address := tu.FreeAddress(t)
	return tu.StartProcess(t, program(t), append([]string{"controller", "--kubeconfig", kubeconfig, "--metrics-bind-address", address}, flags...)...), "http://" + address + "/metrics"
}

func TestTheControllerCommandLogsJSONAndStopsCleanly(t *testing.T) {
	t.Parallel()
	server := bootstraptest.NewServer()
	t.Cleanup(server.Close)
	kubeconfig := tu.File(t, "kubeconfig", tu.Kubeconfig(t, server.Config()))
	process := tu.StartProcess(t, program(t), "controller", "--kubeconfig", kubeconfig, "--leader-elect", "--log-format=json", "--generator=none", "--restrict-agents")
	tu.AwaitEvent(t, server, "BootstrapReady")
	tu.Equal(t, process.Interrupt(), 0)
	lease := tu.Must(server.CoordinationV1().Leases("kube-system").Get(t.Context(), "karmada-bootstrap-controller", metav1.GetOptions{}))(t)
	tu.Equal(t, *lease.Spec.HolderIdentity, "")
	// The first line may be cut.
	for _, line := range strings.Split(strings.TrimSpace(process.Output()), "\n")[1:] {
		var record struct{ Msg string }
		tu.Check(t, json.Unmarshal([]byte(line), &record))
	}
	tu.Contains(t, tu.Run(t, "", program(t), "choices", "--kubeconfig", kubeconfig, "-o", "json"), `"none"`, `"restrictAgents": true`)

	for flags, want := range map[string]string{
		"--operator --endpoint=a.example": "karmada-bootstrap/endpoint", "--generator=some": "some", "--log-format=xml": "xml",
		"--members --host-kubeconfig=" + kubeconfig: "the namespaces whose Members", "--host-kubeconfig=a": "needs --members",
		"--watch-namespace=a": "host cluster", "--resync=-1s": "negative", "--max-cert-validity=1s": "1s", "--leader-elect-namespace=A": `"A"`,
	} {
		cmd := exec.CommandContext(t.Context(), program(t), append([]string{"controller", "--kubeconfig", kubeconfig}, strings.Fields(flags)...)...)
		out, _ := cmd.CombinedOutput()
		tu.Contains(t, string(out), want)
		tu.Equal(t, cmd.ProcessState.ExitCode(), 2)
	}
}

// This needs Karmada's own programs, and skips without them.
func TestWithKarmadaAReadyResourceTakesTheRealRegister(t *testing.T) {
	karmadactl, agent, cp := tu.KarmadaProgram(t, "karmadactl"), tu.NewRealAgent(t), tu.StartKarmada(t)
	// One server is both the host cluster and the member.
	member := tu.Start(t, tu.Options{NotKarmada: true, Controllers: "deployment,replicaset"})
	installOperatorsCRD(t, member)
	host := tu.NewHost(t, member.Admin())
	tu.StartProcess(t, program(t), "controller", "--operator", "--kubeconfig", member.Kubeconfig)

	// As on a first install, the Cluster API comes late.
	cp.StopAggregatedServer()
	host.Create(t, "demo", cp.Admin(), map[string]string{"karmada-bootstrap/register-command": "true"})
	host.SetReady(t, "demo", metav1.ConditionTrue)
	tu.AwaitEvent(t, host, "BootstrapReady")
	cp.Kubectl(t, realChartObjects(t, cp.CA.Cert), "apply", "-f", "-")
	awaitPowers(t, cp.ControlPlane, powers{Escalates: true})
	cp.StartAggregatedServer(t)

	args := strings.Fields(host.AwaitCommand(t, "demo", "karmadactl register 127.0.0.1"))[1:]
	args = append(args, "--kubeconfig="+member.Kubeconfig, "--cluster-name=member1", "--karmada-agent-replicas=0", "--discovery-timeout=90s")
	tu.Contains(t, tu.Run(t, "", karmadactl, args...), "joined successfully")
	// register waits for a rollout, which with no kubelet ends only for no replicas.
	member.StartControllers(t, tu.OperatorControllers)
	member.Kubectl(t, "", "scale", "-n", "karmada-system", "deployment/karmada-agent", "--replicas=1")
	tu.RunAgents(t, member.Admin(), agent.Run)
	tu.Eventually(t, func() error {
		cluster, err := cp.Dynamic.Resource(tu.Clusters).Get(t.Context(), "member1", metav1.GetOptions{})
		if err != nil || !tu.IsReady(cluster) {
			return errors.Join(fmt.Errorf("not Ready: %v", agent.Logs()), err)
		}
		return nil
	})
	tu.Contains(t, member.Kubectl(t, "", "get", "-n", "karmada-system", "deployment/karmada-agent", "-o=yaml"), "--controllers=*,certRotation")
	tu.Omits(t, strings.Join(agent.Logs(), "\n"), "forbidden")

	// The same token cannot claim the Ready member's name.
	claim := exec.CommandContext(t.Context(), program(t), "join", args[1], "--token", tu.Flag(strings.Join(args, " "), "--token"),
		"--ca-file", tu.File(t, "ca.crt", cp.CA.Cert), "--cluster-name=member1", "--output-file", filepath.Join(t.TempDir(), "config"))
	output, _ := claim.CombinedOutput()
	tu.Contains(t, string(output), "the name member1 is taken")
}

// installOperatorsCRD uses the real one if $KARMADA_SRC names a checkout. tu.NewHost supplies another.
func installOperatorsCRD(t *testing.T, host *tu.ControlPlane) {
	if source := os.Getenv("KARMADA_SRC"); source != "" {
		host.Kubectl(t, "", "apply", "--server-side", "-f", filepath.Join(source, "operator/config/crds"))
		tu.Eventually(t, func() error {
			_, err := host.Dynamic.Resource(tu.Karmadas).List(t.Context(), metav1.ListOptions{})
			return err
		})
	}
}
