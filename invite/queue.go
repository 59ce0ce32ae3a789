package invite

import (
	"context"
	"fmt"
	"slices"
	"sort"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	workers    = 8
	firstRetry = 100 * time.Millisecond
	maxRetry   = 30 * time.Second
)

// key names a token whose CSRs wait, or a cluster whose certificate is to be
// recorded. Keying by token and not by CSR makes tokens take turns, and keeps two
// workers from competing for one invitation.
type key struct{ requester, cluster string }

// queue holds the work of a running approver.
type queue struct {
	judge  judge
	client kubernetes.Interface
	cache  cache.Store
	keys   workqueue.TypedRateLimitingInterface[key]

	mu sync.Mutex
	// pending has each token's CSRs, oldest first.
	pending map[string][]*csr
	issued  map[string]invitation.Record

	callbacks sync.Mutex
}

func newQueue(a Approver, client kubernetes.Interface, store cache.Store) *queue {
	q := &queue{
		judge: judge{Approver: a}, client: client, cache: store, pending: map[string][]*csr{}, issued: map[string]invitation.Record{},
		keys: workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[key](firstRetry, maxRetry)),
	}
	if a.OnDecision != nil {
		q.judge.OnDecision = func(decision Decision) {
			q.callbacks.Lock()
			defer q.callbacks.Unlock()
			a.OnDecision(decision)
		}
	}
	return q
}

func (q *queue) report(report workflow.Report, err error) {
	q.callbacks.Lock()
	defer q.callbacks.Unlock()
	if q.judge.OnReport != nil {
		q.judge.OnReport(report, err)
	}
}

func (q *queue) add(request *csr) {
	if awaitsUs(request) {
		q.pushCSR(request)
		q.keys.Add(key{requester: request.Spec.Username})
	} else if cluster, certificate := invitation.IssuedBy(request); cluster != "" {
		q.pushCertificate(cluster, certificate)
		q.keys.Add(key{cluster: cluster})
	}
}

func (q *queue) work(ctx context.Context) {
	for {
		k, shutDown := q.keys.Get()
		if shutDown || ctx.Err() != nil {
			return
		}
		task := workflow.Func(ApproveTask, func(ctx context.Context, step *workflow.Step) error {
			if k.cluster != "" {
				return q.recordNext(ctx, step, k)
			}
			return q.decideNext(ctx, step, k)
		})
		report, err := workflow.Run(ctx, q.client, []workflow.Task{task.WithLabels(q.judge.Config.ObjectLabels())})
		if ctx.Err() != nil {
			err = nil
		}
		if err != nil || len(report.Entries) > 0 || len(report.Warnings) > 0 {
			q.report(report, err)
		}
		q.keys.Done(k)
	}
}

// decideNext decides a token's newest CSR, since a member that tries again has given up on the earlier ones.
func (q *queue) decideNext(ctx context.Context, step *workflow.Step, k key) error {
	request, more := q.popCSR(k.requester)
	if request != nil {
		if err := q.judge.decide(ctx, step, request); err != nil {
			q.pushCSR(request)
			q.keys.AddRateLimited(k)
			return err
		}
	}
	q.keys.Forget(k)
	if more {
		q.keys.Add(k)
	}
	return nil
}

func (q *queue) recordNext(ctx context.Context, step *workflow.Step, k key) error {
	certificate, found := q.popCertificate(k.cluster)
	if !found {
		return nil
	}
	if err := invitation.RecordIssue(ctx, step, k.cluster, certificate); err != nil {
		q.pushCertificate(k.cluster, certificate)
		q.keys.AddRateLimited(k)
		return fmt.Errorf("the certificate of %s is not recorded yet: %w", k.cluster, err)
	}
	q.keys.Forget(k)
	return nil
}

func (q *queue) pushCSR(request *csr) {
	q.mu.Lock()
	defer q.mu.Unlock()
	waiting := q.pending[request.Spec.Username]
	// Timestamps are in seconds, so among equals the later to arrive counts as newer.
	at := sort.Search(len(waiting), func(i int) bool { return waiting[i].CreationTimestamp.After(request.CreationTimestamp.Time) })
	q.pending[request.Spec.Username] = slices.Insert(waiting, at, request)
}

// popCSR skips the CSRs that have changed or gone since they were queued. A change queues its CSR again.
func (q *queue) popCSR(requester string) (next *csr, more bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	waiting := q.pending[requester]
	for next == nil && len(waiting) > 0 {
		last := waiting[len(waiting)-1]
		waiting = slices.Delete(waiting, len(waiting)-1, len(waiting))
		// An informer's store cannot fail.
		if current, _, _ := q.cache.GetByKey(last.Name); current == last {
			next = last
		}
	}
	q.pending[requester] = waiting
	if len(waiting) == 0 {
		delete(q.pending, requester)
	}
	return next, len(waiting) > 0
}

func (q *queue) pushCertificate(cluster string, certificate invitation.Record) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.issued[cluster] = q.issued[cluster].Renewed(certificate)
}

func (q *queue) popCertificate(cluster string) (invitation.Record, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	certificate, found := q.issued[cluster]
	delete(q.issued, cluster)
	return certificate, found
}
