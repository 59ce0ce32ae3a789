package join

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/pins"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/replies"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/route"
)

const (
	// connections meets most backends of a load balancer, and keeps a join cheap.
	connections = 6
	// restartTime is how long an API server may be away before we give up on it.
	restartTime = 10 * time.Second
)

// proxy returns nil, which means the environment's proxy, unless ProxyURL is set.
func (c Credentials) proxy() func(*http.Request) (*url.URL, error) {
	if c.ProxyURL == "" {
		return nil
	}
	return func(*http.Request) (*url.URL, error) {
		proxy, err := url.Parse(c.ProxyURL)
		if err != nil {
			// The parser's error would quote a password.
			return nil, errors.New("the proxy's URL does not parse")
		}
		return proxy, nil
	}
}

func (c Credentials) route() route.Route {
	return route.Route{Endpoint: c.Server, ServerName: c.ServerName, Proxy: c.proxy(), Connections: connections}
}

// choose takes an endpoint that someone has named. Unless it is the published one, it is the member's own.
func (c *Credentials) choose(endpoint string, progress func(string)) {
	c.Server, c.OwnEndpoint = endpoint, agentcsr.Agent{Endpoint: endpoint}.ShouldMove(c.Published.Server)
	if c.OwnEndpoint {
		progress("the control plane publishes " + c.Published.Server + ", so this member keeps " + endpoint + " as an endpoint of its own")
	}
}

// anonymous returns a config that goes the agent's way, and has no credentials.
func (c Credentials) anonymous(ca []byte) *rest.Config {
	return &rest.Config{Host: c.Server, Proxy: c.proxy(), QPS: -1, TLSClientConfig: rest.TLSClientConfig{CAData: ca, ServerName: c.ServerName}}
}

// tryRoute finds, without credentials, what would stop an agent on its way to the control plane.
func (c Credentials) tryRoute(ctx context.Context, ca []byte) error {
	return whileUnreachable(ctx, func() error { return c.route().Try(ctx).Err(ca) })
}

// whileUnreachable repeats try while it finds the server unreachable, for as long as a restart takes.
func whileUnreachable(ctx context.Context, try func() error) error {
	return request.Poll(ctx, restartTime, func(context.Context) error {
		err := try()
		if errors.Is(err, route.ErrUnreachable) {
			return err
		}
		return request.Stop(err)
	})
}

// blameRoute returns the fault of the network, a proxy, a gateway or the server's
// certificate that explains a failed request, or nil. client-go's own errors
// do not tell a proxy's or a gateway's refusal from the API server's.
func (c Credentials) blameRoute(ctx context.Context, err error, ca []byte) error {
	kinds := []error{route.ErrUnreachable, route.ErrProxy, route.ErrGateway}
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		kinds = []error{route.ErrName, route.ErrUntrusted, route.ErrExpired}
	}
	var causes []error
	for _, problem := range c.route().Try(ctx).Problems(ca) {
		if slices.Contains(kinds, problem.Kind) {
			causes = append(causes, problem)
		}
	}
	if len(causes) == 0 || errors.Is(ctx.Err(), context.Canceled) {
		return nil
	}
	return mark(err, errors.Join(causes...))
}

// signerTimeout is ample for a signer that is running. Beyond it, the token is
// far more likely to be unknown, and waiting would only hide that.
const signerTimeout = 15 * time.Second

// discover returns the CAs that the pins vouch for, and all that
// is published, which a server verified by those has vouched for in turn.
func (c Credentials) discover(ctx context.Context, opts Options) (pinned []byte, info clusterinfo.Info, err error) {
	// No credential goes over this connection, and nothing from it is trusted yet.
	unverified := c.anonymous(nil)
	unverified.Insecure = true
	var first *corev1.ConfigMap
	err = request.Poll(ctx, signerTimeout, func(ctx context.Context) (err error) {
		first, err = c.readInfo(ctx, unverified)
		if err != nil {
			return request.Stop(err)
		}
		err = clusterinfo.VerifySignature(first, opts.Token)
		switch {
		case errors.Is(err, clusterinfo.ErrUnsigned):
			return fmt.Errorf("%w: the token has expired or does not exist, or the control plane runs no bootstrapsigner", err)
		case err != nil:
			return request.Stop(fmt.Errorf("%w: the token is mistyped, or this is not the control plane that issued it", err))
		}
		return nil
	})
	if err != nil {
		return nil, info, err
	}

	// We need only the CA. What else is wrong with cluster-info is the admin's concern.
	info, err = clusterinfo.FromConfigMap(first)
	if len(info.CA) == 0 {
		return nil, info, err
	}
	pinned, err = pins.Match(info.CA, opts.Pins)
	if err != nil {
		return nil, info, fmt.Errorf("%w: the CA was rotated, or this is an impostor; get a new command from the control plane's admin", err)
	}
	second, err := c.readInfo(ctx, c.anonymous(pinned))
	if err != nil {
		return nil, info, err
	}
	if first.Data[bootstrapapi.KubeConfigKey] != second.Data[bootstrapapi.KubeConfigKey] {
		return nil, info, errors.New("cluster-info differs between the unverified read and the verified one: it has just changed, or someone is in between; try again")
	}
	return pinned, info, nil
}

func (c Credentials) readInfo(ctx context.Context, config *rest.Config) (*corev1.ConfigMap, error) {
	config.Wrap(replies.Limit)
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	configMap, err := clusterinfo.Get(ctx, client)
	if err == nil {
		return configMap, nil
	}
	switch cause := c.blameRoute(ctx, err, config.CAData); {
	case cause != nil:
		return nil, cause
	case apierrors.IsUnauthorized(err):
		return nil, mark(ErrNoDiscovery, explain(err, "the server has anonymous access off, so give the CA itself"))
	case apierrors.IsForbidden(err), apierrors.IsNotFound(err):
		return nil, mark(ErrNoDiscovery, explain(err, "the control plane lacks its bootstrap objects, or lets no anonymous user read cluster-info"))
	}
	return nil, err
}
