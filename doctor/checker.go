package doctor

import (
	"cmp"
	"context"
	"sync"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/route"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// checker is one pass: the options, and the facts that several checks need.
type checker struct {
	Options
	// admin is nil without an admin's credentials.
	admin kubernetes.Interface
	// agent is set when the subject is one agent.
	agent *agent
	clock route.Clock
	// anyCluster accepts a server that has no Cluster API.
	anyCluster bool

	route       fact[trial]
	clusterInfo fact[*corev1.ConfigMap]
	clusterAPI  fact[error]

	// These need admin.
	choices fact[bootstrap.Choices]
	drift   fact[workflow.Report]
	tokens  fact[[]tokens.Stored]
	csrs    fact[[]*certificatesv1.CertificateSigningRequest]
	fleet   fact[inventory]
	leases  fact[map[string]leadership]
}

// fact is something that several checks need. The first check that asks reads it. That
// check's context serves for all, since they share one deadline.
type fact[T any] func(context.Context) (T, error)

func once[T any](read fact[T]) fact[T] {
	var (
		first sync.Once
		value T
		err   error
	)
	return func(ctx context.Context) (T, error) {
		first.Do(func() { value, err = read(ctx) })
		return value, err
	}
}

func newChecker(opts Options) (*checker, error) {
	c := &checker{Options: opts}
	if err := c.normalize(); err != nil {
		return nil, err
	}
	if c.Member != nil {
		return c, c.useDeployedAgent()
	}
	c.route, c.clusterAPI = once(c.tryRoute), once(c.askClusterAPI)
	if c.Admin == nil {
		c.clusterInfo = once(c.discover)
		return c, nil
	}
	if c.useAgentKubeconfig() {
		return c, nil
	}

	config := unlimited(c.Admin)
	config.Wrap(c.clock.Wrap)
	admin, err := kubernetes.NewForConfig(config)
	c.admin = admin
	c.clusterInfo, c.tokens, c.choices = withClient(admin, clusterinfo.Get), withClient(admin, tokens.List), withClient(admin, bootstrap.ReadChoices)
	c.csrs, c.drift, c.fleet, c.leases = withClient(admin, listCSRs), withClient(admin, drift), once(c.readFleet), once(c.readLeases)
	return c, err
}

func unlimited(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.QPS, config.RateLimiter = -1, nil
	return config
}

func withClient[T any](client kubernetes.Interface, read func(context.Context, kubernetes.Interface) (T, error)) fact[T] {
	return once(func(ctx context.Context) (T, error) { return read(ctx, client) })
}

// chosen is empty where the choices cannot be read, which the check "generator" reports.
func (c *checker) chosen(ctx context.Context) bootstrap.Choices {
	if c.admin == nil {
		return bootstrap.Choices{}
	}
	choices, _ := c.choices(ctx)
	return choices
}

func (c *checker) mode(ctx context.Context) rbac.Mode {
	return cmp.Or(c.chosen(ctx).Generator, rbac.Confined)
}

func (c *checker) noDiscovery(ctx context.Context) bool { return c.chosen(ctx).NoAnonymousRead }

func isRefusal(err error) bool { return apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) }

const (
	// The signer backdates certificates by five minutes, which is all the skew that they survive.
	fatalSkew   = 5 * time.Minute
	notableSkew = 30 * time.Second
)

func (c *checker) checkClock(ctx context.Context, f *findings) error {
	t, _ := c.route(ctx)
	if t.Skew == nil {
		return skipped("the endpoint gave no time")
	}
	if skew := t.Skew.Abs(); skew > notableSkew {
		status := Warn
		if skew > fatalSkew {
			status = Fail
		}
		f.add(status, "set both clocks by NTP", "the clocks here and at the server are %s apart, so tokens and certificates seem expired or not yet valid", skew)
	}
	f.ok("the clocks agree")
	return nil
}

func ago(d time.Duration) string { return duration.HumanDuration(max(d, 0)) + " ago" }

func endsSoon(notAfter time.Time) bool {
	left := time.Until(notAfter)
	return left >= 0 && left < expiryNotice
}

// expiry completes a sentence about a certificate.
func expiry(notAfter time.Time) string {
	if left := time.Until(notAfter); left >= 0 {
		return "expires in " + duration.HumanDuration(left) + ", on " + route.Date(notAfter)
	}
	return "expired on " + route.Date(notAfter)
}
