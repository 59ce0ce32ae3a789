package bootstrap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/identify"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// IssueOptions describe a token for [Issue]. Only Deliver is required.
type IssueOptions struct {
	// Config gives the token its Owner and Labels, so that [Remove] of that Config takes it. Nothing else of it is used.
	Config Config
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

// Issue stores a new token and delivers it. If anything fails, Deliver included, it takes the token
// back, so that none is left which nobody has seen. The report warns where a plain token can claim
// any member's name, and where the control plane has an owner and the token gets none.
func Issue(ctx context.Context, client kubernetes.Interface, opts IssueOptions, runOpts ...workflow.Option) (report workflow.Report, err error) {
	generated := opts.Spec.Token.IsZero()
	if generated {
		opts.Spec.Token, err = tokens.Generate()
		if err != nil {
			return report, err
		}
	}
	if err := opts.Validate(); err != nil {
		return report, err
	}

	command, isNew, dryRun := Command{Token: opts.Spec.Token}, false, false
	store := tokens.Ensure(opts.Spec)
	tasks := append(slices.Clone(opts.Before), workflow.Func(store.Name(), func(ctx context.Context, step *workflow.Step) (err error) {
		dryRun = step.DryRun
		if opts.Register && !dryRun {
			command, err = opts.command(ctx, step.Client)
			if err != nil {
				return err
			}
		}
		if err := opts.warn(ctx, step); err != nil {
			return err
		}
		// A token that the caller gave may be in use already, and is then not ours to take back.
		var existing *corev1.Secret
		if !generated {
			existing, err = findToken(ctx, step.Client, command.Token)
			if err != nil {
				return err
			}
		}
		isNew = existing == nil && !dryRun
		_, err = step.Run(ctx, []workflow.Task{store})
		return err
	}, store).WithLabels(opts.Config.ObjectLabels()))
	if opts.Register && opts.Wait > 0 {
		tasks = append(tasks, WaitReady(command.Token, opts.Wait)...)
	}

	report, err = workflow.Run(ctx, client, tasks, runOpts...)
	if err == nil && !dryRun {
		err = opts.Deliver(command)
	}
	if err != nil && isNew {
		discarded, discardErr := tokens.Discard(ctx, client, opts.Spec.Token)
		report.Entries, err = append(report.Entries, discarded.Entries...), errors.Join(err, discardErr)
	}
	return report, err
}

func (o IssueOptions) warn(ctx context.Context, step *workflow.Step) error {
	if step.Labels[workflow.OwnerLabel] == "" {
		// The token can be stored by a caller who may not read cluster-info.
		if live, _ := findClusterInfo(ctx, step.Client); live != nil && live.Labels[workflow.OwnerLabel] != "" {
			step.Warnf("the token has no owner, so a removal by %q, the owner of cluster-info, will leave it", live.Labels[workflow.OwnerLabel])
		}
	}
	if !o.Spec.IsPlain() {
		return nil
	}
	recorded, err := choices.Get(ctx, step, choices.Generator)
	switch {
	case err != nil:
	case recorded.Mode == choices.Wildcard:
		step.Warnf("whoever has this token can become an admin, and so can claim any member's name, since the generator's mode is wildcard")
	case recorded.KarmadaApproves():
		step.Warnf("whoever has this token can claim any member's name and read its stored credentials, since Karmada approves it; invitations and the controller prevent that")
	}
	return err
}

// Validate returns the problems with o but those of Spec and Before, which the run
// finds before its first request. The error matches workflow.ErrInvalid.
func (o IssueOptions) Validate() error {
	problems := []error{Command{ClusterName: o.ClusterName, ClusterNamespace: o.ClusterNamespace, AgentImage: o.AgentImage}.checkOptional()}
	if o.Deliver == nil {
		problems = append(problems, errors.New("the function Deliver is nil"))
	}
	if o.Register {
		problems = append(problems, checkCanRegister(o.Spec.Groups, o.Spec.Usages))
	}
	if err := errors.Join(problems...); err != nil {
		return fmt.Errorf("%w: %w", workflow.ErrInvalid, err)
	}
	return nil
}

// checkCanRegister checks the groups and usages of a token that is to be made. An empty list is the default, which will do.
func checkCanRegister(groups, usages []string) error {
	var groupsErr, usagesErr error
	if len(groups) > 0 && !slices.Contains(groups, tokens.Group) {
		groupsErr = errors.New("groups: the register command works only for a token in " + tokens.Group)
	}
	if len(usages) > 0 && (!slices.Contains(usages, "signing") || !slices.Contains(usages, "authentication")) {
		usagesErr = errors.New("usages: the register command needs both signing and authentication")
	}
	return errors.Join(groupsErr, usagesErr)
}

func (o IssueOptions) command(ctx context.Context, client kubernetes.Interface) (Command, error) {
	command, err := readCommand(ctx, client, o.Spec.Token)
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
	return append(needs, identify.Permission), err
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
		recorded, err := choices.Get(ctx, step, choices.Generator)
		rights := Choices{Generator: rbac.Mode(recorded.Mode), TokenApprover: rbac.TokenApprover(recorded.TokenApprover)}.Rights()
		return []workflow.Task{rbac.WaitInForce(timeout, rights...)}, err
	}, all).WithRemoval(nothing).WithPermissions(choices.ReadPermission)
}
