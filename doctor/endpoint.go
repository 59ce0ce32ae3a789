package doctor

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"
)

// contact is what one request to the members' endpoint shows.
type contact struct {
	endpoint *url.URL
	chain    []*x509.Certificate
	// skew is how far the server's clock is ahead; nil if it sent no date.
	skew *time.Duration
}

type proxyError struct {
	proxy string
	cause error
}

func (p proxyError) Error() string { return fmt.Sprintf("the proxy %s refuses: %v", p.proxy, p.cause) }

// dial makes one request with no credentials and no retry. It accepts any
// certificate, so that checkEndpoint can say what exactly is wrong with it.
func (e *exam) dial(ctx context.Context) (contact, error) {
	endpoint := e.Endpoint
	if endpoint == "" {
		info, err := e.published(ctx)
		if err != nil {
			return contact{}, err
		}
		if endpoint = info.Server; endpoint == "" {
			return contact{}, skipped("cluster-info has no usable endpoint")
		}
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, endpoint+"/version", nil)
	if err != nil {
		return contact{}, err
	}
	transport := &http.Transport{
		Proxy: e.Proxy, DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
		OnProxyConnectResponse: func(_ context.Context, proxy *url.URL, _ *http.Request, answer *http.Response) error {
			if answer.StatusCode != http.StatusOK {
				return proxyError{proxy.Host, errors.New(answer.Status)}
			}
			return nil
		},
	}
	c := contact{endpoint: request.URL}
	response, err := transport.RoundTrip(request)
	if op := (*net.OpError)(nil); errors.As(err, &op) && op.Op == "proxyconnect" {
		proxy, _ := e.Proxy(request)
		err = proxyError{proxy.Host, op.Err}
	}
	if err != nil {
		return c, err
	}
	defer response.Body.Close()
	c.chain = response.TLS.PeerCertificates
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		skew := time.Until(date).Round(time.Second)
		c.skew = &skew
	}
	return c, nil
}

func (e *exam) checkEndpoint(ctx context.Context, f *findings) error {
	c, err := e.contact(ctx)
	if c.endpoint == nil {
		return err
	}
	const publishAnother = runInit + " --endpoint URL, with an address that members can reach"
	host, address := c.endpoint.Hostname(), c.endpoint.Host
	if scope := localScope(host); scope != "" {
		f.add(Warn, publishAnother, "%s is %s address, which members elsewhere cannot reach", address, scope)
	}
	switch {
	case errors.As(err, new(proxyError)):
		f.add(Fail, "add "+host+" to $NO_PROXY, or let the proxy allow it", "%s cannot be reached: %v", address, err)
		return nil
	case err != nil && inCluster(host) && e.Endpoint == "":
		return skipped("an in-cluster address cannot be tried from here")
	case err != nil:
		f.add(Fail, "check DNS, firewalls and the load balancer; or "+publishAnother, "%s is unreachable: %v", address, err)
		return nil
	}

	leaf := c.chain[0]
	if leaf.VerifyHostname(host) != nil {
		names := slices.Clone(leaf.DNSNames)
		for _, ip := range leaf.IPAddresses {
			names = append(names, ip.String())
		}
		f.add(Fail, "add it to the API server's certificate (certSANs), or use one of those names", "%s is not among the certificate's names: %s", host, strings.Join(names, ", "))
	}
	if err := e.checkTrust(ctx, f, c); err != nil {
		return err
	}
	f.okIfNone("%s answers, with a certificate that the CA verifies", address)
	return nil
}

// checkTrust tries each CA that a member would verify the server with.
func (e *exam) checkTrust(ctx context.Context, f *findings, c contact) error {
	if len(e.CA) > 0 {
		if err := verify(c.chain, e.CA); err != nil {
			f.add(Fail, "pass the CA that signed the server's certificate as --ca-file", "the given CA does not verify the server at %s: %v", c.endpoint.Host, err)
		}
		if e.admin == nil {
			return nil
		}
	}
	info, err := e.published(ctx)
	if err != nil {
		return err
	}
	if len(info.CA) == 0 {
		return skipped("cluster-info has no usable CA")
	}
	if err := verify(c.chain, info.CA); err != nil {
		f.add(Fail, runInit+" --ca-file FILE, with the CA that signed the server's certificate; a load balancer must pass TLS through",
			"the CA does not verify the server at %s: %v", c.endpoint.Host, err)
	} else if pinned, _ := info.PinnedCA(e.Pins); pinned != nil && verify(c.chain, pinned) != nil {
		f.add(Fail, e.newToken(ctx), "the pins match only a published CA that did not sign the server's certificate, so join refuses it")
	}
	return nil
}

func verify(chain []*x509.Certificate, ca []byte) error {
	opts := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	opts.Roots.AppendCertsFromPEM(ca)
	for _, cert := range chain[1:] {
		opts.Intermediates.AddCert(cert)
	}
	_, err := chain[0].Verify(opts)
	return err
}

func localScope(host string) string {
	addr, err := netip.ParseAddr(host)
	switch {
	case err == nil && (addr.IsLoopback() || addr.IsUnspecified()), host == "localhost":
		return "a loopback"
	case inCluster(host):
		return "an in-cluster"
	}
	return ""
}

// inCluster knows a Service by its third label: name.namespace.svc, then any cluster domain.
func inCluster(host string) bool {
	labels := strings.Split(host, ".")
	return len(labels) >= 3 && labels[2] == "svc"
}
