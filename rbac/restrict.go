package rbac

import (
	"context"
	"errors"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/roles"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// RestrictOptions choose whether agents are restricted. The zero value keeps what
// the control plane has recorded, and by default they are.
type RestrictOptions struct {
	// On, if set, is recorded.
	On *bool
}

// RestrictAgents returns a task that, once run, keeps or removes an admission
// policy which holds each agent to its own Leases, Secrets and events. RBAC cannot
// do that, since it does not know the name of an object that is being created.
// After it writes the policy, the task waits for at most 30 seconds until that is in force.
// While any agent has rights, only a removal with [workflow.All] takes the policy.
func RestrictAgents(opts RestrictOptions) workflow.Task {
	named, objs := choices.Flag(choices.RestrictAgents, opts.On), roles.Restriction().Objects()
	declared := workflow.Objects(RestrictAgentsTask, objs...)
	probe := workflow.Permission{Verb: "create", Group: rbacv1.GroupName, Resource: "clusterroles"}
	needs := append(permissionsFor(objs...), probe, listBindingsPermission)
	apply := func(ctx context.Context, step *workflow.Step) error {
		return choices.Follow(ctx, step, choices.Agents, named, putRestriction)
	}
	remove := func(ctx context.Context, step *workflow.Step) error {
		gone, err := removeAfterAgents(ctx, step, declared, "are no longer restricted to their own objects")
		if !gone {
			return err
		}
		return choices.Forget(ctx, step, choices.Agents)
	}
	offline := []workflow.Task{declareChoices(named)}
	if opts.On == nil || *opts.On {
		offline = append(offline, declared)
	}
	return workflow.Func(RestrictAgentsTask, apply, offline...).WithRemoval(remove).WithPermissions(needs...)
}

func putRestriction(ctx context.Context, p *choices.Pass) error {
	recorded, err := p.Settings()
	if err != nil {
		return err
	}
	policy := roles.Restriction()
	if !recorded.RestrictAgents {
		return deletePolicy(ctx, p.Step, policy)
	}
	changed, err := putPolicy(ctx, p, policy)
	if err != nil || !changed {
		return err
	}
	err = awaitPolicy(ctx, p, policy, 0)
	if errors.Is(err, ErrNoPolicies) && ctx.Err() == nil {
		// The next run would take a stored policy for one in force.
		return errors.Join(err, deletePolicy(ctx, p.Step, policy))
	}
	if err != nil {
		return err
	}
	inUse, err := anyAgent(ctx, p.Client)
	if inUse {
		p.Warnf("the agents that are there are now restricted to their own Leases, Secrets and events")
	}
	return err
}
