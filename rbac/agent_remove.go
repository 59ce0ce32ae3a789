package rbac

import (
	"context"
	"errors"
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// RemoveAgents returns the task "remove-agents", which deletes the six RBAC
// objects of each cluster's agent, whoever made them, and checks that they are
// gone. The Cluster and the namespaces stay.
//
// It is for a member that leaves in good order: the name can register again, and
// its certificate then has rights again. To shut a member out, use invite.Remove.
func RemoveAgents(opts AgentOptions, clusters ...string) workflow.Task {
	const name = "remove-agents"
	agents, err := opts.check(clusters, checkClusterSyntax)
	if err != nil {
		return workflow.Invalid(name, err)
	}
	return workflow.Func(name, func(ctx context.Context, step *workflow.Step) error {
		// The rights that are known go even if the others cannot be looked for.
		elsewhere, strayErr := strayRights(ctx, step, opts, agents)
		var objs []workflow.Object
		for _, a := range slices.Backward(agents) {
			objs = append(append(objs, opts.rights(a)...), elsewhere[a.cluster]...)
		}
		rights := []workflow.Task{workflow.Objects(name, objs...)}
		if _, err := step.Remove(ctx, rights, workflow.All()); err != nil || strayErr != nil || step.DryRun {
			return errors.Join(strayErr, err)
		}
		left, err := workflow.Remove(ctx, step.Client, rights, workflow.All(), workflow.DryRun())
		if i := slices.IndexFunc(left.Entries, workflow.Entry.Changed); i >= 0 {
			return fmt.Errorf("%s is back already: take the cluster off the list of agents that is being reconciled, and run this again", left.Entries[i].Ref)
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
func strayRights(ctx context.Context, step *workflow.Step, opts AgentOptions, agents []agent) (map[string][]workflow.Object, error) {
	inv := newInventory()
	list := step.Client.RbacV1().RoleBindings(metav1.NamespaceAll).List
	if len(agents) == 1 {
		list = roleBindingsNamed(step.Client, opts.roles(agents[0].cluster)[secretRole].name)
	}
	if err := collect(ctx, inv, "RoleBinding", list); err != nil {
		return nil, fmt.Errorf("agents whose cluster namespace is not %s may still read their Secrets: %w", opts.namespace(), err)
	}
	stray := map[string][]workflow.Object{}
	for cluster, namespaces := range inv.agents() {
		for _, namespace := range namespaces {
			if namespace != opts.namespace() {
				stray[cluster] = append(stray[cluster], grant(namespace, opts.roles(cluster)[secretRole].name, user(AgentUser(cluster)))...)
			}
		}
	}
	return stray, nil
}
