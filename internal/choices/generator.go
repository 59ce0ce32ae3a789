package choices

import (
	"errors"
	"fmt"
	"slices"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
)

// Modes are the values of [Mode], from the narrowest to the widest.
var Modes = []string{"none", "unused", "confined", "wildcard"}

// ErrModeUnknown means that the mode cannot be told, and a run must name one.
var ErrModeUnknown = errors.New("name a mode")

// GeneratorOf checks and returns the values of [Generator].
func GeneratorOf(values Values) (mode, namespace string, err error) {
	mode, namespace = values[Mode], values[ClusterNamespace]
	if err = dnslabel.Check("cluster namespace", namespace); !slices.Contains(Modes, mode) {
		err = fmt.Errorf("its mode is %q", mode)
	}
	if err != nil {
		return "", "", fmt.Errorf("%s is damaged or from a later release: %w; %w to replace it", Ref, err, ErrModeUnknown)
	}
	return mode, namespace, nil
}

// ErrDamagedRules ends the error of [DamagedRules].
var ErrDamagedRules = errors.New("name the agent rules again, or reset them")

// DamagedRules explains the failure to parse the recorded [AgentRules].
func DamagedRules(err error) error {
	return fmt.Errorf("%s is damaged or from a later release: %w; %w", Ref, err, ErrDamagedRules)
}
