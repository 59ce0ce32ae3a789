package choices

import (
	"errors"
	"fmt"
	"slices"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
)

var (
	// Modes are the values of [Mode], from the narrowest to the widest.
	Modes = []string{"none", "confined", "wildcard"}
	// Approvers are the values of [TokenApprover].
	Approvers = []string{"default", "karmada", "controller"}

	// ErrModeUnknown means that the mode cannot be told, and a run must name one.
	ErrModeUnknown = errors.New("name a mode")
	// ErrDamagedRules ends the error of [DamagedRules].
	ErrDamagedRules = errors.New("name the agent rules again, or reset them")
	// ErrInvitationsOnly means that the mode is none.
	ErrInvitationsOnly = errors.New("the generator's mode is none, so plain tokens and `karmadactl register` cannot work; members need an invitation")
)

// CheckGenerator checks the values of [Generator], but for the agent rules.
func CheckGenerator(values Values) error {
	err := dnslabel.Check("cluster namespace", values[ClusterNamespace])
	switch {
	case !slices.Contains(Modes, values[Mode]):
		return damaged(fmt.Errorf("its mode is %q; %w to replace it", values[Mode], ErrModeUnknown))
	case !slices.Contains(Approvers, values[TokenApprover]):
		return damaged(fmt.Errorf("its token approver is %q; name one to replace it", values[TokenApprover]))
	case err != nil:
		return damaged(fmt.Errorf("%w; name one to replace it", err))
	}
	return nil
}

// DamagedRules explains the failure to parse the recorded [AgentRules].
func DamagedRules(err error) error { return damaged(fmt.Errorf("%w; %w", err, ErrDamagedRules)) }

func damaged(err error) error {
	return fmt.Errorf("%s is damaged or from another release: %w", Ref, err)
}
