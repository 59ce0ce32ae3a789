package rbac

import (
	"errors"
	"fmt"
	"strings"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
)

// ValidateClusterName refuses a name that Karmada would, and the names that
// would give an agent someone else's identity or Secret.
func ValidateClusterName(name string) error {
	if err := checkClusterSyntax(name); err != nil {
		return err
	}
	if name == karmada.GeneratorName {
		return fmt.Errorf("cluster name %q: reserved, since its agent would be the generator", name)
	}
	if owner, found := strings.CutSuffix(name, karmada.ImpersonatorSuffix); found {
		return fmt.Errorf("cluster name %q: reserved, since its agent could read the Secret of %s", name, owner)
	}
	return nil
}

// checkClusterSyntax is Karmada's own rule, which lets the reserved names register.
func checkClusterSyntax(name string) error {
	switch {
	case name == "":
		return errors.New("cluster name: missing")
	case redact.Tokens(name) != name:
		return errors.New("cluster name: this looks like a token, not a name")
	case len(name) > karmada.MaxClusterName:
		return fmt.Errorf("cluster name %.60q: longer than %d characters", name, karmada.MaxClusterName)
	}
	return dnslabel.Check("cluster name", name)
}
