package test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/fleet"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

// BenchmarkEnroll times whole commands, with no pod to wait for. karmadactl takes part if $KARMADA_BIN has it.
func BenchmarkEnroll(b *testing.B) {
	cp := tu.Start(b, tu.Options{Durable: true})
	cp.StartApprover(b)
	cluster := tu.Start(b, tu.Options{Durable: true, NotKarmada: true, Controllers: "deployment"})
	b.Setenv("KUBECONFIG", cp.Kubeconfig)
	tu.Run(b, "", program(b), "init")
	var name string
	rounds := 0
	fresh := func() *tu.ControlPlane {
		cluster.Reset(b)
		rounds++
		name = fmt.Sprint("member-", rounds)
		return cp
	}
	enroll := contender{"enroll", func(*tu.ControlPlane, kubernetes.Interface) error {
		tu.Run(b, "", program(b), strings.Fields("enroll --wait 0 "+name+" --member-kubeconfig "+cluster.Kubeconfig+agentImage)...)
		return nil
	}}
	contenders := []contender{enroll}
	if os.Getenv("KARMADA_BIN") != "" {
		karmadactl := tu.KarmadaProgram(b, "karmadactl")
		contenders = []contender{{"karmadactl", func(*tu.ControlPlane, kubernetes.Interface) error {
			line := strings.Fields(tu.Run(b, "", karmadactl, "token", "create", "--print-register-command", "--kubeconfig", cp.Kubeconfig))
			tu.Contains(b, tu.Run(b, "", karmadactl, append(line[1:], "--kubeconfig", cluster.Kubeconfig, "--cluster-name", name, "--karmada-agent-replicas=0")...), "joined successfully")
			return nil
		}}, enroll}
	}
	race(b, 9, noLimiter, fresh, contenders...)

	var traffic tu.Traffic
	opts := fleet.EnrollOptions{Cluster: name, Member: traffic.Client(b, cluster.Admin())}
	tu.Must(fleet.Enroll(b.Context(), traffic.Client(b, cp.Admin()), opts))(b)
	b.ReportMetric(float64(len(traffic.Take())), "rerun-requests")
}

// BenchmarkControllerDeclaredMembers has one real server as the control plane and the host cluster, and members in memory that start no pod.
func BenchmarkControllerDeclaredMembers(b *testing.B) {
	cp := tu.Start(b, tu.Options{Durable: true})
	members, names := tu.NewMembers(b, cp.Admin()), memberNames(200)
	var clusters []*bootstraptest.Server
	for _, name := range names {
		cluster := bootstraptest.NewServer(bootstraptest.NotKarmada)
		b.Cleanup(cluster.Close)
		clusters = append(clusters, cluster)
		members.SetKubeconfig(b, name, cluster.Config())
		members.Apply(b, name, `{kubeconfigSecretRef: {name: `+name+`-kubeconfig}, agent: {image: "agent:v1.18.0"}}`)
	}
	start := time.Now()
	process, _ := startController(b, cp.Kubeconfig, "--members", "--watch-namespace=default", "--host-kubeconfig="+cp.Kubeconfig)
	for _, name := range names {
		members.Await(b, name, "Enrolled True")
	}
	b.ReportMetric(time.Since(start).Seconds(), "all-enrolled-s")
	for _, cluster := range clusters {
		cluster.ClearActions()
	}
	time.Sleep(30 * time.Second)
	requests := 0
	for _, cluster := range clusters {
		requests += len(cluster.Actions())
	}
	b.ReportMetric(float64(requests), "later-requests")
	reportPeak(b, process)
}
