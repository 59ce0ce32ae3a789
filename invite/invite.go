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
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const defaultTTL = time.Hour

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
	// Agent shapes the agent's rights. Where it is silent, an existing agent keeps
	// what it has, and a new one gets the recorded cluster namespace.
	Agent rbac.AgentOptions
	// Labels go on every object that is created.
	Labels map[string]string
	// Wait, if set, is how long to wait for each thing that the command needs.
	// It also has Create check that Karmada would not approve the invitation by
	// itself, so set it on any real server.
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
		return c.result, report, nil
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
		Description: "invitation for " + o.Cluster, Labels: map[string]string{invitation.ClusterLabel: o.Cluster},
	}
	if o.Rejoin {
		spec.Labels[invitation.RejoinLabel] = "true"
	}
	return spec
}
