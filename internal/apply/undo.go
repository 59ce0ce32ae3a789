package apply

import (
	"context"
	"unique"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
)

// Len returns the number of objects that Undo goes through.
func (j *Journal) Len() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.entries)
}

// Undo deletes what the journal holds, last first. It stops at the first failure,
// since an earlier object may be what makes a later one safe, and returns that
// object's task with the error.
func (j *Journal) Undo(ctx context.Context, dryRun bool, done func(Result)) (task string, err error) {
	ctx, memory := WithJournal(ctx, nil), &Memory{}
	for _, c := range j.snapshot() {
		r := c.run
		r.Removing, r.DryRun, r.Memory, r.Done = true, dryRun, memory, done
		switch {
		case c.kind == nil:
			done(Result{Task: r.Task, Ref: c.ref, Action: Kept, Note: "the task made it with a client of its own"})
			continue
		case c.evidence == unknown:
			done(Result{Task: r.Task, Ref: c.ref, Action: Kept, Note: "the reply to its create was lost, so it may have been there before"})
			continue
		}
		// Where the reply was lost, only the labels can tell that the object is this run's.
		r.All = c.evidence != likely
		stub := &metav1.PartialObjectMetadata{ObjectMeta: c.stored}
		stub.Namespace, stub.Name = c.ref.Namespace, c.ref.Name
		a := attempt{job: &job{Declaration: Declaration{kind: c.kind, want: stub}, run: &r}, only: stub.UID}
		// With the UID as a precondition the delete needs no read, which the caller may not be allowed.
		if stub.UID != "" && !dryRun && c.kind.stage != definitionStage {
			a.seen, a.live = true, stub
		}
		if err := a.do(ctx); err != nil {
			return r.Task, err
		}
	}
	return "", nil
}

func keyOf(ref Ref) Key {
	return Key{unique.Make(schema.GroupKind{Group: ref.Group, Kind: ref.Kind}), ref.Namespace, ref.Name}
}

// builtInFor returns the most stable version of the built-in kind that ref names, or nil.
func builtInFor(ref Ref) *kind {
	var best *kind
	for _, k := range builtIn().byGVK {
		if k.gvk.Group == ref.Group && k.resource == ref.Resource &&
			(best == nil || version.CompareKubeAwareVersionStrings(k.gvk.Version, best.gvk.Version) > 0) {
			best = k
		}
	}
	return best
}
