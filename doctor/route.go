package doctor

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/pins"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/replies"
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
		r.Endpoint = info.Server
		if r.Endpoint == "" {
			return trial{}, skipped("cluster-info has no usable endpoint")
		}
	}
	t := trial{r, r.Try(ctx)}
	// Such an address may well work inside its cluster, and only not here.
	if c.Endpoint == "" && t.Scope() == route.InCluster && len(t.Certificates()) == 0 {
		return t, errInCluster
	}
	return t, nil
}

// address is the endpoint as findings show it.
func (t trial) address() string { return strings.TrimPrefix(t.Endpoint, "https://") }

// client takes the members' route. With no CA it verifies nothing, so it must then have no token.
func (t trial) client(ca []byte, token tokens.Token) (kubernetes.Interface, error) {
	config := &rest.Config{Host: t.Endpoint, Proxy: t.Proxy, QPS: -1, WrapTransport: replies.Limit, TLSClientConfig: rest.TLSClientConfig{CAData: ca, Insecure: len(ca) == 0}}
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
	f.ok("%s answers, asks for a client certificate, and has a certificate that the CA verifies", t.address())
	return nil
}

// routeProblems tries each CA that a member would verify the server with. With
// an error, it still returns the problems that need no CA.
func (c *checker) routeProblems(ctx context.Context, t trial) ([]*route.Problem, error) {
	if len(c.CA) > 0 {
		problems := withFixes(t.Problems(c.CA), "pass the CA that signed the server's certificate as --ca-file", publishAnother)
		for _, p := range problems {
			if is(p, route.ErrUntrusted) {
				p.Cause = strings.Replace(p.Cause, "the CA", "the given CA", 1)
			}
		}
		if len(problems) > 0 || c.admin == nil {
			return problems, nil
		}
	}
	info, err := c.published(ctx)
	if err == nil && len(info.CA) == 0 {
		err = skipped("cluster-info has no usable CA")
	}
	problems := withFixes(t.Problems(info.CA), runInit+" --ca-file FILE, with the CA that signed the server's certificate; or have the server send its intermediate certificates", publishAnother)
	if pinned, _ := pins.Match(info.CA, c.Pins); len(problems) == 0 && pinned != nil && t.Err(pinned) != nil {
		problems = append(problems, &route.Problem{
			Cause: "the pins match only a published CA that did not sign the server's certificate, so join refuses it", Advice: c.newToken(ctx),
		})
	}
	return problems, err
}

// is reports whether err matches any of the kinds.
func is(err error, kinds ...error) bool {
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

// withFixes adds our commands to the advice. Where a gateway ends TLS, the
// certificate is the gateway's, and publishing its CA or renewing it would cure nothing.
func withFixes(problems []*route.Problem, forTrust, forAddress string) []*route.Problem {
	gateway := slices.IndexFunc(problems, func(p *route.Problem) bool { return is(p, route.ErrNoClientCertificate, route.ErrGateway) })
	for _, p := range problems {
		switch {
		case gateway >= 0 && is(p, route.ErrUntrusted, route.ErrName, route.ErrExpired):
			p.Advice = problems[gateway].Advice
		case is(p, route.ErrUntrusted):
			p.Advice = forTrust
		case is(p, route.ErrName):
			p.Advice += "; or " + runInit + " --endpoint URL, with one of those names"
		case is(p, route.ErrUnreachable):
			p.Cause += " (tried from this machine)"
			p.Advice += "; or " + forAddress
		}
	}
	return problems
}

func (f *findings) addScope(t trial) {
	if scope := t.Scope(); scope != route.Anywhere {
		f.warn(publishAnother, "%s is %s address, which members elsewhere cannot reach", t.address(), scope)
	}
}

// addRoute reports the problems of a route, and the server's certificates that end soon.
func (f *findings) addRoute(t trial, problems []*route.Problem) {
	for _, p := range problems {
		f.fail(p.Advice, "%s", p.Cause)
	}
	for _, cert := range t.Certificates() {
		if endsSoon(cert.NotAfter) {
			f.warn("renew the API server's certificate (--tls-cert-file) before then", "the certificate %q of %s %s", cert.Subject.CommonName, t.address(), expiry(cert.NotAfter))
		}
	}
}

const allowAnonymous = "if kube-apiserver has --anonymous-auth=false, make it true; if its --authentication-config has a section anonymous, which rules that flag out, " +
	"set enabled: true there and let its conditions include the path /api/v1/namespaces/kube-public/configmaps/cluster-info"

func (c *checker) checkAnonymous(ctx context.Context, f *findings) error {
	if c.admin == nil && len(c.CA) > 0 {
		f.ok("a member that has the CA needs no anonymous access")
		return nil
	}
	t, err := c.route(ctx)
	if err != nil {
		return err
	}
	// A member that has the CA does not need it.
	status := Fail
	if len(c.CA) > 0 {
		status = Warn
	}
	switch code := t.Anonymous; {
	case code == 0:
		return errNoRoute
	case c.noDiscovery(ctx) && (code == http.StatusOK || code == http.StatusNotFound):
		f.fail(runInit+"; if that changes nothing, delete the binding of your own that gives system:anonymous or system:unauthenticated this right",
			"anyone may read cluster-info, although --no-anonymous-read was chosen")
	case c.noDiscovery(ctx):
		f.ok("anonymous users may not read cluster-info, as chosen; invitations carry the CA")
	case code == http.StatusUnauthorized:
		f.add(status, allowAnonymous+"; or do without discovery: "+runInit+" --no-anonymous-read, and then "+inviteAgain+", or join with --ca-file",
			"anonymous access is off or limited to other paths, by --anonymous-auth=false or by --authentication-config, so members cannot read cluster-info")
	case code == http.StatusForbidden && c.admin == nil:
		f.fail("on the control plane, "+runInit+"; under --no-anonymous-read, use the command that "+inviteAgain+" prints, or --ca-file",
			"system:anonymous may not get the ConfigMap kube-public/cluster-info: the control plane was never prepared, or its admin chose that")
	case code == http.StatusForbidden:
		f.fail(runInit, "system:anonymous may not get the ConfigMap kube-public/cluster-info")
	case code == http.StatusTooManyRequests:
		return errors.New("the server throttles anonymous requests")
	}
	f.ok("anyone may read cluster-info")
	return nil
}
