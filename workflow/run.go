package workflow

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
)

// Run checks the input of every task, then runs them in order and stops at the
// first that fails. It returns the report so far with any error.
func Run(ctx context.Context, client kubernetes.Interface, tasks []Task, opts ...Option) (Report, error) {
	return newRun(client, opts).execute(ctx, tasks, applying)
}

// Remove undoes the tasks, last first. It deletes the declared objects that have
// [ManagedLabel], reports the others as [Kept], and never deletes a Namespace.
func Remove(ctx context.Context, client kubernetes.Interface, tasks []Task, opts ...Option) (Report, error) {
	return newRun(client, opts).execute(ctx, tasks, removing)
}

type direction bool

const (
	applying direction = false
	removing direction = true
)

// run is one call of Run or Remove.
type run struct {
	options
	client kubernetes.Interface
	// parent is the step of the Func that made the call, if one did.
	parent *Step
	*learned
}

// learned is what a run has found out about the server. Nested runs share it.
type learned struct {
	// expectEmpty is set by a miss, and cleared by an AlreadyExists.
	expectEmpty atomic.Bool
	// gone holds the objectKeys that a dry run would have deleted by now.
	gone sync.Map
}

func newRun(client kubernetes.Interface, opts []Option) *run {
	r := &run{options: options{concurrency: defaultConcurrency}, client: client, learned: &learned{}}
	return r.with(opts)
}

func (r *run) with(opts []Option) *run {
	for _, opt := range opts {
		if opt != nil {
			opt(&r.options)
		}
	}
	return r
}

func (r *run) execute(ctx context.Context, tasks []Task, dir direction) (Report, error) {
	report := Report{DryRun: r.dryRun, Entries: []Entry{}}
	tasks, err := validate(tasks, r.skip)
	if r.concurrency < 1 {
		err = errors.Join(err, fmt.Errorf("concurrency is %d, and must be at least 1", r.concurrency))
	}
	if r.client == nil {
		err = errors.Join(err, errors.New("the client is nil"))
	}
	if err != nil {
		return report, invalid(err)
	}
	if dir == removing {
		slices.Reverse(tasks)
	}
	for _, t := range tasks {
		err := ctx.Err()
		if err == nil {
			err = r.executeTask(ctx, t, dir, &report)
		}
		if err == nil {
			// A Func may not have looked, and a cancelled run is no success.
			err = ctx.Err()
		}
		if err != nil && r.parent == nil {
			err = taskError(t.name, err)
		}
		if err != nil {
			return report, err
		}
	}
	return report, ctx.Err()
}

func (r *run) executeTask(ctx context.Context, t Task, dir direction, report *Report) error {
	fn := t.apply
	if dir == removing {
		if fn = t.remove; fn == nil && t.apply != nil {
			report.PassedOver = append(report.PassedOver, t.name)
			return nil
		}
	}
	step := &Step{
		Client: r.client, DryRun: r.dryRun, All: r.all, Labels: t.ownLabels(),
		run: r, report: report, task: t.name, total: len(t.declared), log: klog.FromContext(ctx),
	}
	if r.parent != nil {
		step.task, step.Labels = r.parent.task, overlay(r.parent.Labels, step.Labels)
		r.parent.expect(step.total)
	} else if r.progress != nil {
		r.progress(Progress{Task: t.name, Total: step.total})
	}
	if fn != nil {
		return fn(ctx, step)
	}
	return step.reconcile(ctx, t.declared, dir)
}
