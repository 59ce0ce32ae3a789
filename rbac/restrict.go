package rbac

import (
	"context"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// RestrictOptions choose whether agents are restricted. The zero value keeps what
// the control plane has recorded, and by default they are not.
type RestrictOptions struct {
	// On, if set, is recorded.
	On *bool
	// AssumeInForce is as in [GeneratorOptions].
	AssumeInForce bool
}

// RestrictAgents returns a task that, once run, keeps or removes an admission
// policy which holds each agent to its own Leases, Secrets and events. RBAC cannot
// do that, since it does not know the name of an object that is being created.
// The task waits, for at most 30 seconds, until a change is in force.
func RestrictAgents(opts RestrictOptions) workflow.Task {
	r := restriction{choices.Flag(choices.RestrictAgents, opts.On), opts.AssumeInForce}
	objs := r.set(nil).objects(agentPolicy())
	declared := []workflow.Task{workflow.Objects(RestrictAgentsTask, objs...)}
	// The objects are fixed, and valid.
	needs, _ := workflow.Permissions(declared)
	probe := workflow.Permission{Verb: "create", Group: rbacv1.GroupName, Resource: "clusterroles"}
	if opts.On == nil || !*opts.On {
		objs = nil
	}
	remove := func(ctx context.Context, step *workflow.Step) error {
		record, err := choices.Current(ctx, step, choices.Agents)
		if err != nil {
			return err
		}
		if step.All || record.Of(choices.Agents)[choices.RestrictAgents] != "false" {
			report, err := step.Remove(ctx, declared)
			if err != nil || slices.ContainsFunc(report.Entries, func(e workflow.Entry) bool { return e.Action == workflow.Kept }) {
				return err
			}
		}
		return choices.Forget(ctx, step, choices.Agents)
	}
	return workflow.Func(RestrictAgentsTask, r.apply).WithRemoval(remove).WithRender(func() ([]workflow.Object, error) { return objs, nil }).
		WithPermissions(slices.Concat(needs, choices.Permissions(), []workflow.Permission{listPoliciesPermission, probe})...)
}

type restriction struct {
	named  choices.Values
	assume bool
}

func (r restriction) set(p *choices.Pass) policySet {
	return policySet{pass: p, policies: []policy{agentPolicy()}, assume: r.assume, stamp: choices.Values{choices.RestrictAgents: "true"}}
}

func (r restriction) apply(ctx context.Context, step *workflow.Step) error {
	record, err := choices.Current(ctx, step, choices.Agents)
	if err == nil && r.named[choices.RestrictAgents] == "true" && record.Of(choices.Agents)[choices.RestrictAgents] != "true" {
		err = requirePolicies(ctx, step, "restricting agents", "upgrade first")
	}
	if err != nil {
		return err
	}
	if err = choices.Follow(ctx, step, choices.Agents, r.named, r.run); apierrors.IsForbidden(err) && r.named == nil {
		step.Warnf("cannot check the policy that restricts agents: %v", err)
		return nil
	}
	return err
}

func (r restriction) run(ctx context.Context, p *choices.Pass) error {
	on, err := recordedFlag(p, choices.RestrictAgents)
	if err != nil {
		return err
	}
	set := r.set(p)
	if on {
		return set.enforce(ctx, func() error { return nil })
	}
	// Where it was once on, a run that was overtaken may have left a binding, which no list of policies shows.
	if listed, err := set.listed(ctx, false); err != nil || !listed && p.Revision == 0 {
		return err
	}
	stored, err := set.stored(ctx)
	if err != nil || len(stored) == 0 {
		return err
	}
	if err := p.Witness(stored[0]); err != nil {
		return err
	}
	return set.delete(ctx, stored)
}
