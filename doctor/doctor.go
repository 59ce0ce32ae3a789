// Package doctor says why a member cannot join, or is down.
//
// [Run] makes every check at once, within one time limit, so one that hangs or
// is refused hides no other. It changes nothing unless [Options.Probe] is set.
// What it looks at follows from the credentials that it is given:
//
//   - an admin's: the whole control plane, and its members;
//   - an endpoint and a token: what a member that is about to join can see;
//   - a member cluster's: the agent that is deployed there.
//
// Whatever concerns members is tried by their route, with the published endpoint
// and CA. The admin's own route may be a gateway that they do not have.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// check looks at one subject. If it returns an error, it could not finish.
type check struct {
	name string
	run  func(context.Context, *findings) error
}

// Run makes one pass. Its error is for bad options, matching workflow.ErrInvalid,
// or a context that ended; what is wrong with the control plane is in the report.
func Run(ctx context.Context, opts Options) (Report, error) {
	c, err := newChecker(opts)
	if err != nil {
		return Report{}, fmt.Errorf("%w: %w", workflow.ErrInvalid, err)
	}
	report := runChecks(ctx, c.Timeout, c.checks())
	if c.Probe && ctx.Err() == nil {
		// After the others, which would otherwise report on the probe's own token and CSR.
		report.Findings = append(report.Findings, runChecks(ctx, probeSteps*c.Timeout, c.probes(ctx, report)).Findings...)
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

func (c *checker) checks() []check {
	switch {
	case c.agent != nil:
		return c.agentChecks()
	case c.admin == nil:
		return []check{
			{"endpoint", c.checkEndpoint}, {"clock", c.checkClock}, {"anonymous", c.checkAnonymous}, {"cluster-info", c.checkClusterInfo},
			{"signature", c.checkMembersSignature}, {"token", c.checkMembersToken}, {"server", c.checkMembersServer}, {"cluster-api", c.checkClusterAPI},
		}
	}
	checks := []check{
		{"server", c.checkServer}, {"cluster-api", c.checkClusterAPI}, {"controllers", c.checkControllers}, {"objects", c.checkObjects},
		{"permissions", c.checkPermissions}, {"leftovers", c.checkLeftovers}, {"generator", c.checkGenerator}, {"agents", c.checkAgents},
		{"cluster-info", c.checkClusterInfo}, {"endpoint", c.checkEndpoint}, {"clock", c.checkClock}, {"anonymous", c.checkAnonymous},
		{"token", c.checkTokens}, {"token-auth", c.checkTokenAuth}, {"signature", c.checkSignatures}, {"csr", c.checkCSRs},
		{"invitations", c.checkInvitations},
	}
	if c.ClusterName != "" {
		checks = append(checks, check{"cluster-name", c.checkClusterName})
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
	all := slices.Concat(found...)
	if i := slices.IndexFunc(all, func(f Finding) bool { return f.alone }); i >= 0 {
		all = all[i : i+1]
	}
	return Report{Findings: all}
}
