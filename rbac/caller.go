package rbac

import (
	"errors"
	"maps"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Grant returns a task that, once run, gives the subject exactly these
// permissions: through a ClusterRole, a Role for each namespace, and their
// bindings, all with this name. With [workflow.Permissions] and
// [workflow.Render] it prints the RBAC that an installer needs.
func Grant(name string, to rbacv1.Subject, permissions []workflow.Permission) workflow.Task {
	if to.Name == "" || to.Kind == "" {
		return workflow.Invalid(GrantTask, errors.New("subject: it needs a kind and a name"))
	}
	byNamespace := map[string][]rules.Atom{}
	for _, p := range permissions {
		atom := rules.Atom{Verb: p.Verb, Group: p.Group, Resource: p.Resource, Named: p.Name != "", Name: p.Name}
		byNamespace[p.Namespace] = append(byNamespace[p.Namespace], atom)
	}
	var objs []workflow.Object
	for _, namespace := range slices.Sorted(maps.Keys(byNamespace)) {
		objs = append(objs, grant(namespace, name, to, rules.Fold(byNamespace[namespace])...)...)
	}
	return workflow.Objects(GrantTask, objs...)
}
