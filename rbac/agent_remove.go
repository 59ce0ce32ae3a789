package rbac

import (
	"context"
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// RemoveAgents returns the task "remove-agents", which deletes the six RBAC
// objects of each cluster's agent, whoever made them, and checks that they are
// gone. Certificates cannot be revoked, so this is how an agent loses its rights.
// The Cluster and the namespaces stay.
func RemoveAgents(opts AgentOptions, clusters ...string) workflow.Task {
	const name = "remove-agents"
	clusters, err := opts.check(clusters)
	if err != nil {
		return workflow.Invalid(name, err)
	}
	return workflow.Func(name, func(ctx context.Context, step *workflow.Step) error {
		var objs []workflow.Object
		for _, cluster := range slices.Backward(clusters) {
			elsewhere, err := strayRights(ctx, step, opts, cluster)
			if err != nil {
				return err
			}
			objs = slices.Concat(objs, opts.rights(cluster), elsewhere)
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
	})
}

// strayRights finds the agent's Secret role in any other cluster namespace: the
// member chose that when it registered, and the admin may not know it.
func strayRights(ctx context.Context, step *workflow.Step, opts AgentOptions, cluster string) ([]workflow.Object, error) {
	role := opts.roles(cluster)[secretRole]
	var found *rbacv1.RoleBindingList
	err := workflow.Do(ctx, "list", rbacRef("RoleBinding", "", ""), func() (err error) {
		named := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, role.name).String()}
		found, err = step.Client.RbacV1().RoleBindings(metav1.NamespaceAll).List(ctx, named)
		return err
	})
	if apierrors.IsForbidden(err) {
		step.Warnf("looked for %s in %s only, since RoleBindings may not be listed", role.name, role.namespace)
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var objs []workflow.Object
	for _, b := range found.Items {
		// Fake clientsets ignore field selectors.
		if b.Name == role.name && b.Namespace != role.namespace {
			objs = append(objs, grant(b.Namespace, b.Name, user(AgentUser(cluster)))...)
		}
	}
	return objs, nil
}
