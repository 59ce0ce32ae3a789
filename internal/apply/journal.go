package apply

import (
	"context"
	"reflect"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
)

// Journal notes the objects that a run creates. Its zero value is ready to use, and a nil one notes nothing.
type Journal struct {
	mu      sync.Mutex
	entries []*creation
	// byKey holds nil for an object that the run deleted before it created any of that name.
	byKey map[journalKey]*creation
}

type journalKey struct {
	Key
	// client tells the objects of two clusters apart.
	client kubernetes.Interface
}

// evidence says how sure it is that the run created an object.
type evidence int

const (
	// unknown is a create whose reply was lost, sent without a read before it.
	unknown evidence = iota
	// likely is a create whose reply was lost, of an object that was missing.
	likely
	// claimed is the word of a Func that made its own request.
	claimed
	// confirmed is the server's reply to the create.
	confirmed
)

type creation struct {
	// kind is nil if there is no client for ref.
	kind     *kind
	ref      Ref
	run      Run
	evidence evidence
	// stored is the metadata in the server's reply.
	stored metav1.ObjectMeta
}

type journalContextKey struct{}

// WithJournal makes j, which may be nil, the journal of whatever is done with the context.
func WithJournal(ctx context.Context, j *Journal) context.Context {
	return context.WithValue(ctx, journalContextKey{}, j)
}

// JournalOf returns the journal of ctx, or nil.
func JournalOf(ctx context.Context) *Journal {
	j, _ := ctx.Value(journalContextKey{}).(*Journal)
	return j
}

// created notes a create. stored is nil if the reply was lost.
func (j *Journal) created(a *attempt, c change, stored Object) {
	if j == nil {
		return
	}
	entry := creation{kind: a.kind, ref: a.Ref()}
	if !isNil(stored) {
		entry.confirm(stored)
	} else if a.missed {
		entry.evidence = likely
	}
	j.note(a.run, a.Key(), entry, c.action == Created)
}

// Created notes an object that r made through source, by other means than the engine.
func (j *Journal) Created(r *Run, source *Source, resource string, stored *unstructured.Unstructured) {
	if j == nil {
		return
	}
	k := source.kind(stored.GroupVersionKind(), resource, stored.GetNamespace() != "")
	entry := creation{kind: k, ref: k.ref(stored.GetNamespace(), stored.GetName())}
	entry.confirm(stored)
	j.note(r, k.key(stored), entry, true)
}

// Recorded notes what a Func says that it did to an object.
func (j *Journal) Recorded(r *Run, ref Ref, action Action) {
	if j == nil || action != Created && action != Deleted {
		return
	}
	k := builtInFor(ref)
	if k != nil {
		ref.Kind = k.gvk.Kind
	}
	if key := keyOf(ref); action == Deleted {
		j.deleted(r.Client, key)
	} else {
		j.note(r, key, creation{kind: k, ref: ref, evidence: claimed}, true)
	}
}

func (c *creation) confirm(stored Object) {
	c.evidence, c.stored = confirmed, metav1.ObjectMeta{UID: stored.GetUID(), Finalizers: stored.GetFinalizers()}
}

// note adds an entry, or improves the one that is there. isNew is false for the second half of a recreation.
func (j *Journal) note(r *Run, key Key, entry creation, isNew bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	entry.run = Run{Client: r.Client, Task: r.Task, Labels: r.Labels}
	at := j.at(r.Client, key)
	switch earlier, known := j.byKey[at]; {
	case !known && isNew:
		j.byKey[at], j.entries = &entry, append(j.entries, &entry)
	case earlier != nil && entry.evidence >= earlier.evidence:
		*earlier = entry
	case earlier != nil && earlier.run.Task == "":
		earlier.run.Task = r.Task
	}
}

// deleted notes that an object was there before, unless the run itself had created it.
func (j *Journal) deleted(client kubernetes.Interface, key Key) {
	if j == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if at := j.at(client, key); j.byKey[at] == nil {
		j.byKey[at] = nil
	}
}

func (j *Journal) at(client kubernetes.Interface, key Key) journalKey {
	if j.byKey == nil {
		j.byKey = map[journalKey]*creation{}
	}
	if client = request.Underlying(client); client != nil && !reflect.ValueOf(client).Comparable() {
		client = nil
	}
	return journalKey{key, client}
}

// snapshot returns the entries, last first.
func (j *Journal) snapshot() []creation {
	j.mu.Lock()
	defer j.mu.Unlock()
	entries := make([]creation, 0, len(j.entries))
	for _, entry := range slices.Backward(j.entries) {
		entries = append(entries, *entry)
	}
	return entries
}
