package apply

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
)

// listFrom is the number of objects of a kind from which a list beats gets.
const listFrom = 3

// listing is one list that stands in for the gets of several declarations.
type listing struct {
	kind *kind
	// namespace is empty for a list across all of them.
	namespace string
	// members are indexes into the declarations.
	members []int
}

// listings returns the lists worth making for n declarations, which at returns one by one.
func listings(n int, at func(int) Declaration) []listing {
	var all []*listing
	byKind := map[*kind]*listing{}
	for i := range n {
		d := at(i)
		l := byKind[d.kind]
		if l == nil {
			l = &listing{kind: d.kind, namespace: d.want.GetNamespace()}
			byKind[d.kind], all = l, append(all, l)
		}
		if l.namespace != d.want.GetNamespace() {
			l.namespace = metav1.NamespaceAll
		}
		l.members = append(l.members, i)
	}
	var worthwhile []listing
	for _, l := range all {
		// No saving is worth reading every Secret on the server.
		everySecret := l.kind.resource == "secrets" && l.namespace == metav1.NamespaceAll
		if len(l.members) >= listFrom && !everySecret {
			worthwhile = append(worthwhile, *l)
		}
	}
	return worthwhile
}

// survey reads with lists where that saves requests, and finishes the jobs that
// turn out to need no write. It keeps no other page's objects in memory.
func (r *Run) survey(ctx context.Context, jobs []job) error {
	lists := listings(len(jobs), func(i int) Declaration { return jobs[i].Declaration })
	return parallel(r.Concurrency, len(lists), func(i int) error { return r.surveyKind(ctx, lists[i], jobs) })
}

func (r *Run) surveyKind(ctx context.Context, l listing, jobs []job) error {
	pending := make(map[Key]*job, len(l.members))
	for _, i := range l.members {
		pending[jobs[i].Key()] = &jobs[i]
	}
	client := l.kind.client(r.Client, l.namespace)
	fetch := func(ctx context.Context, opts metav1.ListOptions) (page request.List, err error) {
		err = request.Retry(ctx, func() (err error) {
			page, err = client.list(ctx, opts)
			return err
		})
		return page, err
	}
	read, complete := 0, false
	err := request.EachPage(ctx, fetch, metav1.ListOptions{}, func(page request.List) bool {
		request.Items(page, func(item runtime.Object) {
			live := item.(Object)
			key := l.kind.key(live)
			if j := pending[key]; j != nil {
				delete(pending, key)
				j.observe(live)
			}
		})
		read++
		complete = page.GetContinue() == ""
		// A few objects among very many: stop once gets would have been cheaper.
		return len(pending) > 0 && read < len(l.members)
	})
	switch {
	case apierrors.IsForbidden(err), apierrors.IsResourceExpired(err), apierrors.IsGone(err), apierrors.IsNotFound(err), apierrors.IsMethodNotSupported(err):
		klog.FromContext(ctx).V(2).Info("Reading objects one by one, since they cannot be listed", "err", err)
		return nil
	case err != nil:
		return &RequestError{"list", l.kind.ref(l.namespace, ""), err}
	case complete:
		for _, j := range pending {
			j.seen = true
		}
	}
	return nil
}

func (j *job) observe(live Object) {
	if c, err := j.decide(live); err == nil && (c.action == Unchanged || c.action == Kept) {
		j.finish(c)
		return
	}
	// The copy lets go of the page.
	j.seen, j.live = true, clone(live)
}
