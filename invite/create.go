package invite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// creation is one call of Create or CreateAll.
type creation struct {
	Options
	names []string

	// agents and invitations follow names.
	agents      []rbac.AgentOptions
	invitations []Invitation
	// serial ranks this call among those that invite the same names.
	serial string
	// stored has the tokens that may be on the server.
	stored []tokens.Token
	// earlier has the invitations that the new ones replace.
	earlier []stored
	report  workflow.Report
}

func newCreation(opts Options, clusters []string) (*creation, error) {
	return &creation{Options: opts, names: opts.names(clusters)}, opts.ValidateAll(clusters)
}

// run runs one part of the work, and returns the report of all parts so far.
func (c *creation) run(ctx context.Context, client kubernetes.Interface, opts []workflow.Option, part func(context.Context, *workflow.Step) error) (workflow.Report, error) {
	report, err := workflow.Run(ctx, client, []workflow.Task{workflow.Func(CreateTask, part).WithLabels(c.Labels)}, opts...)
	report.Entries, report.Warnings = slices.Concat(c.report.Entries, report.Entries), slices.Concat(c.report.Warnings, report.Warnings)
	c.report = report
	return report, err
}

// prepare does all but cancel the earlier invitations. It writes nothing until every check has passed.
func (c *creation) prepare(ctx context.Context, step *workflow.Step) error {
	command, err := bootstrap.CommandFor(ctx, step.Client, tokens.Token{})
	if err != nil {
		return err
	}
	before, err := c.check(ctx, step, command)
	if err != nil {
		return err
	}
	if err := c.compose(ctx, step, command, before); err != nil {
		return err
	}
	annotations, err := c.annotations(ctx, step.Client)
	if err != nil {
		return err
	}
	if _, err := step.Run(ctx, c.rights()); err != nil {
		return err
	}
	if err := c.store(ctx, step, annotations); err != nil {
		return err
	}
	if step.DryRun {
		for i := range c.invitations {
			c.invitations[i].Command.Token = tokens.Token{}
		}
		c.earlier = c.rivals(before)
		return nil
	}
	if err := c.wait(ctx, step); err != nil {
		return err
	}
	return c.settle(ctx, step.Client)
}

// compose fills in each name's rights and command.
func (c *creation) compose(ctx context.Context, step *workflow.Step, shared bootstrap.Command, before []stored) error {
	existing, err := rbac.ExistingAgentOptions(ctx, step.Client, c.names...)
	if err != nil {
		return err
	}
	removed, err := agentuser.ReadRemoved(ctx, step.Client)
	if err != nil {
		return err
	}
	fresh, err := freshTokens(len(c.names), before)
	if err != nil {
		return err
	}
	c.serial = nextSerial(before, fresh[0])
	if c.Deploy != nil {
		if shared.JoinArgs, err = c.Deploy.JoinArgs(); err != nil {
			return err
		}
	}
	recorded := cmp.Or(shared.ClusterNamespace, rbac.DefaultClusterNamespace)
	fallback := recorded
	if err := rbac.ValidateClusterNamespace(recorded); err != nil && c.Agent.ClusterNamespace == "" {
		fallback = rbac.DefaultClusterNamespace
		step.Warnf("new agents get their rights in %s, in place of the recorded %v", fallback, err)
	}
	for i, name := range c.names {
		agent, command := c.Agent, shared
		agent.ClusterNamespace = cmp.Or(agent.ClusterNamespace, existing[name].ClusterNamespace, fallback)
		if err := rbac.ValidateClusterNamespace(agent.ClusterNamespace); err != nil {
			return fmt.Errorf("the agent of %s has its rights in the %w", name, err)
		}
		agent.UpdateCluster = agent.UpdateCluster || existing[name].UpdateCluster
		command.Token, command.ClusterName, command.ClusterNamespace = fresh[i], name, agent.ClusterNamespace
		// The confined generator is refused in any namespace but the recorded one.
		register := shared.Generator == rbac.Confined && agent.ClusterNamespace == recorded && !shared.NoDiscovery && !c.Rejoin && c.Deploy == nil &&
			!removed.Has(rbac.AgentUser(name))
		// Only register needs Karmada's user name, for which someone may hold a certificate already.
		agent.Unbound = !register
		c.agents, c.invitations = append(c.agents, agent), append(c.invitations, Invitation{Command: command, Register: register})
	}
	// A control plane that has no such command gets no token either.
	_, err = c.invitations[0].Command.Join()
	return err
}

// rights returns one task for each set of options.
func (c *creation) rights() []workflow.Task {
	var order []rbac.AgentOptions
	groups := map[rbac.AgentOptions][]string{}
	for i, agent := range c.agents {
		if groups[agent] == nil {
			order = append(order, agent)
		}
		groups[agent] = append(groups[agent], c.names[i])
	}
	tasks := []workflow.Task{rbac.PostInvitedCSRs()}
	for _, agent := range order {
		tasks = append(tasks, bootstrap.Agents(agent, groups[agent]...))
	}
	return tasks
}

func (c *creation) cancelEarlier(ctx context.Context, step *workflow.Step) error {
	return cancel(ctx, step, c.earlier)
}

// takeBack deletes the tokens that nobody has seen, and returns cause with any failure to do so.
func (c *creation) takeBack(ctx context.Context, client kubernetes.Interface, cause error) error {
	// Each call has a time limit of its own, which thousands of tokens would pass.
	const batch = 250
	for unseen := range slices.Chunk(c.stored, batch) {
		undone, err := tokens.Discard(ctx, client, unseen...)
		if c.report.Entries = append(c.report.Entries, undone.Entries...); err != nil {
			return errors.Join(cause, err)
		}
	}
	return cause
}
