package controller_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/controller"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// The server is its own host cluster too, so that the restore covers the watch of Karmadas. A
// balancer takes connections while its server is down, which ends a watch in another way.
func TestLongItGoesOnAfterEtcdIsRestored(t *testing.T) {
	tu.Long(t)
	for _, name := range []string{"direct", "balanced"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cp := t.Context(), tu.Start(t, tu.Options{})
			host, info, config := tu.NewHost(t, cp.Admin()), clusterinfo.Info{Server: cp.Server, CA: cp.CA.Cert}, cp.Admin()
			if name == "balanced" {
				config.Host = tu.NewBalancer(t, cp.Server).URL
			}
			host.Create(t, name, config, nil)
			host.SetReady(t, name, metav1.ConditionTrue)
			tu.Must(bootstrap.Ensure(ctx, cp.Client, bootstrap.Config{Info: info, TokenApprover: rbac.ControllerApprover}))(t)
			restore := cp.BackUp(t)

			// Each watch gets far ahead of the backup.
			for i := range 1000 {
				patch := fmt.Appendf(nil, `{"metadata": {"annotations": {"n": "%d"}}}`, i)
				tu.Must(cp.Client.CoreV1().Namespaces().Patch(ctx, "default", types.MergePatchType, patch, metav1.PatchOptions{}))(t)
			}
			r := start(t, controller.Controller{Operator: true}, fixed(config))
			works := func(member string) {
				t.Helper()
				tu.Must(join.Run(ctx, inviteMember(t, cp.Client, member)))(t)
				// The repair must come from a watch, and not from a pass that was due anyway.
				r.awaitQuiet(t, func(int) { time.Sleep(time.Second) })
				tu.Check(t, cp.Client.RbacV1().ClusterRoleBindings().Delete(ctx, "system:karmada:agent-bootstrap", metav1.DeleteOptions{}))
				awaitRight(t, cp.Client, info)
			}
			works("before")
			restore()
			works("after")
			host.Annotate(t, name, "generator", "none")
			awaitMode(t, cp.Client, rbac.None)
			// client-go retries a connection that a balancer drops, so a short outage may fail no request there.
			if name == "direct" {
				tu.Contains(t, r.log.String(), "BootstrapFailed")
			}
		})
	}
}

func TestItIsNotReadyOnceItsServerIsGone(t *testing.T) {
	server := newServer(t)
	r := start(t, controller.Controller{}, fixed(server.Config()))
	tu.AwaitPage(t, r.probes+"/readyz", "200 OK")
	r.awaitQuiet(t, func(int) {})
	server.Close()
	tu.AwaitPage(t, r.probes+"/readyz", "500")
}

func TestAReplyThatNeverEndsFailsOnlyItsKarmada(t *testing.T) {
	t.Parallel()
	host, r := startOperator(t)
	endless, ca := newServer(t).Config(), tu.NewCA(t)
	endless.CAData, endless.Host = ca.Cert, tu.ServeTLS(t, ca, func(w http.ResponseWriter, _ *http.Request) {
		// It does end, so that a controller with no limit fails the test and not the machine.
		for range 256 {
			if _, err := w.Write(bytes.Repeat([]byte(" "), 1<<20)); err != nil {
				return
			}
		}
	})
	host.Create(t, "endless", endless, nil)
	host.SetReady(t, "endless", metav1.ConditionTrue)
	tu.AwaitEvent(t, host, "endless Warning BootstrapFailed", "reply is too large")
	add(t, host, "beside", nil)
	tu.AwaitPage(t, r.metrics, `ready{control_plane="default/beside"} 1`, `ready{control_plane="default/endless"} 0`)
}

// leavesNothing requires that rounds of change add no goroutine. Its limit is below the 90 seconds after which an idle connection closes by itself.
func leavesNothing(t *testing.T, r *running, rounds int, change func(round int)) {
	t.Helper()
	change(0)
	r.awaitQuiet(t, func(int) {})
	before := runtime.NumGoroutine()
	for round := range rounds {
		change(round + 1)
	}
	if wait.PollUntilContextTimeout(t.Context(), 100*time.Millisecond, 30*time.Second, true, func(context.Context) (bool, error) {
		return runtime.NumGoroutine() < before+rounds, nil
	}) != nil {
		var stacks strings.Builder
		_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1)
		t.Fatalf("there were %d goroutines, and now:\n%s", before, &stacks)
	}
}

func TestNewKubeconfigsLeaveNothingBehind(t *testing.T) {
	tu.Slow(t)
	var config atomic.Pointer[rest.Config]
	server := newServer(t)
	config.Store(server.Config())
	r := start(t, controller.Controller{}, controller.RunOptions{LeaderElect: true, Config: func() (*rest.Config, error) { return config.Load(), nil }})
	tu.AwaitEvent(t, server, "BootstrapReady")
	leavesNothing(t, r, 3, func(round int) {
		next := server.ConfigFor("admin"+strconv.Itoa(round), "system:masters")
		next.CertFile, next.KeyFile, next.CertData, next.KeyData = tu.File(t, "crt", next.CertData), tu.File(t, "key", next.KeyData), nil, nil
		config.Store(next)
		tu.Eventually(t, func() error {
			if n := strings.Count(r.log.String(), "BootstrapReady"); n < round+2 {
				return fmt.Errorf("it has been ready %d times", n)
			}
			return nil
		})
	})
}

