package rbac

import (
	"context"
	"strings"

	"golang.org/x/sync/errgroup"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// inventory is a set of RBAC objects, reduced to who may do what.
type inventory struct {
	roles    map[workflow.Ref][]rbacv1.PolicyRule
	bindings map[workflow.Ref]bound
}

type bound struct {
	role     workflow.Ref
	subjects []rbacv1.Subject
}

func newInventory(objs ...workflow.Object) inventory {
	inv := inventory{roles: map[workflow.Ref][]rbacv1.PolicyRule{}, bindings: map[workflow.Ref]bound{}}
	for _, obj := range objs {
		inv.add(obj)
	}
	return inv
}

func (inv inventory) add(obj runtime.Object) {
	switch o := obj.(type) {
	case *rbacv1.ClusterRole:
		inv.roles[rbacRef("ClusterRole", "", o.Name)] = o.Rules
	case *rbacv1.Role:
		inv.roles[rbacRef("Role", o.Namespace, o.Name)] = o.Rules
	case *rbacv1.ClusterRoleBinding:
		inv.bindings[rbacRef("ClusterRoleBinding", "", o.Name)] = bound{rbacRef(o.RoleRef.Kind, "", o.RoleRef.Name), o.Subjects}
	case *rbacv1.RoleBinding:
		inv.bindings[rbacRef("RoleBinding", o.Namespace, o.Name)] = bound{rbacRef(o.RoleRef.Kind, o.Namespace, o.RoleRef.Name), o.Subjects}
	}
}

func rbacRef(kind, namespace, name string) workflow.Ref {
	if strings.HasPrefix(kind, "Cluster") {
		namespace = ""
	}
	return workflow.Ref{Group: rbacv1.GroupName, Resource: strings.ToLower(kind) + "s", Kind: kind, Namespace: namespace, Name: name}
}

// readInventory lists all RBAC on the server.
func readInventory(ctx context.Context, client kubernetes.Interface) (inventory, error) {
	inv, api := newInventory(), client.RbacV1()
	// Each goroutine writes to one of the two maps.
	var g errgroup.Group
	g.Go(func() error {
		if err := collect(ctx, inv, "ClusterRole", api.ClusterRoles().List); err != nil {
			return err
		}
		return collect(ctx, inv, "Role", api.Roles(metav1.NamespaceAll).List)
	})
	g.Go(func() error {
		if err := collect(ctx, inv, "ClusterRoleBinding", api.ClusterRoleBindings().List); err != nil {
			return err
		}
		return collect(ctx, inv, "RoleBinding", api.RoleBindings(metav1.NamespaceAll).List)
	})
	return inv, g.Wait()
}

func collect[L request.List](ctx context.Context, inv inventory, kind string, list func(context.Context, metav1.ListOptions) (L, error)) error {
	return workflow.Do(ctx, "list", rbacRef(kind, "", ""), func() error { return request.EachItem(ctx, list, inv.add) })
}
