package bootstrap

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// resync is how often a loop should look for changes that no event tells it of.
const resync = 10 * time.Minute

// Result is the outcome of one pass of [Reconcile].
type Result struct {
	Report workflow.Report
	// Command is that of the Config's standing token, or nil if there is none.
	Command *Command
	// NoCommand is [ErrNoGenerator] or [ErrNoDiscovery] if the control plane's choices rule out the command. That is no failure.
	NoCommand error
	// RenewAt is when a pass will replace the Command's token.
	RenewAt time.Time
	// RequeueAfter is how long to wait for the next pass: until RenewAt, and ten minutes at most. It is never zero.
	RequeueAfter time.Duration
}

// Reconcile is one pass of a reconcile loop. It runs [Tasks], and returns the `karmadactl register`
// command of cfg.Standing, if that is set. Where the command cannot work, under rbac.None or
// with no anonymous read, it withdraws that token, since a plain token bypasses invitations.
//
// If a task fails, no first token is made. One that members may already have is still renewed,
// and its Command comes with the error. Reconcile waits for nothing; see [WaitReady].
func Reconcile(ctx context.Context, client kubernetes.Interface, cfg Config, opts ...workflow.Option) (Result, error) {
	result, tasks := Result{RequeueAfter: resync}, Tasks(cfg)
	var err error
	if cfg.Standing == nil {
		result.Report, err = workflow.Run(ctx, client, tasks, opts...)
		return result, err
	}

	standing, started := cfg.Standing.Task(), false
	keep := workflow.Func(standing.Name(), func(ctx context.Context, step *workflow.Step) error {
		started = true
		return result.keepToken(ctx, step, cfg)
	}, standing, invalidIf(standing.Name(), checkCanRegister(cfg.Standing.Groups, cfg.Standing.Usages))).WithLabels(cfg.ObjectLabels())
	at := slices.IndexFunc(tasks, func(t workflow.Task) bool { return t.Name() == standing.Name() })
	tasks[at] = keep
	result.Report, err = workflow.Run(ctx, client, tasks, opts...)
	if err == nil || started || errors.Is(err, workflow.ErrInvalid) || errors.Is(err, ErrNotKarmada) {
		return result, err
	}

	if _, _, currentErr := cfg.Standing.Current(ctx, client); currentErr != nil {
		return result, err
	}
	// The other tasks stay by name, since opts may skip some.
	for i, t := range tasks {
		tasks[i] = workflow.Objects(t.Name())
	}
	tasks[at] = keep
	renewal, renewalErr := workflow.Run(ctx, client, tasks, opts...)
	result.Report.Entries = append(result.Report.Entries, renewal.Entries...)
	return result, errors.Join(err, renewalErr)
}

func (r *Result) keepToken(ctx context.Context, step *workflow.Step, cfg Config) error {
	recorded, err := choices.Get(ctx, step, choices.Generator, choices.Anonymous)
	if err != nil {
		return err
	}
	standing := []workflow.Task{cfg.Standing.Task()}
	r.NoCommand = whyNoRegister(rbac.Mode(recorded.Mode), recorded.NoAnonymousRead)
	if r.NoCommand != nil {
		_, err := step.Remove(ctx, standing, workflow.All())
		return err
	}
	if _, err := step.Run(ctx, standing); err != nil || step.DryRun {
		return err
	}
	token, renewAt, err := cfg.Standing.Current(ctx, step.Client)
	if err != nil {
		return err
	}
	command, err := readCommand(ctx, step.Client, token)
	if err != nil {
		return err
	}
	now := time.Now
	if cfg.Standing.Now != nil {
		now = cfg.Standing.Now
	}
	r.Command, r.RenewAt = &command, renewAt
	// To controller-runtime, zero would mean never.
	r.RequeueAfter = min(max(renewAt.Sub(now()), time.Second), resync)
	return nil
}

// invalidIf returns a task that does nothing, and is invalid if err is not nil.
func invalidIf(name string, err error) workflow.Task {
	if err != nil {
		return workflow.Invalid(name, err)
	}
	return workflow.Objects(name)
}