func TestKarmadasThatComeAndGoLeaveNothingBehind(t *testing.T) {
	tu.Slow(t)
	host, r := startOperator(t)
	plane := newServer(t)
	leavesNothing(t, r, 5, func(round int) {
		name := "brief" + strconv.Itoa(round)
		host.Create(t, name, plane.Config(), nil)
		host.SetReady(t, name, metav1.ConditionTrue)
		tu.AwaitPage(t, r.metrics, `ready{control_plane="default/`+name+`"} 1`, strings.TrimPrefix(plane.Info.Server, "https://"))
		tu.Check(t, host.Karmadas.Delete(t.Context(), name, metav1.DeleteOptions{}))
		tu.Eventually(t, func() error {
			if strings.Contains(tu.AwaitPage(t, r.metrics, "rest_client_requests_total"), name) {
				return errors.New("it is still served")
			}
			return nil
		})
	})
	tu.Omits(t, tu.AwaitPage(t, r.metrics, "rest_client_requests_total"), strings.TrimPrefix(plane.Info.Server, "https://"))
}

func TestARemovalWhileItRunsChangesNoChoice(t *testing.T) {
	onOnePlane(t, func(t *testing.T, config *rest.Config, client kubernetes.Interface) {
		info := clusterinfo.Info{Server: "https://karmada.example:5443", CA: config.CAData}
		cfg := bootstrap.Config{Info: info, Generator: rbac.Confined, NoAnonymousRead: ptr.To(true), RestrictAgents: ptr.To(false), TokenApprover: rbac.ControllerApprover}
		tu.Must(bootstrap.Ensure(t.Context(), client, cfg))(t)
		want := tu.Must(bootstrap.ReadChoices(t.Context(), client))(t)
		r := start(t, controller.Controller{}, fixed(config))
		tu.AwaitPage(t, r.probes+"/readyz", "200 OK")
		for range 3 {
			report, err := bootstrap.Remove(t.Context(), client, bootstrap.Config{})
			if !errors.Is(err, bootstrap.ErrSuperseded) {
				tu.Check(t, err)
				tu.Contains(t, report.String(), "unless it has been stopped")
			}
			awaitRight(t, client, info)
			r.awaitQuiet(t, func(int) {})
			tu.Equal(t, tu.Must(bootstrap.ReadChoices(t.Context(), client))(t), want)
		}
		tu.Contains(t, r.log.String(), "stop the controller before a removal")
	})
}

func TestARunThatItUndoesFails(t *testing.T) {
	onOnePlane(t, func(t *testing.T, config *rest.Config, client kubernetes.Interface) {
		r := start(t, controller.Controller{Recipe: bootstrap.Config{Generator: rbac.Wildcard}}, fixed(config))
		tu.AwaitPage(t, r.probes+"/readyz", "200 OK")
		cfg := bootstrap.Config{ClusterInfo: &clusterinfo.Options{}, Generator: rbac.None}
		tu.Contains(t, tu.Must(bootstrap.Ensure(t.Context(), client, cfg, workflow.DryRun()))(t).String(), "a controller has enforced another generator")
		_, err := bootstrap.Ensure(t.Context(), client, cfg)
		tu.Fails(t, err, "a controller enforces another generator")
		awaitMode(t, client, rbac.Wildcard)
		tu.AwaitEvent(t, client, "BootstrapWarning", "the recorded generator was not the one that this controller enforces")

		// What the controller does not name is free, and so is the rest once it has gone.
		tu.Equal(t, tu.Must(bootstrap.Ensure(t.Context(), client, bootstrap.Config{Info: clusterinfo.Info{Server: "a.example", CA: config.CAData}}))(t).Warnings, nil)
		r.stop()
		tu.Contains(t, tu.Must(bootstrap.Ensure(t.Context(), client, cfg))(t).String(), "puts it back if it runs")
		awaitMode(t, client, rbac.None)
		cfg.Generator = rbac.Wildcard
		tu.Omits(t, tu.Must(bootstrap.Ensure(t.Context(), client, cfg))(t).String(), "a controller")
	})
}

// onOnePlane runs a test of one control plane in memory, and among the long tests on a real one.
func onOnePlane(t *testing.T, test func(*testing.T, *rest.Config, kubernetes.Interface)) {
	tu.Slow(t)
	config := newServer(t).Config()
	if strings.HasPrefix(t.Name(), "TestLong") {
		config = tu.Shared(t).Admin()
	}
	test(t, config, tu.Client(t, config))
}

func TestLongOtherWritersOnARealServer(t *testing.T) {
	tu.Long(t)
	t.Run("removal", TestARemovalWhileItRunsChangesNoChoice)
	t.Run("another choice", TestARunThatItUndoesFails)
}
