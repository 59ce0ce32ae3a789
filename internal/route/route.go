// Package route tries the way that a member takes to the control plane: through
// its proxy, to every backend behind the address, and with its view of the
// server's certificate. Its messages name no flag or command of ours.
package route

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// defaultConnections meets each of three backends that are picked at random
	// in all but about one trial in 5,000.
	defaultConnections = 24
	concurrency        = 12
	// addressTimeout is for one of several addresses, which a client would skip too.
	addressTimeout = time.Second
)

// Route is the way to a control plane. Only Endpoint is required.
type Route struct {
	// Endpoint is https://host[:port].
	Endpoint string
	// ServerName is a kubeconfig's tls-server-name.
	ServerName string
	// Proxy defaults to $HTTPS_PROXY and $NO_PROXY.
	Proxy func(*http.Request) (*url.URL, error)
	// Connections is how many to make, since a load balancer may send each to
	// another backend. It defaults to 24.
	Connections int
}

// each calls send once for each connection, with a transport of its own that has no TLS settings yet.
func each[T any](ctx context.Context, r Route, send func(*http.Transport) T) []T {
	results := make([]T, cmp.Or(r.Connections, defaultConnections))
	var g errgroup.Group
	g.SetLimit(concurrency)
	for i := range results {
		g.Go(func() error {
			results[i] = send(&http.Transport{
				Proxy: r.proxy, DisableKeepAlives: true, OnProxyConnectResponse: checkConnect,
				// The transport would let a dial outlive its request.
				DialContext: func(_ context.Context, network, address string) (net.Conn, error) {
					return dial(ctx, i, network, address)
				},
			})
			return nil
		})
	}
	_ = g.Wait()
	return results
}

func (r Route) proxy(request *http.Request) (*url.URL, error) {
	if r.Proxy == nil {
		return http.ProxyFromEnvironment(request)
	}
	return r.Proxy(request)
}

// dial starts at the nth address of the host, so that all addresses of a name get connections.
func dial(ctx context.Context, n int, network, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	addresses, err := net.DefaultResolver.LookupHost(ctx, host)
	if err != nil {
		return nil, err
	}
	slices.Sort(addresses)
	return dialFrom(ctx, n, network, addresses, port)
}

func dialFrom(ctx context.Context, n int, network string, addresses []string, port string) (conn net.Conn, err error) {
	for i := range addresses {
		dialer := net.Dialer{Timeout: addressTimeout}
		if i == len(addresses)-1 {
			dialer.Timeout = 0
		}
		conn, err = dialer.DialContext(ctx, network, net.JoinHostPort(addresses[(n+i)%len(addresses)], port))
		if err == nil {
			break
		}
	}
	return conn, err
}

const proxyAdvice = "let the proxy allow that address, or add the host to $NO_PROXY"

func checkConnect(_ context.Context, proxy *url.URL, connect *http.Request, answer *http.Response) error {
	switch answer.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusProxyAuthRequired:
		return problem(ErrProxy, "put the user and password in the proxy's URL, or add the host to $NO_PROXY", "the proxy %s refuses %s: %s", proxy.Host, connect.Host, status(answer))
	}
	return problem(ErrProxy, proxyAdvice, "the proxy %s refuses %s: %s", proxy.Host, connect.Host, status(answer))
}

// roundTrip sends one request, and says who is to blame if it gets no answer.
func (r Route) roundTrip(transport *http.Transport, request *http.Request) (*http.Response, *Problem) {
	request.Header.Set("Accept", "application/json")
	response, err := transport.RoundTrip(request)
	var (
		known   *Problem
		op      *net.OpError
		address = request.URL.Host
	)
	switch {
	case err == nil:
		return response, nil
	case errors.As(err, &known):
		return nil, known
	case errors.As(err, &op) && op.Op == "proxyconnect":
		proxy, _ := r.proxy(request)
		return nil, problem(ErrProxy, "correct the proxy's address, or add the host to $NO_PROXY", "the proxy %s cannot be reached: %v", proxy.Host, op.Err)
	case errors.As(err, new(tls.RecordHeaderError)):
		return nil, problem(ErrGateway, "check the port; "+passThrough, "%s does not speak TLS", address)
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return nil, problem(ErrUntrusted, trustAdvice, "the certificate of %s does not verify: %v", address, err)
	case request.Context().Err() != nil:
		err = errors.New("no answer in time")
	case op != nil:
		// The local port would make one fault look like many.
		err = op.Err
	}
	return nil, problem(ErrUnreachable, "check that the API server is running, and then DNS, firewalls and the load balancer", "%s is unreachable: %v", address, err)
}
