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

	"k8s.io/client-go/rest"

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

// anonymous returns a config that goes the agent's way, and has no credentials.
func (c Credentials) anonymous(ca []byte) *rest.Config {
	return &rest.Config{Host: c.Server, Proxy: c.proxy(), QPS: -1, TLSClientConfig: rest.TLSClientConfig{CAData: ca, ServerName: c.ServerName}}
}

// tryRoute finds, without credentials, what would stop an agent on its way to the control plane.
func (c Credentials) tryRoute(ctx context.Context, ca []byte) error {
	return settle(ctx, func() error { return c.route().Try(ctx).Err(ca) })
}

// settle calls try again while it finds the server unreachable, for as long as a restart takes.
func settle(ctx context.Context, try func() error) error {
	deadline := time.Now().Add(restartTime)
	for {
		err := try()
		if !errors.Is(err, route.ErrUnreachable) || time.Now().After(deadline) {
			return err
		}
		select {
		case <-time.After(500 * time.Millisecond):
		case <-ctx.Done():
			return fmt.Errorf("%w (%w)", err, ctx.Err())
		}
	}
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
