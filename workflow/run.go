package workflow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
)

// Run checks the input of every task, then runs them in order and stops at the
// first that fails. It returns the report so far with any error.
func Run(ctx context.Context, client kubernetes.Interface, tasks []Task, opts ...Option) (Report, error) {
	return start(ctx, client, tasks, opts, applying)
}

// Remove undoes the tasks, last first. It deletes the declared objects that a run
// with the same [Owner] created, reports the others as [Kept], and never deletes
// a Namespace, or a CRD that still has objects.
func Remove(ctx context.Context, client kubernetes.Interface, tasks []Task, opts ...Option) (Report, error) {
	report, err := start(ctx, client, tasks, opts, removing)
	for _, e := range report.Entries {
		owner, isAnothers := strings.CutPrefix(e.Note, apply.OtherOwnerNote)
		if warning := "objects were kept that belong to " + owner + "; to delete them, remove as that owner, or with the option to take all"; isAnothers && !slices.Contains(report.Warnings, warning) {
			report.Warnings = append(report.Warnings, warning)
		}
	}
	return report, err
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
	memory *apply.Memory
}

func start(ctx context.Context, client kubernetes.Interface, tasks []Task, opts []Option, dir direction) (Report, error) {
	var throttled atomic.Int64
	r := &run{options: newOptions(opts), client: client, memory: &apply.Memory{}}
	report, err := r.execute(request.CountThrottled(request.WithCache(ctx), &throttled), tasks, dir)
	if n := throttled.Load(); n > 0 {
		report.Warnings = append(report.Warnings, fmt.Sprintf("the API server is throttling requests, which slowed this run (retries: %d)", n))
	}
	return report, err
}

func (r *run) execute(ctx context.Context, tasks []Task, dir direction) (Report, error) {
	report := Report{DryRun: r.dryRun, Entries: []Entry{}}
	tasks, err := validate(tasks, r.options, true)
	if r.client == nil {
		err = invalid(errors.Join(err, errors.New("the client is nil")))
	}
	if err != nil {
		return report, err
	}
	ctx = r.context(ctx)
	if dir == removing {
		slices.Reverse(tasks)
	}
	for _, t := range tasks {
		err := ctx.Err()
		if err == nil {
			// A Func may not have looked at the context, and a cancelled run is no success.
			err = cmp.Or(r.executeTask(ctx, t, dir, &report), ctx.Err())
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
		fn = t.remove
	}
	if fn == nil && t.apply != nil {
		report.Skipped = append(report.Skipped, t.name)
		return nil
	}
	step := &Step{
		Client: r.client, DryRun: r.dryRun, All: r.all,
		run: r, report: report, task: t.name, total: len(t.objects.list), log: klog.FromContext(ctx), journal: apply.JournalOf(ctx),
	}
	if r.parent == nil {
		step.Labels = t.labelsUnder(nil, r.owner)
		if r.progress != nil {
			r.progress(Progress{Task: t.name, Total: step.total})
		}
	} else {
		step.task, step.Labels = r.parent.task, t.labelsUnder(r.parent.Labels, r.owner)
		step.expect(step.total)
	}
	if fn != nil {
		if request.HasRetryLimit(ctx) {
			// client-go's own retries would outlast the limit that the caller chose.
			step.Client = request.Once(r.client)
		}
		return fn(ctx, step)
	}

	engine := step.engine()
	engine.Source, engine.CreateOnly, engine.BeforeUpdate = t.objects.source, t.objects.createOnly, t.objects.beforeUpdate
	engine.Removing = dir == removing
	engine.Done = func(result apply.Result) { step.announce(entryOf(result)) }
	results, err := engine.Do(ctx, t.objects.list)
	report.Entries = slices.Grow(report.Entries, len(results))
	for _, result := range results {
		report.Entries = append(report.Entries, entryOf(result))
	}
	return public(err)
}
