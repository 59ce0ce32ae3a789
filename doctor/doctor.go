// Package doctor says why a registration would fail.
//
// [Run] makes every check at once, each with its own time limit, so one that
// hangs or is refused hides no other. It changes nothing unless [Options.Probe]
// is set. Given an admin's config it checks the whole control plane; given only
// an endpoint and a token, it checks what a member can see.
package doctor

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const defaultTimeout = 5 * time.Second

// Options say what to examine. Admin, or Endpoint and Token, is required.
type Options struct {
	// Admin reaches the control plane. It is copied, and its rate limit lifted.
	Admin *rest.Config
	// Endpoint is the address that the member uses. It defaults to the published one.
	Endpoint string
	// Token, Pins and CA are the member's, and are checked if given. Without
	// Admin, the token is sent only to a server that a pin, the CA or the token's
	// own signature vouches for.
	Token tokens.Token
	Pins  []string
	CA    []byte
	// ClusterName has the name and its agent's rights checked. It needs Admin.
	ClusterName string
	// Probe makes a short-lived token and CSR, follows them through, and deletes
	// them, also when the context is cancelled. It needs Admin.
	Probe bool
	// Timeout is the limit of each check, and of each step of the probe. It defaults to 5 seconds.
	Timeout time.Duration
	// Proxy picks the proxy for Endpoint. It defaults to $HTTPS_PROXY and $NO_PROXY.
	Proxy func(*http.Request) (*url.URL, error)
}

// check looks at one subject. If it returns an error, it could not finish.
type check struct {
	name string
	run  func(context.Context, *findings) error
}

// Run makes one pass. Its error is for bad options, matching workflow.ErrInvalid,
// or a context that ended; what is wrong with the control plane is in the report.
func Run(ctx context.Context, opts Options) (Report, error) {
	e, err := newExam(opts)
	if err != nil {
		return Report{}, fmt.Errorf("%w: %w", workflow.ErrInvalid, err)
	}
	report := runChecks(ctx, e.Timeout, e.checks())
	if opts.Probe && ctx.Err() == nil {
		// After the others, which would otherwise report on the probe's own token and CSR.
		probe := e.probe
		if slices.ContainsFunc(report.Findings, func(f Finding) bool { return f.Check == "server" && f.Status != OK }) {
			probe = func(context.Context, *findings) error {
				return skipped("nothing is written to a server that may not be Karmada")
			}
		}
		report.Findings = append(report.Findings, runChecks(ctx, probeSteps*e.Timeout, []check{{"probe", probe}}).Findings...)
	}
	return report, ctx.Err()
}

// Wait repeats [Run] until a pass has no failure and no check that was refused or
// timed out. When the time is up it returns the last whole pass, and an error.
func Wait(ctx context.Context, opts Options, timeout time.Duration) (Report, error) {
	for deadline := time.Now().Add(timeout); ; {
		report, err := Run(ctx, opts)
		if err != nil || report.Healthy() && !slices.ContainsFunc(report.Findings, func(f Finding) bool { return f.unanswered }) {
			return report, err
		}
		if time.Now().After(deadline) {
			return report, fmt.Errorf("not healthy after %s", timeout)
		}
		select {
		case <-time.After(min(time.Second, time.Until(deadline))):
		case <-ctx.Done():
			return report, ctx.Err()
		}
	}
}

func (e *exam) checks() []check {
	if e.admin == nil {
		return []check{
			{"endpoint", e.checkEndpoint}, {"clock", e.checkClock}, {"anonymous", e.checkAnonymous}, {"cluster-info", e.checkClusterInfo},
			{"signature", e.checkMembersSignature}, {"token", e.checkMembersToken}, {"server", e.checkServer},
		}
	}
	checks := []check{
		{"server", e.checkServer}, {"cluster-api", e.checkClusterAPI}, {"objects", e.checkObjects}, {"permissions", e.checkPermissions},
		{"leftovers", e.checkLeftovers}, {"generator", e.checkGenerator}, {"agents", e.checkAgents}, {"cluster-info", e.checkClusterInfo},
		{"endpoint", e.checkEndpoint}, {"clock", e.checkClock}, {"anonymous", e.checkAnonymous},
		{"token", e.checkTokens}, {"token-auth", e.checkTokenAuth}, {"signature", e.checkSignatures}, {"csr", e.checkCSRs},
		{"invitations", e.checkInvitations},
	}
	if e.ClusterName != "" {
		checks = append(checks, check{"cluster-name", e.checkClusterName})
	}
	return checks
}

func runChecks(ctx context.Context, timeout time.Duration, checks []check) Report {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	found := make([]findings, len(checks))
	var running sync.WaitGroup
	for i, c := range checks {
		running.Go(func() {
			if err := c.run(ctx, &found[i]); err != nil {
				found[i].couldNotCheck(err)
			}
			for j := range found[i] {
				found[i][j].Check = c.name
			}
		})
	}
	running.Wait()
	return Report{Findings: slices.Concat(found...)}
}
