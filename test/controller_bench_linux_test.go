package test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/controller"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
)

func reportPeak(b *testing.B, process *tu.Process) {
	status := string(tu.Must(os.ReadFile(fmt.Sprintf("/proc/%d/status", process.PID())))(b))
	b.ReportMetric(tu.Must(strconv.ParseFloat(tu.Flag(status, "VmHWM:"), 64))(b)*1024/1e6, "peak-MB")
	b.ReportMetric(0, "ns/op")
}

// BenchmarkControllerRepair times from a change until the object is right again.
func BenchmarkControllerRepair(b *testing.B) {
	cp := tu.Start(b, tu.Options{Durable: true})
	_, metrics := startController(b, cp.Kubeconfig, "--generator=confined")
	tu.AwaitPage(b, metrics, `karmada_bootstrap_ready{control_plane=""} 1`)
	const name = "system:karmada:agent-autoapprove-bootstrap"
	bindings := cp.Client.RbacV1().ClusterRoleBindings()
	for what, repair := range map[string]func(){
		"deleted": func() { awaitRepair(b, cp) },
		"altered": func() {
			tu.Must(bindings.Patch(b.Context(), name, types.MergePatchType, []byte(`{"subjects":[]}`), metav1.PatchOptions{}))(b)
			tu.AwaitText(b, func() (string, error) {
				binding, err := bindings.Get(b.Context(), name, metav1.GetOptions{})
				return fmt.Sprint(binding.Subjects), err
			}, "system:bootstrappers")
		},
	} {
		var times []time.Duration
		for range 21 * b.N {
			// A repair takes four passes, a second's allowance. Any sooner, this would time the limiter.
			time.Sleep(time.Second)
			start := time.Now()
			repair()
			times = append(times, time.Since(start))
		}
		slices.Sort(times)
		b.ReportMetric(times[len(times)/2].Seconds()*1000, what+"-ms")
		b.ReportMetric(times[len(times)-1].Seconds()*1000, what+"-worst-ms")
	}
	b.ReportMetric(0, "ns/op")
}

// BenchmarkControllerAtRest counts requests other than the Lease's, for longer than a client's usual timeout.
func BenchmarkControllerAtRest(b *testing.B) {
	var traffic tu.Traffic
	cp := tu.Start(b, tu.Options{})
	config := traffic.Config(cp.Admin())
	go func() {
		_ = controller.Controller{Recipe: bootstrap.Config{Generator: rbac.Confined}}.Run(b.Context(), controller.RunOptions{LeaderElect: true, Config: func() (*rest.Config, error) { return config, nil }})
	}()
	tu.AwaitEvent(b, cp.Client, "BootstrapReady")
	time.Sleep(5 * time.Second)
	traffic.Take()
	time.Sleep(70 * time.Second)
	all := traffic.Take()
	others := slices.DeleteFunc(slices.Clone(all), func(line string) bool { return strings.Contains(line, "/leases") })
	b.ReportMetric(float64(len(all)-len(others)), "lease-requests")
	b.ReportMetric(float64(len(others)), "other-requests")
	b.ReportMetric(0, "ns/op")
}

// BenchmarkControllerHundredPlanes has them share a server, each with its own connection, watches and register command.
func BenchmarkControllerHundredPlanes(b *testing.B) {
	cp := tu.Start(b, tu.Options{})
	host := tu.NewHost(b, cp.Admin())
	for _, name := range memberNames(100) {
		host.Create(b, name, cp.As(b, name, "system:masters"), map[string]string{controller.RegisterCommandAnnotation: "true"})
		host.SetReady(b, name, metav1.ConditionTrue)
	}
	start := time.Now()
	process, _ := startController(b, cp.Kubeconfig, "--operator")
	for _, name := range memberNames(100) {
		host.AwaitCommand(b, name, "register")
	}
	b.ReportMetric(time.Since(start).Seconds(), "all-ready-s")
	awaitRepair(b, cp)
	time.Sleep(10 * time.Second)
	reportPeak(b, process)
}

// BenchmarkControllerLargePlane has 10,000 agents, each with a recorded certificate, and 10,000 unrelated Secrets.
func BenchmarkControllerLargePlane(b *testing.B) {
	const n = 10_000
	cp := tu.Start(b, tu.Options{Controllers: "bootstrapsigner,csrsigning"})
	tu.Run(b, "", program(b), "agent", "add", "--kubeconfig", cp.Kubeconfig, "--from-file", tu.File(b, "names", strings.Join(memberNames(n), "\n")))
	var creates errgroup.Group
	creates.SetLimit(32)
	for _, name := range memberNames(n) {
		creates.Go(func() error {
			secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string][]byte{"data": make([]byte, 4096)}}
			_, secretErr := cp.Client.CoreV1().Secrets("kube-system").Create(b.Context(), secret, metav1.CreateOptions{})
			record := &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Name: "karmada-bootstrap-certificate"},
				Data:       map[string]string{"notBefore": "2026-01-01T00:00:00Z", "notAfter": "2036-01-01T00:00:00Z"},
			}
			_, recordErr := cp.Client.CoreV1().ConfigMaps("karmada-es-"+name).Create(b.Context(), record, metav1.CreateOptions{})
			return errors.Join(secretErr, recordErr)
		})
	}
	tu.Check(b, creates.Wait())
	process, metrics := startController(b, cp.Kubeconfig, "--generator=confined", "--resync=5s")
	tu.AwaitPage(b, metrics, `certificate="agent"`, `pass="prune",result="success"} 3`)
	start := time.Now()
	awaitRepair(b, cp)
	b.ReportMetric(time.Since(start).Seconds()*1000, "repair-ms")
	// Under confined, a decision audits all RBAC.
	line := strings.Fields(tu.Run(b, "", program(b), "invite", "--kubeconfig", cp.Kubeconfig, "one-more"))
	tu.Must(tu.Register(b, strings.Join(line, " "), "one-more"))(b)
	reportPeak(b, process)
}
