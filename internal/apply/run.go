package apply

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/kubernetes"
)

// objectsPerWorker keeps small tasks sequential. There, what one request teaches
// the next saves more than overlapping them would.
const objectsPerWorker = 4

// Run applies or removes the objects of one task.
type Run struct {
	Client kubernetes.Interface
	Task   string
	// Labels go on the objects that the run creates, and say which are its own.
	Labels                map[string]string
	Removing, DryRun, All bool
	// CreateOnly reads nothing, and takes AlreadyExists for success.
	CreateOnly bool
	// BeforeUpdate, if set, may change what an existing object is about to become.
	BeforeUpdate func(live, next Object)
	Concurrency  int
	Memory       *Memory
	// Done, if set, is called as each object is done, from any goroutine.
	Done func(Result)
}

// Result is what happened to one object.
type Result struct {
	Task   string
	Ref    Ref
	Action Action
	Diff   []string
	Note   string
}

// RequestError is a request that failed. The runner turns it into a workflow.Error.
type RequestError struct {
	Verb string
	Ref  Ref
	Err  error
}

func (f *RequestError) Error() string { return f.Verb + " " + f.Ref.String() + ": " + f.Err.Error() }
func (f *RequestError) Unwrap() error { return f.Err }

// Memory is what the tasks of one workflow have found out about the server. Its zero value is ready to use.
type Memory struct {
	// expectEmpty is set by a miss, and cleared by an AlreadyExists.
	expectEmpty atomic.Bool
	// gone holds the Key of each object that a dry run would have deleted by now.
	gone sync.Map
	// definitions holds a Definition by GroupKind for each CRD that was declared.
	definitions sync.Map
	outer       *Memory
}

// Scratch returns a memory for a preview, which sees what m has deleted and deletes nothing in it.
func (m *Memory) Scratch() *Memory {
	scratch := &Memory{outer: m}
	for kind, definition := range m.definitions.Range {
		scratch.definitions.Store(kind, definition)
	}
	return scratch
}

// empty returns the one expectEmpty that a run shares with its previews.
func (m *Memory) empty() *atomic.Bool {
	for m.outer != nil {
		m = m.outer
	}
	return &m.expectEmpty
}

func (m *Memory) isGone(key Key) bool {
	_, gone := m.gone.Load(key)
	return gone || m.outer != nil && m.outer.isGone(key)
}

// job is the work on one declared object.
type job struct {
	Declaration
	run *Run

	// seen is true if live, which may be nil, was read earlier and has not been acted on.
	seen bool
	live Object

	// outcome has no action until the job is done.
	outcome change
}

// Do works through the declarations stage by stage. Whether or not it fails, it
// then hands the results to collect in the order declared, or for a removal in reverse.
func (r *Run) Do(ctx context.Context, declared []Declaration, collect func(Result)) error {
	declared, err := Resolve(ctx, r.Client, r.Memory, declared)
	if err != nil {
		return err
	}
	jobs := make([]job, len(declared))
	stages := make([][]*job, extensionStage+1)
	for i, d := range declared {
		jobs[i] = job{Declaration: d, run: r}
		stages[d.kind.stage] = append(stages[d.kind.stage], &jobs[i])
	}
	if r.Removing {
		slices.Reverse(stages)
	}

	if !r.blind() {
		err = r.survey(ctx, jobs)
	}
	for _, stage := range stages {
		if err == nil {
			left := slices.DeleteFunc(stage, func(j *job) bool { return j.outcome.action != "" })
			workers := min(r.Concurrency, (len(left)+objectsPerWorker-1)/objectsPerWorker)
			err = parallel(workers, len(left), func(i int) error { return (&attempt{job: left[i]}).do(ctx) })
		}
	}

	for i := range jobs {
		if r.Removing {
			i = len(jobs) - 1 - i
		}
		if jobs[i].outcome.action != "" {
			collect(jobs[i].result())
		}
	}
	return err
}

// blind is true of a run that sends creates and nothing else.
func (r *Run) blind() bool { return r.CreateOnly && !r.Removing && !r.DryRun }

func (j *job) finish(c change) {
	// The report needs neither object, and a fleet has many.
	c.next, j.live = nil, nil
	if j.outcome = c; j.run.Done != nil {
		j.run.Done(j.result())
	}
}

func (j *job) result() Result {
	return Result{Task: j.run.Task, Ref: j.Ref(), Action: j.outcome.action, Diff: j.outcome.diff, Note: j.outcome.note}
}

func (j *job) decide(live Object) (change, error) {
	if j.run.DryRun && j.run.Memory.isGone(j.Key()) {
		live = nil
	}
	if j.run.Removing {
		action, note := Removal(j.Ref(), live, j.run.Labels, j.run.All)
		return change{action: action, note: note}, nil
	}
	if !j.run.CreateOnly {
		return j.plan(live, j.run.Labels, j.run.BeforeUpdate)
	}
	if live != nil {
		return existing, nil
	}
	return j.plan(nil, WithoutOwnership(j.run.Labels), nil)
}
