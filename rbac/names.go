package rbac

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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

// ErrUnsafeNamespace means that an agent's right to create Secrets would be dangerous in a namespace.
var ErrUnsafeNamespace = errors.New("agents must not create Secrets there")

// ValidateClusterNamespace refuses a name that is no DNS label, and with
// [ErrUnsafeNamespace] one that Kubernetes or Karmada uses for something else.
func ValidateClusterNamespace(namespace string) error {
	return cmp.Or(checkNamespace(namespace), checkSafeNamespace(namespace))
}

func checkNamespace(namespace string) error { return dnslabel.Check("cluster namespace", namespace) }

func checkSafeNamespace(namespace string) error {
	var danger string
	switch {
	case namespace == metav1.NamespaceSystem:
		danger = "a Secret can be a bootstrap token"
	case strings.HasPrefix(namespace, "kube-"), namespace == metav1.NamespaceDefault, namespace == karmada.SystemNamespace:
		danger = "a Secret can be the token of someone else's service account"
	case strings.HasPrefix(namespace, karmada.ExecutionPrefix):
		danger = "it belongs to one member, and is deleted with it"
	default:
		return nil
	}
	return fmt.Errorf("cluster namespace %q: %w, since %s; choose a namespace of its own", namespace, ErrUnsafeNamespace, danger)
}
