package workflow

import (
	"context"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// objectsPerWorker keeps small tasks sequential. There, what one request teaches
// the next saves more than overlapping them would.
const objectsPerWorker = 4

// job is the work on one declared object.
type job struct {
	declaration
	step *Step
	dir  direction

	// seen is true if live, which may be nil, came from a list and has not been acted on.
	seen bool
	live Object

	// outcome has no action until the job is done.
	outcome change
}

// reconcile applies or removes the objects of one task, stage by stage.
func (s *Step) reconcile(ctx context.Context, declared []declaration, dir direction) error {
	jobs := make([]job, len(declared))
	stages := make([][]*job, bindingStage+1)
	for i, d := range declared {
		jobs[i] = job{declaration: d, step: s, dir: dir}
		stages[d.kind.stage] = append(stages[d.kind.stage], &jobs[i])
	}
	if dir == removing {
		slices.Reverse(stages)
	}

	err := s.survey(ctx, jobs)
	for _, stage := range stages {
		if err == nil {
			err = s.work(ctx, stage)
		}
	}

	first := len(s.report.Entries)
	s.report.Entries = slices.Grow(s.report.Entries, len(jobs))
	for i := range jobs {
		if jobs[i].outcome.action != "" {
			s.report.Entries = append(s.report.Entries, jobs[i].entry())
		}
	}
	if dir == removing {
		slices.Reverse(s.report.Entries[first:])
	}
	return err
}

// work does the jobs that the survey left. After a failure it starts no more,
// but lets those in flight finish, so that the report holds every write.
func (s *Step) work(ctx context.Context, jobs []*job) error {
	jobs = slices.DeleteFunc(jobs, func(j *job) bool { return j.outcome.action != "" })
	var (
		workers errgroup.Group
		next    atomic.Int64
	)
	for range min(s.run.concurrency, (len(jobs)+objectsPerWorker-1)/objectsPerWorker) {
		workers.Go(func() error {
			for i := int(next.Add(1)) - 1; i < len(jobs); i = int(next.Add(1)) - 1 {
				if err := jobs[i].do(ctx); err != nil {
					next.Store(int64(len(jobs)))
					return err
				}
			}
			return nil
		})
	}
	return workers.Wait()
}

func (j *job) finish(c change) {
	// The report needs neither object, and a fleet has many.
	c.next, j.live = nil, nil
	j.outcome = c
	j.step.announce(j.entry())
}

func (j *job) entry() Entry {
	return Entry{Task: j.step.task, Ref: j.ref(), Action: j.outcome.action, Diff: j.outcome.diff, Note: j.outcome.note}
}

func (j *job) decide(live Object) (change, error) {
	if _, gone := j.step.run.gone.Load(j.key()); gone {
		live = nil
	}
	if j.dir == removing {
		return j.planRemoval(live, j.step.All), nil
	}
	return j.plan(live, j.step.Labels)
}
