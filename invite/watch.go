package invite

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/relist"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// maxRefusals is how often an approver that has never watched may be refused.
// They take a few seconds, which outlasts the 403s of an API server that is starting.
const maxRefusals = 3

// Run handles CSRs as they come, until ctx ends, and then returns ctx's error.
// While nothing changes, it only lists and watches anew every few minutes. Invitations take
// turns, so one that posts thousands of CSRs holds up no other.
//
// Once it has watched, it outlives every failure, and tells OnReport of them.
// Before that, it gives up if the server keeps refusing its credentials or rights.
func (a Approver) Run(ctx context.Context, client kubernetes.Interface) error {
	if err := a.Validate(); err != nil {
		return err
	}
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	source := &csrSource{client: client}
	informer := relist.NewInformer(&cache.ListWatch{ListWithContextFunc: source.list, WatchFuncWithContext: source.watch}, &csr{}, 0, nil)
	q := newQueue(a, client, informer.GetStore())

	refusals := 0
	onError := func(ctx context.Context, _ *cache.Reflector, err error) {
		if ctx.Err() != nil || apierrors.IsResourceExpired(err) || apierrors.IsGone(err) || errors.Is(err, io.EOF) {
			return
		}
		// The reflector's own wrapping names a Go type.
		if failed := (*workflow.Error)(nil); errors.As(err, &failed) {
			err = failed
		}
		if !source.watched.Load() && (apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err)) {
			refusals++
			if refusals == maxRefusals {
				stop(err)
			}
			return
		}
		q.report(workflow.Report{}, err)
	}
	handler, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		// The informer's interface is untyped.
		AddFunc:    func(obj any) { q.add(obj.(*csr)) },
		UpdateFunc: func(_, obj any) { q.add(obj.(*csr)) },
	})
	if err := errors.Join(err, informer.SetTransform(trim), informer.SetWatchErrorHandlerWithContext(onError)); err != nil {
		return err
	}

	var background sync.WaitGroup
	// Failures reach OnReport, so the informer's own account of them is for debugging.
	background.Go(func() { informer.RunWithContext(klog.NewContext(running, klog.FromContext(ctx).V(2))) })
	// Work starts once all CSRs are known, so that each invitation's newest goes first.
	if cache.WaitForCacheSync(running.Done(), handler.HasSynced, source.watched.Load) {
		q.report(workflow.Report{}, nil)
		for range workers {
			background.Go(func() { q.work(running) })
		}
	}
	<-running.Done()
	q.keys.ShutDown()
	background.Wait()
	if err := ctx.Err(); err != nil {
		return err
	}
	return context.Cause(running)
}

// trim drops from the cache what will never be read. Its signature is the informer's.
func trim(obj any) (any, error) {
	request, ok := obj.(*csr)
	if !ok {
		return obj, nil
	}
	request.ManagedFields = nil
	if awaitsUs(request) {
		return request, nil
	}
	agent := map[string]string{agentcsr.AgentAnnotation: request.Annotations[agentcsr.AgentAnnotation]}
	return &csr{
		ObjectMeta: metav1.ObjectMeta{Name: request.Name, UID: request.UID, ResourceVersion: request.ResourceVersion, Annotations: agent},
		Spec:       certificatesv1.CertificateSigningRequestSpec{SignerName: request.Spec.SignerName, Username: request.Spec.Username},
		Status:     certificatesv1.CertificateSigningRequestStatus{Certificate: request.Status.Certificate},
	}, nil
}

// csrSource lists and watches CSRs for the informer.
type csrSource struct {
	client  kubernetes.Interface
	watched atomic.Bool
}

// list takes pages itself, since a token can post CSRs so large that the informer's would not fit a reply.
func (s *csrSource) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	all := &certificatesv1.CertificateSigningRequestList{}
	err := request.EachPage(ctx, s.client.CertificatesV1().CertificateSigningRequests().List, metav1.ListOptions{}, func(page *certificatesv1.CertificateSigningRequestList) bool {
		all.ResourceVersion, all.Items = page.ResourceVersion, append(all.Items, page.Items...)
		return true
	})
	if err != nil {
		return nil, &workflow.Error{Verb: "list", Ref: api.Ref(&csr{}), Err: err}
	}
	return all, nil
}

func (s *csrSource) watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	w, err := s.client.CertificatesV1().CertificateSigningRequests().Watch(ctx, opts)
	if err != nil {
		return nil, &workflow.Error{Verb: "watch", Ref: api.Ref(&csr{}), Err: err}
	}
	s.watched.Store(true)
	return w, nil
}
