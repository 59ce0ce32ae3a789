package controller_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/controller"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestMain(m *testing.M) {
	log.SetLogger(klog.Logger{})
	tu.Main(m)
}

func newServer(t *testing.T, opts ...bootstraptest.Option) *bootstraptest.Server {
	server := bootstraptest.NewServer(opts...)
	t.Cleanup(server.Close)
	return server
}

// running is a controller in this process.
type running struct {
	tu.Traffic
	metrics, probes string
	log             ktesting.Buffer
	// stop requires a clean end.
	stop func()
}

func fixed(config *rest.Config) controller.RunOptions {
	return controller.RunOptions{Config: func() (*rest.Config, error) { return config, nil }}
}

func start(t *testing.T, c controller.Controller, opts controller.RunOptions) *running {
	opts.MetricsAddress, opts.ProbeAddress = tu.FreeAddress(t), tu.FreeAddress(t)
	logger := ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.BufferLogs(true), ktesting.Verbosity(0)))
	r := &running{metrics: "http://" + opts.MetricsAddress + "/metrics", probes: "http://" + opts.ProbeAddress, log: logger.GetSink().(ktesting.Underlier).GetBuffer()}
	load := opts.Config
	opts.Config = func() (*rest.Config, error) {
		config, err := load()
		if err != nil {
			return nil, err
		}
		return r.Config(config), nil
	}
	ctx, cancel := context.WithCancel(klog.NewContext(context.WithoutCancel(t.Context()), logger))
	ended := make(chan error, 1)
	go func() { ended <- c.Run(ctx, opts) }()
	r.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil || t.Failed() {
			t.Errorf("Run returned %v, and logged:\n%s", err, r.log)
		}
	})
	t.Cleanup(r.stop)
	return r
}

// awaitQuiet requires that the controller makes no request for a while after disturb. It tries
// again while earlier work is still going on, so load delays it and does not fail it.
func (r *running) awaitQuiet(t *testing.T, disturb func(round int)) {
	t.Helper()
	round := 0
	tu.Eventually(t, func() error {
		r.Take()
		round++
		disturb(round)
		time.Sleep(700 * time.Millisecond)
		if requests := r.Take(); len(requests) > 0 {
			return fmt.Errorf("requests: %q", requests)
		}
		return nil
	})
}

// awaitRight waits until a run that names nothing would change nothing.
func awaitRight(t *testing.T, client kubernetes.Interface, info clusterinfo.Info) {
	t.Helper()
	tu.Eventually(t, func() error {
		report, err := bootstrap.Ensure(t.Context(), client, bootstrap.Config{ClusterInfo: &clusterinfo.Options{Default: info}}, workflow.DryRun())
		if err == nil && report.Changed() {
			return errors.New(report.String())
		}
		return err
	})
}

func awaitMode(t *testing.T, client kubernetes.Interface, mode rbac.Mode) {
	t.Helper()
	tu.AwaitText(t, func() (string, error) {
		recorded, err := bootstrap.ReadChoices(t.Context(), client)
		return string(recorded.Generator), err
	}, string(mode))
}

func awaitTokens(t *testing.T, client kubernetes.Interface, n int) {
	t.Helper()
	tu.Eventually(t, func() error {
		stored, err := tokens.List(t.Context(), client)
		if err == nil && len(stored) != n {
			return fmt.Errorf("got %d tokens, want %d", len(stored), n)
		}
		return err
	})
}

func run(t *testing.T, client kubernetes.Interface, tasks ...workflow.Task) {
	t.Helper()
	tu.Must(workflow.Run(t.Context(), client, tasks))(t)
}

// grant gives the user "controller" exactly what the controller says that it needs.
func grant(t *testing.T, client kubernetes.Interface, c controller.Controller, opts controller.RunOptions) {
	task := rbac.Grant("controller", rbacv1.Subject{Kind: rbacv1.UserKind, Name: "controller"}, tu.Must(c.Permissions(opts))(t))
	run(t, client, task, rbac.WaitInForce(time.Minute, task))
}

func inviteMember(t *testing.T, client kubernetes.Interface, name string) join.Options {
	t.Helper()
	invitation, _, err := invite.Create(t.Context(), client, invite.Options{Cluster: name, Wait: time.Minute})
	tu.Check(t, err)
	command := invitation.Command
	return join.Options{Endpoint: command.Info.Server, Token: command.Token, CA: command.Info.CA, ClusterName: name}
}
