package rbac

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
)

// Mode is how much the generator may do. Any bootstrap token can obtain the
// generator's certificate, so this is what a leaked token is worth.
type Mode string

const (
	// Wildcard is Karmada's own choice: the generator may do anything.
	Wildcard Mode = "wildcard"
	// Confined lets it create agents' standard objects and nothing else. It needs
	// ValidatingAdmissionPolicy, in Kubernetes 1.30 and later.
	Confined Mode = "confined"
	// None gives it no rights. `karmadactl register` then fails; members use join.
	None Mode = "none"
	// Unused is for a Karmada whose `karmadactl register` needs no generator. The
	// generator has no rights, as under None, but register commands are still given out.
	Unused Mode = "unused"
)

// ErrModeUnknown means that the control plane's mode cannot be told, and a run must name one.
var ErrModeUnknown = choices.ErrModeUnknown

// width orders the modes by what they allow. It is -1 for no mode.
func (m Mode) width() int { return slices.Index(choices.Modes, string(m)) }

// empty reports whether the generator has no rights in this mode.
func (m Mode) empty() bool { return m == None || m == Unused }

func (m Mode) check() error {
	if m.width() < 0 {
		return fmt.Errorf("generator mode %q: want wildcard, confined or none; or unused, for a Karmada that has dropped the generator", m)
	}
	return nil
}

// RecordedGenerator returns the mode that the control plane has recorded, with
// its cluster namespace and agent rules. With no record that is [Wildcard].
func RecordedGenerator(ctx context.Context, client kubernetes.Interface) (GeneratorOptions, error) {
	record, err := choices.Read(ctx, client)
	if err != nil {
		return GeneratorOptions{}, err
	}
	if !record.Exists() {
		return GeneratorOptions{Mode: Wildcard}, nil
	}
	return generatorFrom(record.Of(choices.Generator))
}

func generatorFrom(values choices.Values) (GeneratorOptions, error) {
	mode, namespace, err := choices.GeneratorOf(values)
	if err != nil {
		return GeneratorOptions{}, err
	}
	added, err := recordedRules(values)
	return GeneratorOptions{Mode: Mode(mode), ClusterNamespace: namespace, AgentRules: added}, err
}

// values returns the choices that o names.
func (o GeneratorOptions) values() choices.Values {
	named := choices.Values{}
	if o.Mode != "" {
		named[choices.Mode] = string(o.Mode)
	}
	if o.ClusterNamespace != "" {
		named[choices.ClusterNamespace] = o.ClusterNamespace
	}
	if o.AgentRules != nil {
		named[choices.AgentRules] = o.AgentRules.String()
	}
	return named
}
