package doctor

import (
	"context"
	"fmt"
	"slices"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/route"
)

// TryCommand tries a command from here, as far as that can be done without using
// it up: the route, discovery and the token. It returns a warning, with its fix,
// for each reason why the command would fail on a member. It takes at most five
// seconds. Call it once the token is live.
//
// An in-cluster or example address gets its warning without being looked up.
func TryCommand(ctx context.Context, command bootstrap.Command) []string {
	opts := Options{Endpoint: command.Info.Server, Token: command.Token}
	if command.NoDiscovery {
		opts.CA = command.Info.CA
	} else {
		// A CA that has no pins has no command either.
		opts.Pins, _ = command.Info.Pins()
	}
	c, err := newChecker(opts)
	if err != nil {
		return []string{fmt.Sprintf("the command could not be tried: %v", err)}
	}
	var found findings
	if t := (trial{Route: route.Route{Endpoint: c.Endpoint}}); t.Scope() == route.InCluster || t.Scope() == route.Reserved {
		found.addScope(t)
	} else {
		// Whoever printed the command has decided what kind of server will do.
		c.anyCluster = true
		found = runChecks(ctx, c.Timeout, slices.DeleteFunc(c.checks(), func(one check) bool { return one.name == "server" })).Findings
	}
	var warnings []string
	for _, f := range found {
		if f.Status == Fail || f.Status == Warn {
			warnings = append(warnings, f.Cause+"; fix: "+f.Fix)
		}
	}
	if i := slices.IndexFunc(found, func(f Finding) bool { return f.unanswered }); i >= 0 && (Report{found}).Healthy() {
		warnings = append(warnings, "the command was not tried to the end: "+found[i].Check+": "+found[i].Cause)
	}
	return warnings
}
