package main

import (
	"errors"
	"fmt"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
)

// hint names the flag or command that cures an error. The library's errors name
// none, since its other callers have their own.
type hint struct {
	cause error
	text  string
}

// commonHints are for the errors that several commands can meet.
func commonHints() []hint {
	const invite = "use `karmada-bootstrap invite NAME`"
	return []hint{
		{bootstrap.ErrNotKarmada, "pass --any-cluster to go on all the same"},
		{bootstrap.ErrNotPublished, "run `karmada-bootstrap init` first"},
		{bootstrap.ErrNoGenerator, invite},
		{bootstrap.ErrNoDiscovery, invite},
		{bootstrap.ErrSuperseded, "`karmada-bootstrap choices` shows what holds now"},
		{clusterinfo.ErrNoEndpoint, "pass --endpoint"},
		{clusterinfo.ErrNoCA, "pass --ca-file"},
		{rbac.ErrModeUnknown, "run `karmada-bootstrap init --generator MODE`"},
		{rbac.ErrNoPolicies, "to do without them, pass --restrict-agents=false, and --generator none (invitations only) or --generator wildcard (any plain token can then become an admin)"},
		{rbac.ErrNotInForce, "`karmada-bootstrap doctor` says why, and `karmada-bootstrap init` makes the bootstrap RBAC"},
	}
}

// withHints adds to err the text of each hint whose cause it matches.
func withHints(err error, hints ...hint) error {
	for _, h := range hints {
		if errors.Is(err, h.cause) {
			err = fmt.Errorf("%w\nhint: %s", err, h.text)
		}
	}
	return err
}
