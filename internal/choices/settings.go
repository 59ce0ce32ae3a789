package choices

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// The values of [Mode] and of [TokenApprover].
const (
	None     = "none"
	Confined = "confined"
	Wildcard = "wildcard"

	ByDefault    = "default"
	ByKarmada    = "karmada"
	ByController = "controller"
)

// These annotations of cluster-info hold an endpoint and a CA that format 2 kept out of the record.
// They are newer than the record's values, since a run that records either takes its annotation away.
const (
	EndpointAnnotation = "karmada-bootstrap/endpoint"
	CAAnnotation       = "karmada-bootstrap/ca"
)

var (
	// Modes are ordered from the narrowest to the widest.
	Modes = []string{None, Confined, Wildcard}
	// Approvers are the values of [TokenApprover].
	Approvers = []string{ByDefault, ByKarmada, ByController}

	// ErrModeUnknown means that the mode cannot be told, and a run must name one.
	ErrModeUnknown = errors.New("name a mode")
	// ErrDamagedRules ends the error of [DamagedRules].
	ErrDamagedRules = errors.New("name the agent rules again, or reset them")
	// ErrInvitationsOnly means that the mode is none.
	ErrInvitationsOnly = errors.New("the generator's mode is none, so plain tokens and `karmadactl register` cannot work; members need an invitation")
)

// Settings are the recorded choices, with the default for any that is not recorded.
type Settings struct {
	Mode, TokenApprover, ClusterNamespace string
	// AgentRules, Endpoint and CA are for the packages rbac and clusterinfo to parse.
	AgentRules, Endpoint, CA string

	NoAnonymousRead, RestrictAgents, Removing bool
}

// KarmadaApproves reports whether Karmada approves plain tokens. Such a token can claim any member's name.
func (s Settings) KarmadaApproves() bool { return s.Mode != None && s.TokenApprover != ByController }

// Settings returns all the choices, and an error if any of the given subjects is damaged. The
// other subjects are not checked, so that a damaged choice holds up no task but its own.
func (r Record) Settings(checked ...Subject) (Settings, error) {
	var problems []error
	for _, s := range checked {
		values := r.Of(s)
		for _, key := range slices.Sorted(maps.Keys(values)) {
			problems = append(problems, check(key, values[key]))
		}
	}
	generator := r.Of(Generator)
	// A flag that does not parse reads as false, and check reports it.
	noAnonymousRead, _ := strconv.ParseBool(r.data[NoAnonymousRead])
	restrictAgents, _ := strconv.ParseBool(r.Of(Agents)[RestrictAgents])
	return Settings{
		Mode: generator[Mode], TokenApprover: generator[TokenApprover], ClusterNamespace: generator[ClusterNamespace],
		AgentRules: r.data[AgentRules], Endpoint: r.data[Endpoint], CA: r.data[CA],
		NoAnonymousRead: noAnonymousRead, RestrictAgents: restrictAgents, Removing: r.data[Removing] != "",
	}, errors.Join(problems...)
}

// Get returns the [Record.Settings] of the [Current] record.
func Get(ctx context.Context, step *workflow.Step, checked ...Subject) (Settings, error) {
	record, err := Current(ctx, step)
	if err != nil {
		return Settings{}, err
	}
	return record.Settings(checked...)
}

func check(key, value string) error {
	switch key {
	case Mode:
		if !slices.Contains(Modes, value) {
			return damaged("its mode is %q; %w to replace it", value, ErrModeUnknown)
		}
	case TokenApprover:
		if !slices.Contains(Approvers, value) {
			return damaged("its token approver is %q; name one to replace it", value)
		}
	case ClusterNamespace:
		if err := dnslabel.Check("cluster namespace", value); err != nil {
			return damaged("%w; name one to replace it", err)
		}
	case NoAnonymousRead, RestrictAgents:
		if _, err := strconv.ParseBool(value); err != nil {
			return damaged("%s is %q; choose it again", key, value)
		}
	}
	return nil
}

// DamagedRules explains the failure to parse the recorded [AgentRules].
func DamagedRules(err error) error { return damaged("%w; %w", err, ErrDamagedRules) }

func damaged(format string, args ...any) error {
	return fmt.Errorf("%s is damaged or from another release: %w", Ref, fmt.Errorf(format, args...))
}
