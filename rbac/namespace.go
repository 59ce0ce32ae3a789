package rbac

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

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

// sharedNamespaces are those that all agents with these options write to.
func (o AgentOptions) sharedNamespaces() []workflow.Object {
	// Heartbeats go to the default one, whatever the cluster namespace is.
	shared := []workflow.Object{systemNamespace(DefaultClusterNamespace)}
	if o.namespace() != DefaultClusterNamespace {
		custom := systemNamespace(o.namespace())
		// Karmada knows its own namespaces by name, and copies any other to every member.
		custom.Labels[karmada.SkipPropagationLabel] = "true"
		shared = append(shared, custom)
	}
	return shared
}

func systemNamespace(name string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{karmada.SystemLabel: "true"}}}
}
