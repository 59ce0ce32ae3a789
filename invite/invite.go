// Package invite makes tokens that admit one named cluster once, and decides their CSRs.
//
// An invitation is a bootstrap token in tokens.InvitedGroup, which may post CSRs
// and which Karmada does not approve. [Approve] or [Watch] must run for it to be
// of use. Its name and its claims are a label and annotations on its Secret.
package invite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	// Label holds the cluster's name on an invitation's Secret.
	Label = "karmada-bootstrap/invitation"
	// rejoinLabel marks an invitation for a name that is taken.
	rejoinLabel = "karmada-bootstrap/rejoin"

	defaultTTL = time.Hour
)

// ErrTaken means that a Cluster has the name, and [Options.Rejoin] is not set.
var ErrTaken = errors.New("the name is taken")

// Options describe an invitation. Only Cluster is required.
type Options struct {
	Cluster string
	// TTL defaults to an hour.
	TTL time.Duration
	// Rejoin allows a name that is taken, for a member that was rebuilt or whose
	// certificate expired. The invitation then works with join only.
	Rejoin bool
	// Agent shapes the agent's rights. Its cluster namespace defaults to the recorded one.
	Agent rbac.AgentOptions
	// Labels go on every object that is created.
	Labels map[string]string
	// Wait, if set, is how long to wait for each thing that the command needs.
	Wait time.Duration
}

// Invitation is what to hand to the member.
type Invitation struct {
	// Command.Join always works.
	Command bootstrap.Command
	// Register is true if Command.Register does, too: under rbac.Confined, for a free name.
	Register bool
}

// Validate returns every problem with o. The error matches workflow.ErrInvalid.
func (o Options) Validate() error {
	token, err := tokens.Generate()
	if err != nil {
		return err
	}
	// The name's own complaint is enough; as a label it would make a second.
	spec := o.spec(token)
	spec.Labels = nil
	_, err = workflow.Permissions([]workflow.Task{rbac.Agents(o.Agent, o.Cluster).WithLabels(o.Labels), tokens.Ensure(spec)})
	return err
}

// Create prepares the agent's rights, cancels any earlier invitation of the
// name, and makes a new one. If it fails, it takes the new token back.
func Create(ctx context.Context, client kubernetes.Interface, opts Options, runOpts ...workflow.Option) (Invitation, workflow.Report, error) {
	if err := opts.Validate(); err != nil {
		return Invitation{}, workflow.Report{}, err
	}
	token, err := tokens.Generate()
	if err != nil {
		return Invitation{}, workflow.Report{}, err
	}
	c := creation{Options: opts, token: token}
	report, err := workflow.Run(ctx, client, []workflow.Task{workflow.Func("invite", c.run).WithLabels(opts.Labels)}, runOpts...)
	if err == nil {
		return c.invitation, report, nil
	}
	if c.stored {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		undone, undoErr := workflow.Run(ctx, client, []workflow.Task{tokens.Delete(token.ID())})
		report.Entries, err = append(report.Entries, undone.Entries...), errors.Join(err, undoErr)
	}
	return Invitation{}, report, err
}

func (o Options) spec(token tokens.Token) tokens.Spec {
	spec := tokens.Spec{
		Token: token, TTL: cmp.Or(o.TTL, defaultTTL), Groups: []string{tokens.InvitedGroup},
		Description: "invitation for " + o.Cluster, Labels: map[string]string{Label: o.Cluster},
	}
	if o.Rejoin {
		spec.Labels[rejoinLabel] = "true"
	}
	return spec
}

type creation struct {
	Options
	token      tokens.Token
	invitation Invitation
	stored     bool
}

func (c *creation) run(ctx context.Context, step *workflow.Step) error {
	command, err := bootstrap.CommandFor(ctx, step.Client, c.token)
	if err != nil {
		return err
	}
	c.Agent.ClusterNamespace = cmp.Or(c.Agent.ClusterNamespace, command.ClusterNamespace)
	// The confined generator is refused in any namespace but the recorded one.
	register := command.Generator == rbac.Confined && !c.Rejoin && c.Agent.ClusterNamespace == command.ClusterNamespace
	command.ClusterName, command.ClusterNamespace = c.Cluster, c.Agent.ClusterNamespace
	c.invitation = Invitation{Command: command, Register: register}

	if !c.Rejoin {
		taken, err := karmada.ClusterExists(ctx, step.Client, c.Cluster)
		if err != nil {
			return err
		}
		if taken {
			return fmt.Errorf("cluster %s: %w; if that member was rebuilt or its certificate expired, pass --rejoin", c.Cluster, ErrTaken)
		}
	}
	rights := []workflow.Task{rbac.PostInvitedCSRs(), rbac.Agents(c.Agent, c.Cluster)}
	if _, err := step.Run(ctx, rights); err != nil {
		return err
	}
	if err := c.replaceEarlier(ctx, step); err != nil || c.Wait == 0 {
		return err
	}
	_, err = step.Run(ctx, []workflow.Task{
		rbac.WaitInForce(c.Wait, append(rights, rbac.AnonymousRead())...),
		tokens.WaitAccepted(c.token, c.Wait), clusterinfo.WaitForSignature(c.token, c.Wait),
	})
	return err
}

func (c *creation) replaceEarlier(ctx context.Context, step *workflow.Step) error {
	stored, err := tokens.List(ctx, step.Client)
	if err != nil {
		return err
	}
	var plain []string
	for _, s := range stored {
		if s.Live(time.Now()) && slices.Contains(s.Groups, tokens.Group) {
			plain = append(plain, s.ID)
		}
	}
	if len(plain) > 0 {
		step.Warnf("plain tokens bypass invitations, since they can claim any name; delete them with `karmada-bootstrap token delete %s`", strings.Join(plain, " "))
	}

	c.stored = !step.DryRun
	if _, err := step.Run(ctx, []workflow.Task{tokens.Delete(c.rivals(stored)...), tokens.Ensure(c.spec(c.token))}); err != nil || step.DryRun {
		return err
	}
	// Of two that invite one name at once, at least one sees the other here, and backs out.
	if stored, err = tokens.List(ctx, step.Client); err == nil && len(c.rivals(stored)) > 0 {
		return fmt.Errorf("cluster %s is being invited by someone else at the same time; try again", c.Cluster)
	}
	return err
}

func (c *creation) rivals(stored []tokens.Stored) []string {
	var ids []string
	for _, s := range stored {
		if s.Labels[Label] == c.Cluster && s.ID != c.token.ID() {
			ids = append(ids, s.ID)
		}
	}
	return ids
}
