package invite

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/bulk"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// CreateTask is the name of the task that [Create] and [CreateAll] run.
const CreateTask = "invite"

const defaultTTL = time.Hour

// The errors of [Create] and [CreateAll].
var (
	// ErrTaken means that a Cluster has the name, and [Options.Rejoin] is not set.
	ErrTaken = errors.New("the name is taken")
	// ErrSuperseded means that of two who invited a name at once, the other won.
	ErrSuperseded = errors.New("someone else invited or removed the name at the same time")
	// ErrTooManyTokens means that the invitations would pass the limit of live signing
	// tokens: 10,000, or fewer with a CA bundle of more than 140 KB.
	ErrTooManyTokens = errors.New("cluster-info cannot hold a signature for so many tokens")
)

// Options describe an invitation. Only Cluster is required.
type Options struct {
	Cluster string
	// TTL defaults to an hour.
	TTL time.Duration
	// Rejoin allows a name that is taken, for a member that was rebuilt or whose
	// certificate expired. The invitation then works with join only. If join says
	// which cluster it runs on, the approver hands the Cluster over to that one,
	// with its labels and taints, and deletes the old one's stored credentials.
	// The earlier certificate loses its rights for good once the new one is approved.
	Rejoin bool
	// Agent shapes the agent's rights. Empty fields keep an existing agent's
	// values, and a new agent gets the recorded cluster namespace.
	Agent rbac.AgentOptions
	// Deploy, if set, has the command deploy this agent, which renews its own
	// certificate. It needs an Image. Leave its ClusterName and ClusterNamespace empty.
	Deploy *member.Options
	// Config gives its owner and labels to every object that is created. Nothing else of it is used.
	Config bootstrap.Config
	// Wait, if set, is how long to wait for each thing that the command needs.
	Wait time.Duration
}

// Invitation is what to hand to the member.
type Invitation struct {
	// Command.Join always works, except that after a dry run there is no token.
	Command bootstrap.Command
	// Register is true if Command.Register does, too: under rbac.Confined, for a
	// free name that was never removed, where cluster-info is public, and without [Options.Deploy].
	Register bool
	Expires  time.Time
}

// Validate returns every problem with o, and with the clusters for [CreateAll]. The error matches workflow.ErrInvalid.
func (o Options) Validate(clusters ...string) error {
	token, err := tokens.Generate()
	if err != nil {
		return err
	}
	names := o.names(clusters)
	tasks := []workflow.Task{tokens.Ensure(tokens.Spec{Token: token, TTL: o.TTL}), rbac.Agents(o.Agent, names...).WithLabels(o.Config.ObjectLabels())}
	if err := errors.Join(checkClusterNames(names), o.checkDeploy(len(names))); err != nil {
		tasks = append(tasks, workflow.Invalid(CreateTask, err))
	}
	return workflow.Validate(tasks)
}

func (o Options) names(clusters []string) []string {
	if o.Cluster != "" || len(clusters) == 0 {
		clusters = append([]string{o.Cluster}, clusters...)
	}
	return bulk.Distinct(clusters)
}

// checkClusterNames refuses a user name, which rbac.Agents would take.
func checkClusterNames(names []string) error {
	for _, name := range names {
		if _, isUser := agentuser.Cluster(name); isUser {
			return rbac.ValidateClusterName(name)
		}
	}
	return nil
}

func (o Options) checkDeploy(names int) error {
	if o.Deploy == nil {
		return nil
	}
	_, err := o.Deploy.JoinArgs()
	if o.Deploy.ClusterName != "" || o.Deploy.ClusterNamespace != "" {
		err = errors.Join(err, errors.New("agent to deploy: its cluster name and namespace come from the invitation, and must be empty"))
	}
	if o.Deploy.APIEndpoint != "" && names > 1 {
		err = errors.Join(err, fmt.Errorf("member's endpoint: one address cannot be that of %d clusters", names))
	}
	return err
}

// Create is [CreateAll] for opts.Cluster alone. It prepares the agent's rights, makes an
// invitation, and cancels any earlier one of the name. If it fails, it takes the new token back.
func Create(ctx context.Context, client kubernetes.Interface, opts Options, runOpts ...workflow.Option) (Invitation, workflow.Report, error) {
	var made Invitation
	report, err := CreateAll(ctx, client, opts, nil, func(all []Invitation, _ workflow.Report) error {
		// There is none if the caller skipped the task.
		if len(all) > 0 {
			made = all[0]
		}
		return nil
	}, runOpts...)
	if err != nil && !made.Command.Token.IsZero() {
		undone, undoErr := tokens.Discard(ctx, client, made.Command.Token)
		report.Entries = append(report.Entries, undone.Entries...)
		return Invitation{}, report, errors.Join(errors.Unwrap(err), undoErr)
	}
	return made, report, err
}

// CreateAll invites each of the clusters, and opts.Cluster if that is
// set. It makes all the invitations or none, with a bounded number of lists.
//
// Once they work, it gives them to deliver, in order, with the report so far. If
// deliver fails, it takes them back, and the names' earlier invitations stay good.
// Only after deliver succeeds does it cancel those, even if ctx has ended.
func CreateAll(ctx context.Context, client kubernetes.Interface, opts Options, clusters []string,
	deliver func([]Invitation, workflow.Report) error, runOpts ...workflow.Option,
) (workflow.Report, error) {
	if err := opts.Validate(clusters...); err != nil {
		return workflow.Report{}, err
	}
	c := &creation{Options: opts, names: opts.names(clusters)}
	report, err := c.run(ctx, client, runOpts, c.prepare)
	if err == nil {
		err = deliver(c.invitations, report)
	}
	if err != nil {
		err = c.takeBack(ctx, client, err)
		return c.report, err
	}
	ctx, stop := bulk.Finish(ctx)
	defer stop()
	report, err = c.run(ctx, client, runOpts, func(ctx context.Context, step *workflow.Step) error { return invitation.Cancel(ctx, step, c.earlier) })
	if err != nil {
		err = fmt.Errorf("the new invitations are good, but so are some earlier ones: %w", err)
	}
	return report, err
}
