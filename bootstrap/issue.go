package bootstrap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// IssueOptions describe a token for [Issue]. Only Deliver is required.
type IssueOptions struct {
	// Spec describes the token. An empty Spec.Token is generated.
	Spec tokens.Spec
	// Register asks for a token that `karmadactl register` can use. None is stored on
	// a control plane that has no such command.
	Register bool
	// ClusterName, ClusterNamespace and AgentImage are as in [Command].
	ClusterName, ClusterNamespace, AgentImage string
	// Wait, if set with Register, is the timeout of [WaitReady].
	Wait time.Duration
	// Before are tasks of the same run that come first, such as [Tasks].
	Before []workflow.Task
	// Deliver hands the token to whoever asked for it. Without Register, Token is
	// the only field that is set. It is not called in a dry run.
	Deliver func(Command) error
}

// Issue stores a new token and delivers it. If anything fails, Deliver included, it
// takes the token back, so that none is left which nobody has seen. Where a
// plain token can claim any member's name, the report warns of that.
func Issue(ctx context.Context, client kubernetes.Interface, opts IssueOptions, runOpts ...workflow.Option) (report workflow.Report, err error) {
	if opts.Spec.Token.IsZero() {
		if opts.Spec.Token, err = tokens.Generate(); err != nil {
			return report, err
		}
	}
	if err := opts.Validate(); err != nil {
		return report, err
	}
	command, isNew, dryRun := Command{Token: opts.Spec.Token}, false, false
	store := tokens.Ensure(opts.Spec)
	tasks := append(slices.Clone(opts.Before), workflow.Computed(store.Name(), func(ctx context.Context, step *workflow.Step) (_ []workflow.Task, err error) {
		if dryRun = step.DryRun; opts.Register && !dryRun {
			if command, err = opts.command(ctx, step.Client); err != nil {
				return nil, err
			}
		}
		// A token that the caller gave may be in use already, and is then not ours to take back.
		preview, err := step.Preview(ctx, []workflow.Task{store})
		isNew = err == nil && !dryRun && preview.Entries[0].Action == workflow.Created
		if err != nil || !opts.Spec.IsPlain() {
			return []workflow.Task{store}, err
		}
		recorded, err := recordedApproval(ctx, step)
		if err == nil && recorded.Mode == rbac.Wildcard {
			step.Warnf("whoever has this token can become an admin, and so can claim any member's name, since the generator's mode is wildcard")
		} else if err == nil && recorded.KarmadaApproves() {
			step.Warnf("whoever has this token can claim any member's name and read its stored credentials, since Karmada approves it; invitations and the controller prevent that")
		}
		return []workflow.Task{store}, err
	}, store))
	if opts.Register && opts.Wait > 0 {
		tasks = append(tasks, WaitReady(command.Token, opts.Wait)...)
	}

	if report, err = workflow.Run(ctx, client, tasks, runOpts...); err == nil && !dryRun {
		err = opts.Deliver(command)
	}
	if err != nil && isNew {
		discarded, discardErr := tokens.Discard(ctx, client, opts.Spec.Token)
		report.Entries, err = append(report.Entries, discarded.Entries...), errors.Join(err, discardErr)
	}
	return report, err
}

// Validate returns the problems with o but those of Spec and Before, which the run
// finds before its first request. The error matches workflow.ErrInvalid.
func (o IssueOptions) Validate() error {
	problems := []error{Command{ClusterName: o.ClusterName, ClusterNamespace: o.ClusterNamespace, AgentImage: o.AgentImage}.checkOptional()}
	if o.Deliver == nil {
		problems = append(problems, errors.New("the function Deliver is nil"))
	}
	if o.Register && len(o.Spec.Groups) > 0 && !slices.Contains(o.Spec.Groups, tokens.Group) {
		problems = append(problems, errors.New("groups: the register command works only for a token in "+tokens.Group))
	}
	lacks := func(usage string) bool { return !slices.Contains(o.Spec.Usages, usage) }
	if o.Register && len(o.Spec.Usages) > 0 && slices.ContainsFunc(bootstrapapi.KnownTokenUsages, lacks) {
		problems = append(problems, errors.New("usages: the register command needs both signing and authentication"))
	}
	if err := errors.Join(problems...); err != nil {
		return fmt.Errorf("%w: %w", workflow.ErrInvalid, err)
	}
	return nil
}

func (o IssueOptions) command(ctx context.Context, client kubernetes.Interface) (Command, error) {
	command, err := CommandFor(ctx, client, o.Spec.Token)
	if err != nil {
		return Command{}, err
	}
	command.ClusterName, command.AgentImage = o.ClusterName, o.AgentImage
	command.ClusterNamespace = cmp.Or(o.ClusterNamespace, command.ClusterNamespace)
	_, err = command.Register()
	return command, err
}

// IssuePermissions returns what a caller outside system:masters needs for [Issue],
// apart from IssueOptions.Before, and to list, delete and prune tokens.
func IssuePermissions() ([]workflow.Permission, error) {
	token, err := tokens.Generate()
	if err != nil {
		return nil, err
	}
	needs, err := workflow.Permissions(append(WaitReady(token, time.Second), tokens.Ensure(tokens.Spec{Token: token}), tokens.Delete(), tokens.Prune()))
	// What names this one token is of no use: a new token is never updated, and Delete covers the rest.
	needs = slices.DeleteFunc(needs, func(p workflow.Permission) bool { return strings.HasSuffix(p.Name, token.ID()) })
	return append(needs, clusters.NodesPermission), err
}

// WaitReady returns tasks that, once run, wait until the token's register command
// would work: the permissions are in force, the server accepts the token, and
// cluster-info's signature verifies. Each waits for at most timeout. They need a
// running kube-controller-manager, and do nothing in a dry run.
func WaitReady(token tokens.Token, timeout time.Duration) []workflow.Task {
	return []workflow.Task{
		waitForRights(timeout),
		tokens.WaitAccepted(token, timeout),
		clusterinfo.WaitForSignature(token, timeout),
	}
}

// waitForRights waits for those that registration needs under the recorded choices.
func waitForRights(timeout time.Duration) workflow.Task {
	all := rbac.WaitInForce(timeout, Choices{}.Rights()...)
	return workflow.Computed(all.Name(), func(ctx context.Context, step *workflow.Step) ([]workflow.Task, error) {
		recorded, err := recordedApproval(ctx, step)
		rights := Choices{Generator: recorded.Mode, TokenApprover: recorded.TokenApprover}.Rights()
		return []workflow.Task{rbac.WaitInForce(timeout, rights...)}, err
	}, all).WithRemoval(nil).WithPermissions(choices.ReadPermission)
}

// recordedApproval returns the mode and the token approver, as the run has read them.
func recordedApproval(ctx context.Context, step *workflow.Step) (rbac.GeneratorOptions, error) {
	record, err := choices.Current(ctx, step)
	values := record.Of(choices.Generator)
	return rbac.GeneratorOptions{Mode: rbac.Mode(values[choices.Mode]), TokenApprover: rbac.TokenApprover(values[choices.TokenApprover])}, err
}
