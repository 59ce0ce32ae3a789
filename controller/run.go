package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/relist"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	// reloadPeriod costs no request, only the reading of a file.
	reloadPeriod = 2 * time.Second
	restartPause = time.Second
	// stopTimeout ends within a pod's default grace period.
	stopTimeout = 20 * time.Second
)

// RunOptions describe the manager that [Controller.Run] makes. Only Config is required.
type RunOptions struct {
	// Config returns the control plane's config, or under Operator the host cluster's. It is
	// called again every few seconds, so that new credentials in a mounted Secret are taken up.
	Config func() (*rest.Config, error)
	// Namespaces, if set, are the only ones in which Operator looks for Karmada resources.
	Namespaces []string

	// LeaderElect has replicas take turns through a Lease on Config's server.
	LeaderElect bool
	// LeaseNamespace defaults to kube-system.
	LeaseNamespace string

	// MetricsAddress serves /metrics, and ProbeAddress /healthz and /readyz, in plain HTTP.
	// An address that is empty or "0" serves nothing.
	MetricsAddress, ProbeAddress string
}

func (o RunOptions) leaseNamespace() string { return cmp.Or(o.LeaseNamespace, metav1.NamespaceSystem) }

// load reads the files that the config names. client-go would follow them with goroutines that never end.
func (o RunOptions) load() (*rest.Config, error) {
	config, err := o.Config()
	if err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	err = rest.LoadTLSFiles(config)
	config.CAFile, config.CertFile, config.KeyFile = "", "", ""
	// A certificate may have been replaced, and its key not yet.
	_, pairErr := rest.TLSConfigFor(config)
	return config, cmp.Or(err, pairErr)
}

// leaseName differs by mode, since a host cluster can itself be a control plane.
func (c Controller) leaseName() string {
	if c.Operator {
		return name + "-operator"
	}
	return name + "-controller"
}

func (c Controller) validateWith(opts RunOptions) error {
	problems := []error{dnslabel.Check("lease namespace", opts.leaseNamespace())}
	for _, namespace := range opts.Namespaces {
		problems = append(problems, dnslabel.Check("namespace", namespace))
	}
	if len(opts.Namespaces) > 0 && !c.Operator {
		problems = append(problems, errors.New("namespaces: they apply only to Karmada resources on a host cluster"))
	}
	if err := errors.Join(problems...); err != nil {
		return errors.Join(workflow.Validate([]workflow.Task{workflow.Invalid("controller", err)}), c.Validate())
	}
	return c.Validate()
}

// Run runs the controller in a manager of its own until ctx ends, and then gives
// up the Lease and returns nil. It returns an error only for bad options, or if it
// cannot listen. When it loses the Lease, or Config changes, it starts over.
func (c Controller) Run(ctx context.Context, opts RunOptions) error {
	if err := c.validateWith(opts); err != nil {
		return err
	}
	if opts.Config == nil {
		return fmt.Errorf("%w: the options have no Config", workflow.ErrInvalid)
	}
	if len(c.Host.Namespaces) == 0 {
		c.Host.Namespaces = opts.Namespaces
	}
	config, err := opts.load()
	if err != nil {
		return err
	}
	for first := true; ; first = false {
		session, cancel := context.WithCancel(ctx)
		next := make(chan *rest.Config, 1)
		go func(current *rest.Config) {
			next <- awaitChange(session, current, opts.load)
			cancel()
		}(config)
		own, disconnect := disposable(config)
		mgr, err := c.newManager(ctx, own, opts)
		started := err == nil
		if started {
			err = mgr.Start(session)
		}
		cancel()
		disconnect()
		select {
		case config = <-next:
		default:
			// Config may be reading a pipe that nobody writes to again.
		}
		switch {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // The end of ctx is a clean stop.
		case first && (!started || isListenError(err)):
			return err
		case err != nil:
			logError(ctx, err.Error(), "Starting over")
		default:
			klog.FromContext(ctx).Info("Starting over with a new kubeconfig")
		}
		// A manager that has lost its Lease returns before its servers have closed their ports.
		if !sleep(ctx, restartPause) {
			return nil
		}
	}
}

