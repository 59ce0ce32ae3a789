package invite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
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
	// registered has at least the Clusters of the names.
	registered map[string]clusters.Cluster
	// serial ranks this call among those that invite the same names.
	serial string
	// stored has the tokens that may be on the server.
	stored []tokens.Token
	// earlier has the invitations that the new ones replace.
	earlier []invitation.Stored
	report  workflow.Report
}

// run runs one part of the work, and returns the report of all parts so far.
func (c *creation) run(ctx context.Context, client kubernetes.Interface, opts []workflow.Option, part func(context.Context, *workflow.Step) error) (workflow.Report, error) {
	report, err := workflow.Run(ctx, client, []workflow.Task{workflow.Func(CreateTask, part).WithLabels(c.Config.ObjectLabels())}, opts...)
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
func (c *creation) compose(ctx context.Context, step *workflow.Step, shared bootstrap.Command, before []invitation.Stored) error {
	existing, err := c.existingAgents(ctx, step.Client, shared.ClusterNamespace)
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
		shared.JoinArgs, err = c.Deploy.JoinArgs()
		if err != nil {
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
		tasks = append(tasks, rbac.Agents(agent, groups[agent]...))
	}
	return tasks
}

// takeBack deletes the tokens that nobody has seen, and returns cause with any failure to do so.
func (c *creation) takeBack(ctx context.Context, client kubernetes.Interface, cause error) error {
	// Each call has a time limit of its own, which thousands of tokens would pass.
	const batch = 250
	for unseen := range slices.Chunk(c.stored, batch) {
		undone, err := tokens.Discard(ctx, client, unseen...)
		c.report.Entries = append(c.report.Entries, undone.Entries...)
		if err != nil {
			return errors.Join(cause, err)
		}
	}
	return cause
}

// readiness returns the tasks that wait until the command would work. The approver binds the agent's rights later.
func readiness(command bootstrap.Command, timeout time.Duration) []workflow.Task {
	rights := []workflow.Task{rbac.PostInvitedCSRs()}
	token := []workflow.Task{tokens.WaitAccepted(command.Token, timeout)}
	if !command.NoDiscovery {
		rights, token = append(rights, rbac.AnonymousRead()), append(token, clusterinfo.WaitForSignature(command.Token, timeout))
	}
	return append([]workflow.Task{rbac.WaitInForce(timeout, rights...)}, token...)
}

// wait waits for the last invitation, whose token was written after all the others'.
func (c *creation) wait(ctx context.Context, step *workflow.Step) error {
	if c.Wait == 0 {
		return nil
	}
	command := c.invitations[len(c.names)-1].Command

	// A token that someone has cancelled will never be accepted, and that is not the server's fault.
	waiting, stop := context.WithCancelCause(ctx)
	var lookout sync.WaitGroup
	lookout.Go(func() {
		if awaitDeletion(waiting, step.Client, invitation.Secret(command.Token.ID())) {
			stop(superseded(command.ClusterName))
		}
	})
	_, err := step.Run(waiting, readiness(command, c.Wait))
	stop(nil)
	lookout.Wait()
	if cause := context.Cause(waiting); errors.Is(cause, ErrSuperseded) {
		return cause
	}
	return err
}

// awaitDeletion returns true once the Secret is gone, and false when ctx ends.
func awaitDeletion(ctx context.Context, client kubernetes.Interface, secret *corev1.Secret) bool {
	for {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(500 * time.Millisecond):
		}
		if _, err := client.CoreV1().Secrets(secret.Namespace).Get(ctx, secret.Name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			return true
		}
	}
}
