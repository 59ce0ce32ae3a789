package workflow

import (
	"context"
	"fmt"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
)

// Step is what a [Func] is given: the client, the options of the run, and the way
// into its report. It is valid until the function returns.
type Step struct {
	Client kubernetes.Interface
	// DryRun is true if the function must write nothing.
	DryRun bool
	// All is true if a removal is to take what others made, too.
	All bool
	// Labels belong on any object that the function creates by itself.
	Labels map[string]string

	run     *run
	task    string
	log     klog.Logger
	journal *apply.Journal

	mu          sync.Mutex
	report      *Report
	done, total int
}

// Run runs tasks as part of this step: with its labels and options, and into
// its report. It also returns their part of that report. With [DryRun], in a run
// that is not dry itself, it is [Step.Preview].
func (s *Step) Run(ctx context.Context, tasks []Task, opts ...Option) (Report, error) {
	return s.nested(ctx, tasks, opts, applying)
}

// Remove is [Step.Run] for a removal.
func (s *Step) Remove(ctx context.Context, tasks []Task, opts ...Option) (Report, error) {
	return s.nested(ctx, tasks, opts, removing)
}

// Preview returns what [Step.Run] would do. It writes nothing, and leaves no trace
// in the step's report or progress.
func (s *Step) Preview(ctx context.Context, tasks []Task, opts ...Option) (Report, error) {
	return s.Run(ctx, tasks, append(slices.Clip(opts), preview)...)
}

// PreviewRemoval is [Step.Preview] for [Step.Remove].
func (s *Step) PreviewRemoval(ctx context.Context, tasks []Task, opts ...Option) (Report, error) {
	return s.Remove(ctx, tasks, append(slices.Clip(opts), preview)...)
}

// Owns reports whether obj was created by a run with this step's [Owner].
func (s *Step) Owns(obj metav1.Object) bool { return apply.Owns(s.Labels, obj) }

func preview(o *options) { o.preview = true }

func (s *Step) nested(ctx context.Context, tasks []Task, opts []Option, dir direction) (Report, error) {
	inherited := s.run.options
	inherited.skip, inherited.preview = nil, false
	r := &run{options: inherited.with(opts), client: s.run.client, parent: s, memory: s.run.memory}
	if r.preview || r.dryRun && !s.run.dryRun {
		r.preview, r.dryRun, r.memory = true, true, r.memory.Scratch()
		defer s.run.memory.Learn(r.memory)
		return r.execute(ctx, tasks, dir)
	}
	report, err := r.execute(ctx, tasks, dir)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.report.Entries = append(s.report.Entries, report.Entries...)
	s.report.Warnings = append(s.report.Warnings, report.Warnings...)
	return report, err
}

// Record reports what the function did to an object by itself. It fills in e.Task.
func (s *Step) Record(e Entry) {
	e.Task = s.task
	if e.Action == Created && !s.DryRun {
		s.journal.Recorded(s.engine(), apply.Ref(e.Ref))
	}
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

func (s *Step) engine() apply.Run {
	return apply.Run{Client: s.run.client, Task: s.task, Labels: s.Labels, DryRun: s.DryRun, All: s.All, Concurrency: s.run.concurrency, Memory: s.run.memory}
}

// outermost returns the step that progress is counted in, or nil inside a preview.
func (s *Step) outermost() *Step {
	for ; s.run.parent != nil; s = s.run.parent {
		if s.run.preview {
			return nil
		}
	}
	return s
}

// expect adds a nested run's objects to the total of the outermost step.
func (s *Step) expect(objects int) {
	s = s.outermost()
	if s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.total += objects
	}
}

// announce tells the log and the progress callback of an entry as it happens.
// The report gets it later, in a stable order.
func (s *Step) announce(e Entry) {
	s = s.outermost()
	if s == nil {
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
