package workflow

import (
	"context"
	"fmt"
	"sync"

	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
)

// Step is what a [Func] is given: the client, the terms of the run, and the way
// into its report. It is valid until the function returns.
type Step struct {
	Client kubernetes.Interface
	// DryRun is true if the function must write nothing.
	DryRun bool
	// All is true if a removal is to take what others made, too.
	All bool
	// Labels belong on any object that the function creates by itself.
	Labels map[string]string

	run  *run
	task string
	log  klog.Logger

	mu          sync.Mutex
	report      *Report
	done, total int
}

// Run runs tasks as part of this step: with its labels and options, and into
// its report. It also returns their part of that report.
func (s *Step) Run(ctx context.Context, tasks []Task, opts ...Option) (Report, error) {
	return s.nested(ctx, tasks, opts, applying)
}

// Remove is [Step.Run] for a removal.
func (s *Step) Remove(ctx context.Context, tasks []Task, opts ...Option) (Report, error) {
	return s.nested(ctx, tasks, opts, removing)
}

func (s *Step) nested(ctx context.Context, tasks []Task, opts []Option, dir direction) (Report, error) {
	r := *s.run
	r.parent, r.skip = s, nil
	report, err := r.with(opts).execute(ctx, tasks, dir)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.report.Entries = append(s.report.Entries, report.Entries...)
	s.report.Warnings = append(s.report.Warnings, report.Warnings...)
	return report, err
}

// Record reports what the function did to an object by itself. It fills in e.Task.
func (s *Step) Record(e Entry) {
	e.Task = s.task
	s.expect(1)
	s.announce(e)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.report.Entries = append(s.report.Entries, e)
}

// Warnf adds a warning to the report. The arguments are those of fmt.Sprintf.
func (s *Step) Warnf(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.report.Warnings = append(s.report.Warnings, fmt.Sprintf(format, args...))
}

// expect adds a nested run's objects to the total of the outermost step.
func (s *Step) expect(objects int) {
	for s.run.parent != nil {
		s = s.run.parent
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.total += objects
}

// announce tells the log and the progress callback of an entry as it happens.
// The report gets it later, in a stable order.
func (s *Step) announce(e Entry) {
	if s.run.parent != nil {
		s.run.parent.announce(e)
		return
	}
	if e.Changed() {
		s.log.V(2).Info("Changed an object", "task", e.Task, "object", e.Ref.String(), "action", e.Action, "dryRun", s.DryRun)
	}
	if s.run.progress == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.done++
	shown := e
	s.run.progress(Progress{Task: s.task, Entry: &shown, Done: s.done, Total: s.total})
}
