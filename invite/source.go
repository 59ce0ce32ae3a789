package invite

import (
	"context"
	"sync/atomic"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// trim drops from the cache what will never be read. Its signature is the informer's.
func trim(obj any) (any, error) {
	request, ok := obj.(*csr)
	if !ok {
		return obj, nil
	}
	if request.ManagedFields = nil; awaitsUs(request) {
		return request, nil
	}
	return &csr{
		ObjectMeta: metav1.ObjectMeta{Name: request.Name, UID: request.UID, ResourceVersion: request.ResourceVersion},
		Spec:       certificatesv1.CertificateSigningRequestSpec{SignerName: request.Spec.SignerName, Username: request.Spec.Username},
		Status:     certificatesv1.CertificateSigningRequestStatus{Certificate: request.Status.Certificate},
	}, nil
}

// csrSource lists and watches CSRs for the informer.
type csrSource struct {
	client kubernetes.Interface
	// onBreak is told when the server has gone away, which the informer retries in silence.
	onBreak func(error)

	watched atomic.Bool
	broken  bool
}

func (s *csrSource) listWatch() cache.ListerWatcher {
	return cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{ListWithContextFunc: s.list, WatchFuncWithContext: s.watch}, s)
}

// IsWatchListSemanticsUnSupported has the informer list, which works on every
// server and on fakes. A streamed list needs etcd's progress notifications.
func (*csrSource) IsWatchListSemanticsUnSupported() bool { return true }

func (s *csrSource) list(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
	// The informer keeps every CSR, so pages would save no memory.
	opts.Limit = 0
	list, err := s.client.CertificatesV1().CertificateSigningRequests().List(ctx, opts)
	if err != nil {
		return nil, &workflow.Error{Verb: "list", Ref: agentcsr.Ref(""), Err: err}
	}
	return list, nil
}

func (s *csrSource) watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	w, err := s.client.CertificatesV1().CertificateSigningRequests().Watch(ctx, opts)
	if err == nil {
		s.broken = false
		s.watched.Store(true)
		return w, nil
	}
	err = &workflow.Error{Verb: "watch", Ref: agentcsr.Ref(""), Err: err}
	if utilnet.IsConnectionRefused(err) && !s.broken {
		s.broken = true
		s.onBreak(err)
	}
	return nil, err
}
