package rbac

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// The errors of [Agents]. [AgentOptions.Restore] overrules both.
var (
	// ErrRemoved means that the agent was shut out, by invite.Remove or by a member that rejoined in its place.
	ErrRemoved = errors.New("it was removed or replaced, and its certificate must not get its rights back")
	// ErrOtherUser means that a user name was given, and the cluster's rights belong to another.
	ErrOtherUser = errors.New("the cluster's rights belong to another user")
)

// agent is a cluster, and the user who gets its rights. That can be nobody.
type agent struct{ cluster, user string }

// standard returns the agents as they would be on an empty server.
func (o AgentOptions) standard(named []agent) []agent {
	agents := slices.Clone(named)
	for i, a := range agents {
		if a.user == "" && !o.Unbound {
			agents[i].user = AgentUser(a.cluster)
		}
	}
	return agents
}

// apply runs declared, which is the tasks of the standard agents, unless the server calls for others.
func (o AgentOptions) apply(ctx context.Context, step *workflow.Step, named []agent, declared []workflow.Task) error {
	removed, err := agentuser.ReadRemoved(ctx, step.Client)
	if err != nil {
		return err
	}
	agents, skipped, err := o.choose(ctx, step, named, removed)
	if err != nil {
		return err
	}
	if !slices.Equal(agents, o.standard(named)) {
		declared = o.tasks(agents)
	}
	report, err := o.write(ctx, step, declared, removed)
	switch {
	case o.Restore && err == nil:
		// The record changes last, so that a run which is cut off picks the same users again.
		var names []string
		for _, a := range agents {
			names = append(names, a.cluster, a.user)
		}
		err = removed.Forget(ctx, step, names...)
	case !o.Restore && report.Changed() && !step.DryRun:
		late, lateErr := o.unbindRemoved(ctx, step, agents)
		skipped, err = append(skipped, late...), cmp.Or(err, lateErr)
	}
	if err != nil {
		return err
	}
	return o.reportRemoved(step, skipped)
}

// choose returns the agents that get rights, each with its user, and those that must not.
func (o AgentOptions) choose(ctx context.Context, step *workflow.Step, named []agent, removed agentuser.Removed) (agents, skipped []agent, err error) {
	clusters := make([]string, len(named))
	for i, a := range named {
		clusters[i] = a.cluster
	}
	holders, err := removed.Holders(ctx, step.Client, clusters...)
	if err != nil {
		return nil, nil, err
	}
	for i, a := range o.standard(named) {
		holder, restores := holders[a.cluster], o.Restore
		isRemoved := holder == "" && removed.Has(a.cluster)
		switch {
		case named[i].user != "":
			if holder != "" && holder != a.user && !restores && !removed.Has(a.user) {
				return nil, nil, fmt.Errorf("%s: %w, %s", a.user, ErrOtherUser, holder)
			}
		case holder != "":
			a.user = holder
		case restores && isRemoved:
			a.user = removed.Latest(a.cluster)
		default:
			// There is no removal to undo. A user who was replaced must be named.
			restores = false
		}
		if !restores && a.user != "" && (isRemoved || removed.Has(a.user)) {
			skipped = append(skipped, a)
		} else {
			agents = append(agents, a)
		}
	}
	return agents, skipped, nil
}

// write runs the tasks. An approver may admit a member meanwhile, so before
// a binding is given to another user, it looks again at who has the rights.
func (o AgentOptions) write(ctx context.Context, step *workflow.Step, tasks []workflow.Task, removed agentuser.Removed) (workflow.Report, error) {
	var (
		mu      sync.Mutex
		readErr error
	)
	rights := tasks[1].BeforeUpdate(func(live, next workflow.Object) {
		keepAccepted(live, next)
		had, subjects := agentuser.SubjectsOf(live), agentuser.SubjectsOf(next)
		if had == nil || o.Restore || slices.Equal(*had, *subjects) {
			return
		}
		cluster, _ := splitRoleName(live.GetName())
		holders, err := removed.Holders(ctx, step.Client, cluster)
		if err != nil {
			*subjects = *had
		} else if holders[cluster] != "" {
			*subjects = agentuser.Subjects(holders[cluster])
		}
		mu.Lock()
		defer mu.Unlock()
		readErr = cmp.Or(readErr, err)
	})
	report, err := step.Run(ctx, []workflow.Task{tasks[0], rights})
	return report, cmp.Or(err, readErr)
}

// unbindRemoved takes back what was given to users who have been removed since the record was read.
func (o AgentOptions) unbindRemoved(ctx context.Context, step *workflow.Step, agents []agent) (late []agent, err error) {
	removed, err := agentuser.ReadRemoved(ctx, step.Client)
	if err != nil {
		return nil, err
	}
	var unbound []agent
	for _, a := range agents {
		if removed.Has(a.user) {
			late, unbound = append(late, a), append(unbound, agent{cluster: a.cluster})
		}
	}
	_, err = o.write(ctx, step, o.tasks(unbound), removed)
	return late, err
}

func (o AgentOptions) reportRemoved(step *workflow.Step, skipped []agent) error {
	if len(skipped) == 0 {
		return nil
	}
	who := skipped[0].user
	if len(skipped) > 1 {
		who += fmt.Sprintf(" (and %d more)", len(skipped)-1)
	}
	err := fmt.Errorf("%s: %w", who, ErrRemoved)
	if !o.SkipRemoved {
		return err
	}
	step.Warnf("skipped %v", err)
	return nil
}
