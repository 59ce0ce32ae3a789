package invite

import (
	"cmp"
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/bulk"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/roles"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
)

// maxAgentGets is the most agents that are read one by one.
const maxAgentGets = 10

// existingAgents returns, for each name whose agent has rights, the options that those were made with.
// A few names cost a few gets, however large the fleet is, and many cost two lists.
func (c *creation) existingAgents(ctx context.Context, client kubernetes.Interface, recorded string) (map[string]rbac.AgentOptions, error) {
	existing := map[string]rbac.AgentOptions{}
	addRole := func(role *rbacv1.ClusterRole) {
		if name, row := roles.SplitName(role.Name); row == roles.ClusterWideRole {
			existing[name] = rbac.AgentOptions{UpdateCluster: rules.Lists(role.Rules, rules.One("update", karmada.ClusterGroup, "clusters", name))}
		}
	}
	place := func(name, namespace string) {
		existing[name] = rbac.AgentOptions{ClusterNamespace: namespace, UpdateCluster: existing[name].UpdateCluster}
	}

	unplaced := c.names
	if len(c.names) > maxAgentGets {
		if err := api.List(ctx, client, "", metav1.ListOptions{Limit: agentuser.LargePage}, addRole); err != nil {
			return nil, err
		}
	} else {
		unplaced = nil
		for _, name := range c.names {
			role, err := api.Find[*rbacv1.ClusterRole](ctx, client, "", karmada.AgentRole(name))
			if err != nil {
				return nil, err
			}
			if role == nil {
				continue
			}
			addRole(role)
			if namespace := c.guessNamespace(ctx, client, name, recorded); namespace != "" {
				place(name, namespace)
			} else {
				unplaced = append(unplaced, name)
			}
		}
	}
	if len(unplaced) == 0 {
		return existing, nil
	}
	found, err := roles.SecretBindings(ctx, client, unplaced...)
	for name, bindings := range found {
		if _, inDefault := bindings[rbac.DefaultClusterNamespace]; inDefault {
			place(name, rbac.DefaultClusterNamespace)
		} else {
			place(name, cmp.Or(slices.Sorted(maps.Keys(bindings))...))
		}
	}
	return existing, err
}

// guessNamespace looks for the binding of an agent's Secret role in the likely namespaces. It returns "" if it is in none.
func (c *creation) guessNamespace(ctx context.Context, client kubernetes.Interface, name, recorded string) string {
	reported := ptr.Deref(c.registered[name].Spec.SecretRef, corev1.SecretReference{})
	for _, namespace := range bulk.Distinct([]string{rbac.DefaultClusterNamespace, recorded, reported.Namespace}) {
		if namespace == "" {
			continue
		}
		// A guess that cannot be read only costs a list.
		if _, err := api.Get[*rbacv1.RoleBinding](ctx, client, namespace, karmada.AgentRole(name)+karmada.SecretRoleSuffix); err == nil {
			return namespace
		}
	}
	return ""
}