func isListenError(err error) bool {
	var failed *net.OpError
	return errors.As(err, &failed) && failed.Op == "listen"
}

// awaitChange returns a config that differs from current, or current when ctx ends.
func awaitChange(ctx context.Context, current *rest.Config, load func() (*rest.Config, error)) *rest.Config {
	identity := func(c *rest.Config) []string {
		if c.BearerTokenFile != "" {
			// client-go follows this file itself.
			return []string{c.Host, string(c.CAData), c.BearerTokenFile}
		}
		return []string{c.Host, string(c.CAData), string(c.CertData), string(c.KeyData), c.BearerToken, c.ServerName}
	}
	for failing := false; sleep(ctx, reloadPeriod); {
		next, err := load()
		if err == nil && !slices.Equal(identity(next), identity(current)) {
			return next
		}
		if err != nil && !failing {
			logError(ctx, err.Error(), "Keeping the last kubeconfig that could be read")
		}
		failing = err != nil
	}
	return current
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

func (c Controller) newManager(ctx context.Context, config *rest.Config, opts RunOptions) (manager.Manager, error) {
	config = rest.CopyConfig(config)
	// The manager's clients pick the encoding for each kind, and a timeout would end their watches.
	config.Timeout, config.ContentConfig = 0, rest.ContentConfig{}
	// Given a config for the Lease alone, the manager would start a second event recorder, and never stop it.
	lease := &leaseHealth{name: c.leaseName()}
	config.Wrap(lease.wrap)
	// The manager adds to its scheme, and client-go's own is being read by every other client.
	scheme := runtime.NewScheme()
	if err := clientgoscheme.AddToScheme(scheme); err != nil {
		return nil, err
	}
	options := manager.Options{
		Scheme: scheme,
		Logger: klog.FromContext(ctx), GracefulShutdownTimeout: ptr.To(stopTimeout), Cache: cache.Options{DefaultTransform: cache.TransformStripManagedFields(), NewInformer: relist.NewInformer},
		Metrics: metricsserver.Options{BindAddress: cmp.Or(opts.MetricsAddress, "0")}, HealthProbeBindAddress: opts.ProbeAddress,
		LeaderElection: opts.LeaderElect, LeaderElectionID: c.leaseName(), LeaderElectionNamespace: opts.leaseNamespace(),
		LeaderElectionReleaseOnCancel: true, LeaderElectionLabels: c.Recipe.ObjectLabels(),
	}
	if len(opts.Namespaces) > 0 {
		options.Cache.DefaultNamespaces = map[string]cache.Config{}
	}
	for _, namespace := range opts.Namespaces {
		options.Cache.DefaultNamespaces[namespace] = cache.Config{}
	}
	// The manager listens as soon as it is made, and only a started one ever closes its port.
	if _, err := connect(config); err != nil {
		return nil, err
	}
	mgr, err := manager.New(config, options)
	if err != nil {
		return nil, err
	}
	if opts.LeaderElect {
		err = mgr.AddReadyzCheck("lease", lease.check)
	}
	return mgr, errors.Join(err, mgr.AddHealthzCheck("ping", healthz.Ping), c.SetupWithManager(mgr))
}

// leaseHealth tells a replica that waits its turn from one that could never lead, at the cost of no request.
type leaseHealth struct {
	name     string
	answered atomic.Bool
}

func (l *leaseHealth) wrap(next http.RoundTripper) http.RoundTripper {
	return promhttp.RoundTripperFunc(func(request *http.Request) (*http.Response, error) {
		response, err := next.RoundTrip(request)
		if path := request.URL.Path; strings.HasSuffix(path, "/leases/"+l.name) || request.Method == http.MethodPost && strings.HasSuffix(path, "/leases") {
			l.answered.Store(err == nil && (response.StatusCode < http.StatusBadRequest || response.StatusCode == http.StatusConflict))
		}
		return response, err
	})
}

func (l *leaseHealth) check(*http.Request) error {
	if !l.answered.Load() {
		return errors.New("the last request for the Lease failed")
	}
	return nil
}
