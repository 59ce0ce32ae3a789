package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/route"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
)

// credentials returns those that the agent is to have. It proves whatever it changes, and issues a certificate if one is due.
func (e *enrollment) credentials(ctx context.Context) (join.Credentials, error) {
	live, next := e.live.Credentials, e.wanted()
	sameAddress := next.Server == live.Server && next.ProxyURL == live.ProxyURL
	sameRoute := sameAddress && slices.Equal(agentcsr.Fingerprints(next.CA), agentcsr.Fingerprints(live.CA))
	if sameRoute {
		next.CA = live.CA
	}
	why := e.whyIssue()
	// An agent that runs shows that its credentials work. One with no Cluster may be about to start.
	runs := e.cluster.IsReady() && e.live.RolledOut()
	if sameRoute && why == "" && (runs || e.cluster == nil && (e.Wait == 0 || e.WaitOnlyToRevert)) {
		return next, nil
	}

	if scope := (route.Route{Endpoint: next.Server}).Scope(); !sameAddress && (scope == route.InCluster || scope == route.Loopback) {
		e.step.Warnf("%s is %s address, which an agent in another cluster cannot reach; publish another endpoint", next.Server, scope)
	}
	prove := func(creds join.Credentials) error {
		err := creds.Prove(ctx)
		if !sameAddress || !errors.Is(err, route.ErrUnreachable) && !errors.Is(err, route.ErrProxy) || ctx.Err() != nil {
			return err
		}
		// The member may have a way that this machine lacks. New CAs must then prove themselves at the published endpoint.
		e.step.Warnf("the agent's own route cannot be tried from here: %v", err)
		if sameRoute {
			return nil
		}
		creds.Server, creds.ServerName, creds.ProxyURL = e.published.Info.Server, "", ""
		return creds.Prove(ctx)
	}
	if why != "" {
		next.User, next.Certificate = e.user, nil
	}
	switch err := prove(next); {
	case errors.Is(err, route.ErrRejected):
		why, next.Certificate = "the control plane rejects the agent's", nil
	case err != nil:
		return next, fmt.Errorf("nothing was changed: %w", err)
	case why == "":
		return next, nil
	}

	e.result.Issued = why
	if e.step.DryRun {
		return next, nil
	}
	e.Progress("issuing a certificate, since " + why)
	next, err := next.Issue(ctx, e.step.Client, e.Validity)
	if err != nil {
		return next, err
	}
	if err := prove(next); err != nil {
		return next, fmt.Errorf("the new certificate was not stored: %w", err)
	}
	return next, nil
}

// wanted returns the agent's credentials with the endpoint and the CAs that it should have.
func (e *enrollment) wanted() join.Credentials {
	published, next := e.published.Info, e.live.Credentials
	switch now := (agentcsr.Agent{Endpoint: next.Server, OwnEndpoint: next.OwnEndpoint}); {
	case e.Endpoint != "":
		// Validate has seen that it parses.
		endpoint, _ := clusterinfo.ParseEndpoint(e.Endpoint)
		if !agentcsr.SameEndpoint(endpoint, next.Server) {
			next.Server, next.ServerName = endpoint, ""
		}
		next.OwnEndpoint = true
	case next.Server == "" || now.ShouldMove(published.Server):
		next.Server = published.Server
	}
	next.OwnEndpoint = next.OwnEndpoint && (next.ServerName != "" || !agentcsr.SameEndpoint(next.Server, published.Server))
	next.CA, next.ProxyURL = published.CA, cmp.Or(e.Agent.ProxyURL, next.ProxyURL)
	next.ClusterName, next.ClusterNamespace = e.Cluster, e.rights.ClusterNamespace
	return next
}

// renewBefore is also when doctor begins to warn.
const renewBefore = 30 * 24 * time.Hour

// whyIssue says why the agent needs a new certificate, or returns "" if it needs none.
func (e *enrollment) whyIssue() string {
	live := e.live.Credentials
	_, certificate := invitation.Describe(live.Certificate)
	life, left := certificate.NotAfter.Sub(certificate.NotBefore), time.Until(certificate.NotAfter)
	switch {
	case live.User != e.user:
		return "the member has none with this name's rights"
	case left <= 0:
		return "the agent's has expired"
	// An agent that can renew by itself does so with a fifth left.
	case left < max(life/5, min(renewBefore, life/2)):
		return "the agent's is near its end"
	case agentcsr.Agent{CAs: agentcsr.Fingerprints(live.CA)}.LacksCA(e.published.Info.CA):
		return "a new CA is published, and may be the one that signs"
	}
	return ""
}
