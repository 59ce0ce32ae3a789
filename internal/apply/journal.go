package apply

import (
	"cmp"
	"context"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Journal is the list of the objects that a run has created, by their UIDs.
// Its zero value is ready to use, and a nil one notes nothing.
type Journal struct {
	mu      sync.Mutex
	entries []creation
}

type creation struct {
	ref Ref
	// run has the client and the labels with which the object was made.
	run  Run
	kind *Kind
	// stored has the UID and the finalizers in the server's reply, and is empty if there was none.
	stored metav1.ObjectMeta
	// whyKept, if set, says why the object cannot be deleted.
	whyKept string
	// recorded is true if a Func, and not the engine, says that it created the object.
	recorded bool
}

type journalKey struct{}

// WithJournal makes j, which may be nil, the journal of whatever is done with the context.
func WithJournal(ctx context.Context, j *Journal) context.Context {
	return context.WithValue(ctx, journalKey{}, j)
}

// JournalOf returns the journal of ctx, or nil.
func JournalOf(ctx context.Context) *Journal {
	j, _ := ctx.Value(journalKey{}).(*Journal)
	return j
}

func (j *Journal) add(c creation) {
	if j != nil {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.entries = append(j.entries, c)
	}
}

// Created notes the server's reply to a create.
func (j *Journal) Created(r Run, k *Kind, stored Object) {
	r.All = true
	j.add(creation{ref: k.Ref(stored.GetNamespace(), stored.GetName()), run: r, kind: k, stored: metav1.ObjectMeta{UID: stored.GetUID(), Finalizers: stored.GetFinalizers()}})
}

// note takes in a job that has, or may have, created its object.
func (j *Journal) note(job *job) {
	c := creation{ref: job.Ref(), run: *job.run, kind: job.Kind}
	_, replaces := job.run.Memory.deleted.LoadAndDelete(job.run.place(job.Key()))
	switch {
	case replaces:
		// An object of this name was there before the run.
	case job.createdAs != nil:
		j.Created(c.run, c.kind, job.createdAs)
	case job.missed:
		// Where the reply was lost, only the labels can tell that the object is this run's.
		c.run.All = false
		j.add(c)
	default:
		c.whyKept = "the reply to its create was lost, so it may have been there before"
		j.add(c)
	}
}

// Recorded notes an object that a Func says it has created.
func (j *Journal) Recorded(r Run, ref Ref) {
	r.All = true
	c := creation{ref: ref, run: r, recorded: true, whyKept: "the task made it with a client of its own"}
	c.kind = findBuiltIn(func(k *Kind) bool { return k.gvk.Group == ref.Group && k.resource == ref.Resource })
	if c.kind != nil {
		c.ref, c.whyKept = c.kind.Ref(ref.Namespace, ref.Name), ""
	}
	j.add(c)
}

// Undo deletes what the journal holds, last first, and calls done for each object. It stops at the first
// failure, since an earlier object may be what makes a later one safe, and returns that object's task with the error.
func (j *Journal) Undo(ctx context.Context, dryRun bool, done func(result Result, total int)) (task string, err error) {
	j.mu.Lock()
	entries := slices.Clone(j.entries)
	j.mu.Unlock()
	// What a Func has both run and recorded is deleted once, by its UID.
	tasks, exact := map[Ref]string{}, sets.New[Ref]()
	for _, c := range entries {
		if c.recorded {
			tasks[c.ref] = c.run.Task
		} else {
			exact.Insert(c.ref)
		}
	}
	entries = slices.DeleteFunc(entries, func(c creation) bool { return c.recorded && exact.Has(c.ref) })

	memory := &Memory{}
	for _, c := range slices.Backward(entries) {
		r := c.run
		r.Task, r.Removing, r.DryRun, r.Memory = cmp.Or(tasks[c.ref], r.Task), true, dryRun, memory
		r.Done = func(result Result) { done(result, len(entries)) }
		if c.whyKept != "" {
			r.Done(Result{Task: r.Task, Ref: c.ref, Action: Kept, Note: c.whyKept})
			continue
		}
		stub := &metav1.PartialObjectMetadata{ObjectMeta: c.stored}
		stub.Namespace, stub.Name = c.ref.Namespace, c.ref.Name
		// With the UID as a precondition the delete needs no read, which the caller may not be allowed.
		undo := job{Declaration: Declaration{Kind: c.kind, want: stub}, run: &r, live: stub, seen: stub.UID != "" && !dryRun && c.kind.stage != definitionStage}
		if err := undo.do(ctx); err != nil {
			return r.Task, err
		}
	}
	return "", nil
}
