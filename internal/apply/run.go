package apply

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
)

// Run applies or removes the objects of one task.
type Run struct {
	Client kubernetes.Interface
	// Source, if set, takes all requests in place of Client.
	Source *Source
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
	// expectEmpty is set by a NotFound, after which later objects skip the GET. An AlreadyExists clears it.
	expectEmpty atomic.Bool
	// deleted holds the place of each object that the workflow has deleted.
	deleted sync.Map
	// definitions holds a Definition by GroupKind for each CRD that was declared.
	definitions sync.Map
}

// place tells an object on the workflow's server from one of the same name that a task's own client reaches.
type place struct {
	Key
	ownClient bool
}

func (r *Run) place(key Key) place { return place{key, r.Source != nil} }

// isGone reports whether a dry run would have deleted the object by now.
func (r *Run) isGone(key Key) bool {
	inDryRun, _ := r.Memory.deleted.Load(r.place(key))
	return inDryRun == true
}

// Scratch returns a copy of m for a preview.
func (m *Memory) Scratch() *Memory {
	scratch := &Memory{}
	for place, inDryRun := range m.deleted.Range {
		scratch.deleted.Store(place, inDryRun)
	}
	for kind, definition := range m.definitions.Range {
		scratch.definitions.Store(kind, definition)
	}
	return scratch
}

// Learn takes in what a preview has found out in a scratch memory.
func (m *Memory) Learn(scratch *Memory) {
	if scratch.expectEmpty.Load() {
		m.expectEmpty.Store(true)
	}
}

// Do works through the declarations stage by stage. It returns the results in the
// order declared, or for a removal in reverse, also if it fails.
func (r *Run) Do(ctx context.Context, declared []Declaration) ([]Result, error) {
	declared, err := r.Resolve(ctx, declared)
	if err != nil {
		return nil, err
	}
	jobs := make([]*job, len(declared))
	stages := make([][]*job, extensionStage+1)
	for i, d := range declared {
		jobs[i] = &job{Declaration: d, run: r}
		stages[d.stage] = append(stages[d.stage], jobs[i])
	}
	if !r.blind() {
		lists := listings(declared)
		err = parallel(r.Concurrency, lists, func(l *listing) error { return r.survey(ctx, l, jobs) })
	}
	if r.Removing {
		slices.Reverse(stages)
		slices.Reverse(jobs)
	}
	for _, stage := range stages {
		if err != nil {
			break
		}
		stage = slices.DeleteFunc(stage, (*job).isDone)
		// Small tasks are sequential, since after one NotFound their later objects skip the GET.
		const objectsPerWorker = 4
		workers := min(r.Concurrency, (len(stage)+objectsPerWorker-1)/objectsPerWorker)
		err = parallel(workers, stage, func(j *job) error { return j.do(ctx) })
	}
	results := make([]Result, 0, len(jobs))
	for _, j := range jobs {
		if j.isDone() {
			results = append(results, *j.result)
		}
	}
	return results, err
}

// blind is true of a run that sends creates and nothing else.
func (r *Run) blind() bool { return r.CreateOnly && !r.Removing && !r.DryRun }

// listing is one list that stands in for the gets of several declarations.
type listing struct {
	*Kind
	// namespace is empty for a list across all of them.
	namespace string
	// members are indexes into the declarations.
	members []int
}

// listings returns the lists that are worth making, which is so from three objects of a kind.
func listings(declared []Declaration) []*listing {
	var all []*listing
	byKind := map[*Kind]*listing{}
	for i, d := range declared {
		l := byKind[d.Kind]
		if l == nil {
			l = &listing{Kind: d.Kind, namespace: d.want.GetNamespace()}
			byKind[d.Kind] = l
			all = append(all, l)
		}
		if l.namespace != d.want.GetNamespace() {
			l.namespace = metav1.NamespaceAll
		}
		l.members = append(l.members, i)
	}
	return slices.DeleteFunc(all, func(l *listing) bool {
		// No saving is worth reading every Secret on the server.
		return len(l.members) < 3 || l.resource == "secrets" && l.namespace == metav1.NamespaceAll
	})
}

// survey makes a list, and finishes the jobs that turn out to need no write. It keeps one page in memory.
func (r *Run) survey(ctx context.Context, l *listing, jobs []*job) error {
	pending := make(map[Key]*job, len(l.members))
	for _, i := range l.members {
		pending[jobs[i].Key()] = jobs[i]
	}
	visit := func(live Object) {
		j := pending[l.key(live)]
		if j == nil {
			return
		}
		delete(pending, j.Key())
		if c, err := j.plan(live); err == nil && (c.action == Unchanged || c.action == Kept) {
			j.finish(c)
		} else {
			// The copy lets go of the page.
			j.seen, j.live = true, clone(live)
		}
	}
	pages, complete := 0, true
	err := l.Client(r.Client, r.Source, l.namespace).List(ctx, metav1.ListOptions{}, visit, func() bool {
		// For a few objects among very many, stop once gets would have been cheaper.
		pages++
		complete = len(pending) > 0 && pages < len(l.members)
		return complete
	})
	switch {
	case apierrors.IsForbidden(err), apierrors.IsResourceExpired(err), apierrors.IsGone(err), apierrors.IsNotFound(err), apierrors.IsMethodNotSupported(err):
		klog.FromContext(ctx).V(2).Info("Reading objects one by one, since they cannot be listed", "err", err)
	case err != nil:
		return &RequestError{"list", l.Ref(l.namespace, ""), err}
	case complete:
		for _, j := range pending {
			j.seen = true
		}
	}
	return nil
}

// parallel calls do for each item on at most limit goroutines. After a failure it starts no
// more calls, but waits for those in flight, so that the report holds every write.
//
// do runs the caller's rules, callbacks and reactors. If one of them panics, or
// ends its goroutine as t.Fatal does, that happens to the caller's goroutine.
func parallel[T any](limit int, items []T, do func(T) error) error {
	var (
		group  errgroup.Group
		failed atomic.Bool
		// aborted points to the value of a panic, which is nil after runtime.Goexit.
		aborted atomic.Pointer[any]
	)
	group.SetLimit(max(limit, 1))
	for _, item := range items {
		group.Go(func() (err error) {
			if failed.Load() {
				return nil
			}
			returned := false
			defer func() {
				if value := recover(); !returned {
					aborted.CompareAndSwap(nil, &value)
				}
				failed.CompareAndSwap(false, !returned || err != nil)
			}()
			err = do(item)
			returned = true
			return err
		})
	}
	err := group.Wait()
	if value := aborted.Load(); value != nil && *value != nil {
		panic(*value)
	} else if value != nil {
		runtime.Goexit()
	}
	return err
}
