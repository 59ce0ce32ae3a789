package rbac

import (
	"context"
	"errors"
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/roles"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// AgentObjects returns the three roles of a cluster's agent, each followed by its
// binding, with their apiVersion and kind. They are what [RemoveAgents] deletes.
// It asks no server, so it knows nothing of a recorded cluster namespace.
func AgentObjects(opts AgentOptions, cluster string) ([]workflow.Object, error) {
	named, err := opts.check([]string{cluster}, checkClusterSyntax)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", workflow.ErrInvalid, err)
	}
	a := opts.standard(named)[0]
	return workflow.Objects(AgentsTask, opts.shape().Objects(a.cluster, a.user)...).CreateOnly().Objects()
}

// RemoveAgents returns the task "remove-agents", which deletes the six RBAC
// objects of each cluster's agent, whoever made them, and checks that they are
// gone. The Cluster and the namespaces stay.
//
// It is for a member that leaves in good order: the name can register again, and
// its certificate then has rights again. To shut a member out, use fleet.Remove.
func RemoveAgents(opts AgentOptions, clusters ...string) workflow.Task {
	const name = "remove-agents"
	agents, err := opts.check(clusters, checkClusterSyntax)
	if err != nil {
		return workflow.Invalid(name, err)
	}
	// The permissions name nothing, since an agent's Secret role can be in any namespace.
	return workflow.Func(name, func(ctx context.Context, step *workflow.Step) error {
		// The rights that are known go even if the others cannot be looked for.
		secretBindings, strayErr := roles.SecretBindings(ctx, step.Client, clustersOf(agents)...)
		if strayErr != nil {
			strayErr = fmt.Errorf("agents whose cluster namespace is not %s may still read their Secrets: %w", opts.namespace(), strayErr)
		}
		var objs []workflow.Object
		for _, a := range slices.Backward(agents) {
			objs = append(objs, opts.shape().Everywhere(a.cluster, secretBindings[a.cluster])...)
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
	}).WithPermissions(roles.Needs("get list delete", rbacv1.GroupName, roles.AllKinds)...)
}
