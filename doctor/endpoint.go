package doctor

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/route"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

const (
	// expiryNotice is how long before its end a certificate draws a warning.
	expiryNotice = 30 * 24 * time.Hour

	publishAnother = runInit + " --endpoint URL, with an address that members can reach"
	errNoRoute     = skipped("no API server answers at the members' endpoint")
	errInCluster   = skipped("an in-cluster address cannot be tried from here; --endpoint tries another")
)

// trial is what the members' route showed.
type trial struct {
	route.Route
	route.Result
}

func (c *checker) tryRoute(ctx context.Context) (trial, error) {
	r := route.Route{Endpoint: c.Endpoint, Proxy: c.Proxy}
	if r.Endpoint == "" {
		info, err := c.published(ctx)
		if err != nil {
			return trial{}, err
		}
		if r.Endpoint = info.Server; r.Endpoint == "" {
			return trial{}, skipped("cluster-info has no usable endpoint")
		}
	}
	t := trial{r, r.Try(ctx)}
	if c.Endpoint == "" && t.outOfSight() {
		return t, errInCluster
	}
	return t, nil
}

// outOfSight reports whether the address may well work inside its cluster, and only not here.
func (t trial) outOfSight() bool {
	return t.Scope() == route.InCluster && len(t.Certificates()) == 0
}

func (t trial) address() string { return strings.TrimPrefix(t.Endpoint, "https://") }

// client goes the members' way. With no CA it verifies nothing, so it must then have no token.
func (t trial) client(ca []byte, token tokens.Token) (kubernetes.Interface, error) {
	config := &rest.Config{Host: t.Endpoint, Proxy: t.Proxy, QPS: -1, TLSClientConfig: rest.TLSClientConfig{CAData: ca, Insecure: len(ca) == 0}}
	if len(ca) > 0 && !token.IsZero() {
		config.BearerToken = token.Reveal()
	}
	return kubernetes.NewForConfig(config)
}

func (c *checker) checkEndpoint(ctx context.Context, f *findings) error {
	t, err := c.route(ctx)
	f.addScope(t)
	if err != nil {
		return err
	}
	problems, err := c.routeProblems(ctx, t)
	f.addRoute(t, problems)
	if err != nil && len(problems) == 0 {
		return err
	}
	f.okIfNone("%s answers, asks for a client certificate, and has a certificate that the CA verifies", t.address())
	return nil
}

// routeProblems tries each CA that a member would verify the server with. With
// an error, it still returns the problems that need no CA.
func (c *checker) routeProblems(ctx context.Context, t trial) ([]*route.Problem, error) {
	if len(c.CA) > 0 {
		problems := withFixes(t.Problems(c.CA), "pass the CA that signed the server's certificate as --ca-file")
		if i := slices.IndexFunc(problems, is(route.ErrUntrusted)); i >= 0 {
			problems[i].Cause = strings.Replace(problems[i].Cause, "the CA", "the given CA", 1)
		}
		if len(problems) > 0 || c.admin == nil {
			return problems, nil
		}
	}
	info, err := c.published(ctx)
	if err == nil && len(info.CA) == 0 {
		err = skipped("cluster-info has no usable CA")
	}
	problems := withFixes(t.Problems(info.CA), runInit+" --ca-file FILE, with the CA that signed the server's certificate; or have the server send its intermediate certificates")
	if pinned, _ := info.PinnedCA(c.Pins); len(problems) == 0 && pinned != nil && t.Err(pinned) != nil {
		problems = append(problems, &route.Problem{
			Cause: "the pins match only a published CA that did not sign the server's certificate, so join refuses it", Advice: c.newToken(ctx),
		})
	}
	return problems, err
}

func is(kind error) func(*route.Problem) bool {
	return func(p *route.Problem) bool { return errors.Is(p, kind) }
}

// withFixes adds our commands to the advice. Where a gateway ends TLS, the
// certificate is the gateway's, and publishing its CA or renewing it would cure nothing.
func withFixes(problems []*route.Problem, forTrust string) []*route.Problem {
	gateway := slices.IndexFunc(problems, func(p *route.Problem) bool { return is(route.ErrNoClientCertificate)(p) || is(route.ErrGateway)(p) })
	for _, p := range problems {
		switch {
		case gateway >= 0 && (is(route.ErrUntrusted)(p) || is(route.ErrName)(p) || is(route.ErrExpired)(p)):
			p.Advice = problems[gateway].Advice
		case is(route.ErrUntrusted)(p):
			p.Advice = forTrust
		case is(route.ErrName)(p):
			p.Advice += "; or " + runInit + " --endpoint URL, with one of those names"
		case is(route.ErrUnreachable)(p):
			p.Cause += " (tried from this machine)"
			p.Advice += "; or " + publishAnother
		}
	}
	return problems
}

func (f *findings) addScope(t trial) {
	if scope := t.Scope(); scope != route.Anywhere {
		f.add(Warn, publishAnother, "%s is %s address, which members elsewhere cannot reach", t.address(), scope)
	}
}

// addRoute reports the problems of a route, and the server's certificates that end soon.
func (f *findings) addRoute(t trial, problems []*route.Problem) {
	for _, p := range problems {
		f.add(Fail, p.Advice, "%s", p.Cause)
	}
	for _, cert := range t.Certificates() {
		if endsSoon(cert.NotAfter) {
			f.add(Warn, "renew the API server's certificate (--tls-cert-file) before then", "the certificate %q of %s %s", cert.Subject.CommonName, t.address(), ending(cert.NotAfter))
		}
	}
}
