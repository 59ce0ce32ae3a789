package controller

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

func (c Controller) newManager(ctx context.Context, config *rest.Config, opts RunOptions) (manager.Manager, error) {
	config = rest.CopyConfig(config)
	// The manager's clients pick the encoding for each kind, and a timeout would end their watches.
	config.Timeout, config.ContentConfig = 0, rest.ContentConfig{}
	lease, timeout := &leaseHealth{}, stopTimeout
	leaseConfig := rest.CopyConfig(config)
	leaseConfig.Wrap(lease.wrap)
	// The manager adds to its scheme, and client-go's own is being read by every other client.
	scheme := runtime.NewScheme()
	if err := clientgoscheme.AddToScheme(scheme); err != nil {
		return nil, err
	}
	options := manager.Options{
		Scheme: scheme,
		Logger: klog.FromContext(ctx), GracefulShutdownTimeout: &timeout, Cache: cache.Options{DefaultTransform: cache.TransformStripManagedFields()},
		Metrics: metricsserver.Options{BindAddress: cmp.Or(opts.MetricsAddress, "0")}, HealthProbeBindAddress: opts.ProbeAddress,
		LeaderElection: opts.LeaderElect, LeaderElectionID: c.leaseName(), LeaderElectionNamespace: opts.leaseNamespace(),
		LeaderElectionConfig: leaseConfig, LeaderElectionReleaseOnCancel: true,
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
type leaseHealth struct{ answered atomic.Bool }

type roundTripFunc func(*http.Request) (*http.Response, error)

func (fn roundTripFunc) RoundTrip(request *http.Request) (*http.Response, error) { return fn(request) }

func (l *leaseHealth) wrap(next http.RoundTripper) http.RoundTripper {
	return roundTripFunc(func(request *http.Request) (*http.Response, error) {
		response, err := next.RoundTrip(request)
		if strings.Contains(request.URL.Path, "/leases") {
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
