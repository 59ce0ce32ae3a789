package rbac

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
)

// Mode is how much the generator may do. Any plain token can obtain the
// generator's certificate, so this is what a leaked token is worth.
type Mode string

const (
	// Confined is the default. It lets the generator create agents' standard objects and
	// nothing else. It needs ValidatingAdmissionPolicy, in Kubernetes 1.30 and later.
	Confined Mode = "confined"
	// None admits members by invitation only. The generator has no rights, nobody
	// approves a plain token, and no task makes one.
	None Mode = "none"
	// Wildcard is Karmada's own choice: the generator may do anything, so any plain token can become an admin.
	Wildcard Mode = "wildcard"
)

// TokenApprover is who approves the CSRs of plain tokens. Under [None], nobody does.
type TokenApprover string

const (
	// DefaultApprover is Karmada, until this library's controller runs and records [ControllerApprover].
	DefaultApprover TokenApprover = "default"
	// KarmadaApprover approves any name, even that of another member.
	KarmadaApprover TokenApprover = "karmada"
	// ControllerApprover is invite.Approver, which denies a name that is taken. While none runs, registration waits.
	ControllerApprover TokenApprover = "controller"
)

// ErrModeUnknown means that the control plane's mode cannot be told, and a run must name one.
var ErrModeUnknown = choices.ErrModeUnknown

// width orders the modes by what they allow. It is -1 for no mode.
func (m Mode) width() int { return slices.Index(choices.Modes, string(m)) }

// check takes an unsafe namespace, since one may be recorded.
func (o GeneratorOptions) check() error {
	problems := []error{checkNamespace(o.agent().namespace()), o.AgentRules.check()}
	if o.Mode != "" && o.Mode.width() < 0 {
		problems = append(problems, fmt.Errorf("generator mode %q: want confined, none or wildcard", o.Mode))
	}
	if o.TokenApprover != "" && !slices.Contains(choices.Approvers, string(o.TokenApprover)) {
		problems = append(problems, fmt.Errorf("token approver %q: want karmada or controller", o.TokenApprover))
	}
	return errors.Join(problems...)
}

// KarmadaApproves reports whether Karmada approves plain tokens under o. Such a token can claim any member's name.
func (o GeneratorOptions) KarmadaApproves() bool {
	return o.Mode != None && o.TokenApprover != ControllerApprover
}

// RecordedGenerator returns what the control plane has recorded, with the default for anything else.
func RecordedGenerator(ctx context.Context, client kubernetes.Interface) (GeneratorOptions, error) {
	record, err := choices.Read(ctx, client)
	if err != nil {
		return GeneratorOptions{}, err
	}
	return generatorFrom(record.Of(choices.Generator))
}

// generatorFrom returns the other options even if the agent rules are damaged.
func generatorFrom(values choices.Values) (GeneratorOptions, error) {
	if err := choices.CheckGenerator(values); err != nil {
		return GeneratorOptions{}, err
	}
	added, err := recordedRules(values)
	return GeneratorOptions{
		Mode: Mode(values[choices.Mode]), TokenApprover: TokenApprover(values[choices.TokenApprover]),
		ClusterNamespace: values[choices.ClusterNamespace], AgentRules: added,
	}, err
}

// values returns the choices that o names.
func (o GeneratorOptions) values() choices.Values {
	named := choices.Values{choices.Mode: string(o.Mode), choices.TokenApprover: string(o.TokenApprover), choices.ClusterNamespace: o.ClusterNamespace}
	maps.DeleteFunc(named, func(_, value string) bool { return value == "" })
	if o.AgentRules != nil {
		named[choices.AgentRules] = o.AgentRules.String()
	}
	return named
}
