package agentuser

import (
	"context"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Subjects returns the subjects of a binding for the user, and none for "".
func Subjects(user string) []rbacv1.Subject {
	if user == "" {
		return nil
	}
	return []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: user}}
}

// SubjectsOf returns the field that both kinds of binding have, or nil for any other kind.
func SubjectsOf(obj runtime.Object) *[]rbacv1.Subject {
	switch binding := obj.(type) {
	case *rbacv1.RoleBinding:
		return &binding.Subjects
	case *rbacv1.ClusterRoleBinding:
		return &binding.Subjects
	}
	return nil
}

// Holder returns the first of the subjects that is an agent of the cluster and has not been removed, or "".
func (r Removed) Holder(cluster string, subjects []rbacv1.Subject) string {
	for _, s := range subjects {
		if of, _ := Cluster(s.Name); s.Kind == rbacv1.UserKind && of == cluster && !r.Has(s.Name) {
			return s.Name
		}
	}
	return ""
}

// Deciding returns the bindings that say which user has a cluster's rights. The first
// that names one decides: it goes with the Cluster, so it is never from an earlier member.
func Deciding(cluster string) [2]types.NamespacedName {
	role := karmada.AgentRole(cluster)
	return [2]types.NamespacedName{{Namespace: karmada.ExecutionPrefix + cluster, Name: role + karmada.WorkRoleSuffix}, {Name: role}}
}

// LargePage is the page size for a list of which only names and a few fields are kept.
const LargePage = 10000

// Holders returns the user who has each cluster's rights, and "" if nobody has.
func (r Removed) Holders(ctx context.Context, client kubernetes.Interface, clusters ...string) (map[string]string, error) {
	holders := map[string]string{}
	for i, read := range []readFunc{readBindings[*rbacv1.RoleBinding], readBindings[*rbacv1.ClusterRoleBinding]} {
		pending := map[types.NamespacedName]string{}
		for _, cluster := range clusters {
			if holders[cluster] == "" {
				pending[Deciding(cluster)[i]] = cluster
			}
		}
		err := read(ctx, client, pending, func(binding workflow.Object) {
			if cluster, wanted := pending[types.NamespacedName{Namespace: binding.GetNamespace(), Name: binding.GetName()}]; wanted {
				holders[cluster] = r.Holder(cluster, *SubjectsOf(binding))
			}
		})
		if err != nil {
			return nil, err
		}
	}
	return holders, nil
}

type readFunc = func(context.Context, kubernetes.Interface, map[types.NamespacedName]string, func(workflow.Object)) error

// readBindings visits those of the wanted bindings that exist, and maybe others.
func readBindings[T workflow.Object](ctx context.Context, client kubernetes.Interface, wanted map[types.NamespacedName]string, visit func(workflow.Object)) error {
	// The engine lists from the same number, so the same permissions do.
	const listFrom = 3
	if len(wanted) >= listFrom {
		return api.List(ctx, client, "", metav1.ListOptions{Limit: LargePage}, func(binding T) { visit(binding) })
	}
	for at := range wanted {
		binding, err := api.Get[T](ctx, client, at.Namespace, at.Name)
		if err == nil {
			visit(binding)
		} else if !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}
