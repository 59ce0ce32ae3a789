package doctor

import (
	"context"
	"crypto/x509"
	"errors"
	"slices"
	"time"

	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/route"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
)

// agent holds the facts about one agent.
type agent struct {
	// config is the agent's way to the control plane, with its certificate.
	config fact[*rest.Config]
	// rejection is why the certificate does not authenticate.
	rejection fact[*route.Problem]
	// The rest are nil if all that we have is the agent's kubeconfig.
	deployed    fact[member.Agent]
	podProblems fact[[]member.Problem]
	verified    fact[verified]
	cluster     fact[*clusters.Cluster]
}

func (c *checker) useAgent(config fact[*rest.Config]) {
	c.agent = &agent{config: once(config), rejection: once(c.prove)}
	c.route = once(func(ctx context.Context) (trial, error) {
		config, err := c.agent.config(ctx)
		if err != nil {
			return trial{}, err
		}
		r := route.Route{Endpoint: config.Host, ServerName: config.ServerName, Proxy: config.Proxy}
		if r.Proxy == nil {
			r.Proxy = c.Proxy
		}
		return trial{r, r.Try(ctx)}, nil
	})
}

// useAgentKubeconfig reports whether what was given as the admin's config is an agent's.
func (c *checker) useAgentKubeconfig() bool {
	config := withFiles(c.Admin)
	if agentOf(config) == "" {
		return false
	}
	c.useAgent(func(context.Context) (*rest.Config, error) { return config, nil })
	return true
}

// withFiles returns a copy of config that holds its files' content. A file that
// cannot be read is reported later, when a client is made.
func withFiles(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	_ = rest.LoadTLSFiles(config)
	return config
}

func clientCertificate(config *rest.Config) *x509.Certificate {
	if certs, err := certutil.ParseCertsPEM(config.CertData); err == nil {
		return certs[0]
	}
	return nil
}

// agentOf returns the cluster whose agent's certificate the config holds, if it does.
func agentOf(config *rest.Config) string {
	if cert := clientCertificate(config); cert != nil {
		return clusterOf(cert.Subject.CommonName)
	}
	return ""
}

func (c *checker) agentName(ctx context.Context) string {
	if c.agent.deployed == nil {
		return agentOf(withFiles(c.Admin))
	}
	deployed, _ := c.agent.deployed(ctx)
	return deployed.Options.ClusterName
}

func (c *checker) checkAgentKubeconfig(ctx context.Context, f *findings) error {
	status := Warn
	if c.ClusterName != "" || !c.Token.IsZero() {
		status = Fail
	}
	f.add(status, "use an admin's kubeconfig for the control plane, or the member cluster's with doctor --member",
		"this is the kubeconfig of the agent of %s, so only its certificate and route are checked", c.agentName(ctx))
	return nil
}

func (c *checker) checkAgentCertificate(ctx context.Context, f *findings) error {
	config, err := c.agent.config(ctx)
	if err != nil {
		return err
	}
	name, notAfter := agentOf(config), clientCertificate(config).NotAfter
	cause := "the certificate of the agent of " + name + " " + expiry(notAfter)
	if time.Now().After(notAfter) {
		f.fail("on the control plane, "+rejoin(name), "%s", cause)
	} else if endsSoon(notAfter) {
		f.warn(c.renew(ctx, ""), "%s", cause)
	}
	f.addExpiry(config.CAData, "have the control plane's admin publish the new CA, and then "+c.renew(ctx, ""))
	f.ok("%s", cause)
	return nil
}

func (c *checker) checkAgentRoute(ctx context.Context, f *findings) error {
	t, err := c.route(ctx)
	if err != nil {
		return err
	}
	config, _ := c.agent.config(ctx)
	problems := t.Problems(config.CAData)
	if t.Scope() == route.Loopback && c.agent.deployed != nil {
		f.warn("on the control plane, "+publishAnother+"; then "+c.renew(ctx, " --endpoint URL"), "%s is a loopback address, which in a pod is the pod itself", t.address())
	}
	// An agent that cannot renew its leader election Lease exits, so one that stays up has a way that we lack.
	if len(t.Certificates()) == 0 && c.agentRuns(ctx) {
		return skipped("the agent is running, but its route cannot be tried from here: " + problems[0].Cause)
	}
	name := agentOf(config)
	f.addRoute(t, withFixes(problems, "the CA has changed, so on the control plane, "+enroll(name)+", or "+rejoinOverwriting(name),
		"if the control plane has a new address, "+c.renew(ctx, " --endpoint URL")))
	if c.agent.verified != nil {
		// The other checks say why an agent cannot be verified.
		if v, err := c.agent.verified(ctx); err == nil {
			creds := v.Credentials
			agent := agentcsr.Agent{Endpoint: creds.Server, OwnEndpoint: creds.OwnEndpoint, CAs: agentcsr.Fingerprints(creds.CA)}
			for _, lag := range lags(agent, creds.Published) {
				f.warn(c.renew(ctx, lag.flags), "the agent %s", lag.cause)
			}
		}
	}
	if len(*f) == 0 && len(config.CAData) == 0 {
		return skipped("the agent's kubeconfig holds no CA, so whether it trusts the right server cannot be told")
	}
	f.ok("%s answers from here, asks for a client certificate, and has a certificate that the agent's CA verifies", t.address())
	return nil
}

func (c *checker) prove(ctx context.Context) (*route.Problem, error) {
	t, err := c.route(ctx)
	if err != nil {
		return nil, err
	}
	config, _ := c.agent.config(ctx)
	if time.Now().After(clientCertificate(config).NotAfter) {
		return nil, skipped("the agent's certificate has expired")
	}
	if config.Insecure {
		return nil, skipped("the kubeconfig does not verify the server")
	}
	if problems := t.Problems(config.CAData); slices.ContainsFunc(problems, func(p *route.Problem) bool { return !is(p, route.ErrNoClientCertificate) }) {
		return nil, skipped("the agent's route does not work from here")
	}
	err = t.Prove(ctx, config.CAData, config.CertData, config.KeyData)
	var problem *route.Problem
	if errors.As(err, &problem) && ctx.Err() == nil {
		return problem, nil
	}
	return nil, err
}

func (c *checker) checkAuthentication(ctx context.Context, f *findings) error {
	rejection, err := c.agent.rejection(ctx)
	if err != nil {
		return err
	}
	config, _ := c.agent.config(ctx)
	if rejection != nil {
		fix := rejection.Advice
		if is(rejection, route.ErrRejected) {
			fix = "if that CA was retired, on the control plane, " + rejoinOverwriting(agentOf(config)) + "; if not, " + fix
		}
		f.fail(fix, "%s", rejection.Cause)
	}
	f.ok("the control plane takes the certificate's holder for the agent of %s", agentOf(config))
	return nil
}
