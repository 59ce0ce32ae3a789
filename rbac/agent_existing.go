package rbac

import (
	"context"
	"errors"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// maxAgentGets is the most agents that are read one by one.
const maxAgentGets = 10

// ExistingAgentOptions returns, for each of the clusters whose agent has rights,
// the options that those rights were made with. A few names cost a few gets,
// however large the fleet is, and many cost two lists.
func ExistingAgentOptions(ctx context.Context, client kubernetes.Interface, names ...string) (map[string]AgentOptions, error) {
	inv := newInventory()
	if len(names) > maxAgentGets {
		err := errors.Join(
			collect(ctx, inv, "ClusterRole", request.InLargePages(request.Once(client).RbacV1().ClusterRoles().List)),
			collect(ctx, inv, "RoleBinding", request.InLargePages(request.Once(client).RbacV1().RoleBindings(metav1.NamespaceAll).List)))
		if err != nil {
			return nil, err
		}
	} else {
		for _, name := range names {
			if err := inv.getAgent(ctx, client, name); err != nil {
				return nil, err
			}
		}
	}
	agents, existing := inv.agents(), map[string]AgentOptions{}
	for _, name := range names {
		if namespaces, found := agents[name]; found {
			status := inv.compare(agent{cluster: name}, namespaces, nil)
			existing[name] = AgentOptions{ClusterNamespace: status.ClusterNamespace, UpdateCluster: status.UpdateCluster}
		}
	}
	return existing, nil
}

// getAgent adds an agent's ClusterRole and, if it has one, the binding of its Secret role.
func (inv inventory) getAgent(ctx context.Context, client kubernetes.Interface, name string) error {
	api, roles := request.Once(client).RbacV1(), AgentOptions{}.roles(name)
	if found, err := getInto(ctx, inv, rbacRef("ClusterRole", "", roles[clusterWideRole].name), api.ClusterRoles().Get); !found {
		return err
	}
	binding := roles[secretRole].name
	for _, likely := range []func() (string, error){
		func() (string, error) { return DefaultClusterNamespace, nil },
		func() (string, error) {
			recorded, err := RecordedGenerator(ctx, client)
			return recorded.ClusterNamespace, err
		},
		func() (string, error) {
			cluster, err := clusters.Get(ctx, client, name)
			if cluster == nil || cluster.Spec.SecretRef == nil {
				return "", err
			}
			return cluster.Spec.SecretRef.Namespace, nil
		},
	} {
		// A guess that cannot be made or read only costs the list below.
		if namespace, err := likely(); err == nil && namespace != "" {
			if found, _ := getInto(ctx, inv, rbacRef("RoleBinding", namespace, binding), api.RoleBindings(namespace).Get); found {
				return nil
			}
		}
	}
	return collect(ctx, inv, "RoleBinding", roleBindingsNamed(client, binding))
}

func getInto[T runtime.Object](ctx context.Context, inv inventory, ref workflow.Ref, get func(context.Context, string, metav1.GetOptions) (T, error)) (found bool, err error) {
	err = workflow.Do(ctx, "get", ref, func() error {
		obj, err := get(ctx, ref.Name, metav1.GetOptions{})
		if found = err == nil; found {
			inv.add(obj)
		}
		return err
	})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return found, err
}

// roleBindingsNamed lists the RoleBindings of one name in every namespace.
func roleBindingsNamed(client kubernetes.Interface, name string) func(context.Context, metav1.ListOptions) (*rbacv1.RoleBindingList, error) {
	return func(ctx context.Context, opts metav1.ListOptions) (*rbacv1.RoleBindingList, error) {
		opts.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()
		return request.Once(client).RbacV1().RoleBindings(metav1.NamespaceAll).List(ctx, opts)
	}
}
