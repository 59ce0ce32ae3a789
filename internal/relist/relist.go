// Package relist makes informers that survive a restore of etcd.
//
// An informer resumes its watch from the last version that it saw. After a restore
// that version is in the future, and the server sends neither an event nor an error.
package relist

import (
	"context"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// NewInformer is cache.NewSharedIndexInformer for an informer that lists before every watch.
func NewInformer(server cache.ListerWatcher, example runtime.Object, resync time.Duration, indexers cache.Indexers) cache.SharedIndexInformer {
	s := &source{server: cache.ToListerWatcherWithContext(server)}
	both := &cache.ListWatch{ListWithContextFunc: s.list, WatchFuncWithContext: s.watch}
	return cache.NewSharedIndexInformer(cache.ToListWatcherWithWatchListSemantics(both, s), example, resync, indexers)
}

type source struct {
	server cache.ListerWatcherWithContext
	listed atomic.Bool
}

// IsWatchListSemanticsUnSupported has the informer list, which works on every
// server and on fakes. A streamed list needs etcd's progress notifications.
func (*source) IsWatchListSemanticsUnSupported() bool { return true }

func (s *source) list(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
	opts.ResourceVersion = ""
	s.listed.Store(true)
	return s.server.ListWithContext(ctx, opts)
}

func (s *source) watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	if !s.listed.Swap(false) {
		return nil, apierrors.NewResourceExpired("a watch is never resumed")
	}
	return s.server.WatchWithContext(ctx, opts)
}
