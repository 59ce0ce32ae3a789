package rbac

import (
	"context"
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// RemoveAgents returns the task "remove-agents", which deletes the six RBAC
// objects of each cluster's agent, whoever made them, and checks that they are
// gone. Certificates cannot be revoked, so this is how an agent loses its rights.
// The Cluster and the namespaces stay.
func RemoveAgents(opts AgentOptions, clusters ...string) workflow.Task {
	const name = "remove-agents"
	clusters, err := opts.check(clusters, checkClusterSyntax)
	if err != nil {
		return workflow.Invalid(name, err)
	}
	return workflow.Func(name, func(ctx context.Context, step *workflow.Step) error {
		elsewhere, err := strayRights(ctx, step, opts, clusters)
		if err != nil {
			return err
		}
		var objs []workflow.Object
		for _, cluster := range slices.Backward(clusters) {
			objs = append(append(objs, opts.rights(cluster)...), elsewhere[cluster]...)
		}
		rights := []workflow.Task{workflow.Objects(name, objs...)}
		if _, err := step.Remove(ctx, rights, workflow.All()); err != nil || step.DryRun {
			return err
		}
		left, err := workflow.Remove(ctx, step.Client, rights, workflow.All(), workflow.DryRun())
		if i := slices.IndexFunc(left.Entries, workflow.Entry.Changed); i >= 0 {
			return fmt.Errorf("%s is back already: take the cluster off the list of agents that is being reconciled, and run this again", left.Entries[i].Ref)
		}
		if err == nil {
			step.Warnf("an installer that reconciles a list of agents (bootstrap.Config.Agents) restores these rights unless the name is taken off that list")
		}
		return err
	}).WithPermissions(removalPermissions()...)
}

// removalPermissions name nothing, since an agent's Secret role can be in any namespace.
func removalPermissions() []workflow.Permission {
	var needs []workflow.Permission
	for _, resource := range []string{"clusterroles", "clusterrolebindings", "roles", "rolebindings"} {
		for _, verb := range []string{"get", "list", "delete"} {
			needs = append(needs, workflow.Permission{Verb: verb, Group: rbacv1.GroupName, Resource: resource})
		}
	}
	return needs
}

// strayRights finds each agent's Secret role in any other cluster namespace: the
// member chose that when it registered, and the admin may not know it.
func strayRights(ctx context.Context, step *workflow.Step, opts AgentOptions, clusters []string) (map[string][]workflow.Object, error) {
	inv := newInventory()
	list := step.Client.RbacV1().RoleBindings(metav1.NamespaceAll).List
	if len(clusters) == 1 {
		list = roleBindingsNamed(step.Client, opts.roles(clusters[0])[secretRole].name)
	}
	err := collect(ctx, inv, "RoleBinding", list)
	if apierrors.IsForbidden(err) {
		step.Warnf("looked for the agents' Secret roles in %s only, since RoleBindings may not be listed", opts.namespace())
		return nil, nil
	}
	stray := map[string][]workflow.Object{}
	for cluster, namespaces := range inv.agents() {
		for _, namespace := range namespaces {
			if namespace != opts.namespace() {
				stray[cluster] = append(stray[cluster], grant(namespace, opts.roles(cluster)[secretRole].name, user(AgentUser(cluster)))...)
			}
		}
	}
	return stray, err
}
