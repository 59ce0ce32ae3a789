package controller

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// members gives each Member resource an enroller, with a goroutine of its own.
type members struct {
	Controller
	host   clients
	events recorder
	log    klog.Logger
	// keeperOf returns the keeper of a Karmada resource, or with an empty name that of the one control plane.
	keeperOf func(types.NamespacedName) (*keeper, error)
	// turns bounds the memory of a start with many Members.
	turns chan struct{}
	// unwatched counts the namespaces whose Members have not been seen yet.
	unwatched atomic.Int32

	mu        sync.Mutex
	enrollers map[types.NamespacedName]*enroller
	running   sync.WaitGroup
}

const (
	enrollmentsAtOnce = 16
	// turnTime is how long an enrollment counts against that limit, so that one which hangs or waits holds up no other.
	turnTime = 2 * time.Second
)

// newMembers returns nil unless the controller serves Members.
func newMembers(c Controller, mgr manager.Manager) (*members, error) {
	if !c.Members {
		return nil, nil
	}
	config := c.Host.Config
	if c.Operator {
		config = mgr.GetConfig()
	}
	host, err := connect(config)
	if err != nil {
		return nil, err
	}
	m := &members{
		Controller: c, host: host, events: newRecorder(host), log: mgr.GetLogger().WithName(name),
		turns: make(chan struct{}, enrollmentsAtOnce), enrollers: map[types.NamespacedName]*enroller{},
	}
	m.unwatched.Store(int32(len(orAll(c.Host.Namespaces))))
	return m, nil
}

// addTo does nothing if m is nil.
func (m *members) addTo(mgr manager.Manager, keeperOf func(types.NamespacedName) (*keeper, error)) error {
	if m == nil {
		return nil
	}
	m.keeperOf = keeperOf
	return errors.Join(mgr.Add(m), addReadiness(mgr, "members", func() error {
		if m.unwatched.Load() > 0 {
			return errors.New("the Member resources cannot be watched")
		}
		return nil
	}))
}

func orAll(namespaces []string) []string {
	if len(namespaces) == 0 {
		return []string{metav1.NamespaceAll}
	}
	return namespaces
}

// Start returns when ctx has ended and every enroller has stopped.
func (m *members) Start(ctx context.Context) error {
	ctx = klog.NewContext(ctx, m.log)
	for _, namespace := range orAll(m.Host.Namespaces) {
		watched := sync.OnceFunc(func() { m.unwatched.Add(-1) })
		s := source{
			ref:   workflow.Ref{Group: MemberGroup, Resource: memberResources.Resource, Namespace: namespace},
			watch: m.host.dynamic.Resource(memberResources).Namespace(namespace).Watch,
			changed: func(kind watch.EventType, obj metav1.Object) {
				watched()
				if obj, ok := obj.(*unstructured.Unstructured); ok {
					m.changed(ctx, kind, obj)
				}
			},
		}
		m.running.Go(func() {
			s.follow(ctx, func(ctx context.Context, err error) {
				logError(ctx, err.Error(), "Cannot watch Members; is their CRD installed?")
			})
		})
	}
	m.running.Wait()
	m.events().Shutdown()
	m.host.disconnect()
	return nil
}

// changed replaces the enroller of a Member whose spec is new. An enrollment can be cut off at any point.
func (m *members) changed(ctx context.Context, kind watch.EventType, obj *unstructured.Unstructured) {
	resource, err := parseMember(obj)
	gone := kind == watch.Deleted || resource.DeletionTimestamp != nil
	m.mu.Lock()
	defer m.mu.Unlock()
	old := m.enrollers[resource.key()]
	// A restore of etcd can bring an earlier generation back.
	if old != nil && !gone && old.UID == resource.UID && old.Generation == resource.Generation {
		return
	}
	if old != nil {
		old.stop()
		m.forget(old)
	}
	if gone {
		return
	}
	ctx, stop := context.WithCancel(klog.NewContext(ctx, m.log.WithValues("member", klog.KObj(resource))))
	next := &enroller{
		memberResource: resource, members: m, malformed: err, report: reporter{events: m.events, about: resource.reference()},
		stop: stop, stopped: make(chan struct{}), poked: make(chan struct{}, 1),
	}
	m.enrollers[resource.key()] = next
	m.running.Go(func() {
		defer close(next.stopped)
		if old != nil {
			<-old.stopped
		}
		next.run(ctx)
		stop()
		m.mu.Lock()
		defer m.mu.Unlock()
		m.forget(next)
	})
}

// forget needs the lock. It wakes any Member that had to give way to e.
func (m *members) forget(e *enroller) {
	if m.enrollers[e.key()] != e {
		return
	}
	delete(m.enrollers, e.key())
	for _, other := range m.declaring(e.plane(), e.cluster()) {
		other.poke()
	}
}

// declaring needs the lock.
func (m *members) declaring(plane types.NamespacedName, cluster string) (found []*enroller) {
	for _, e := range m.enrollers {
		if e.plane() == plane && e.cluster() == cluster {
			found = append(found, e)
		}
	}
	return found
}

// notifier returns the function that a control plane's keeper calls when a cluster's readiness or invitation has changed. m may be nil.
func (m *members) notifier(plane types.NamespacedName) func(cluster string) {
	return func(cluster string) {
		if m == nil {
			return
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		for _, e := range m.declaring(plane, cluster) {
			e.poke()
		}
	}
}

// checkFirst refuses the later of two Members for one cluster, which would undo each other's work.
func (m *members) checkFirst(e *enroller) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, other := range m.declaring(e.plane(), e.cluster()) {
		if order := other.CreationTimestamp.Compare(e.CreationTimestamp.Time); order < 0 || order == 0 && other.key().String() < e.key().String() {
			return fmt.Errorf("%w: the Member %s declares the cluster %s already", workflow.ErrInvalid, other.key(), e.cluster())
		}
	}
	return nil
}

// takeTurn returns the function that ends the turn early.
func (m *members) takeTurn(ctx context.Context) (end func()) {
	select {
	case m.turns <- struct{}{}:
	case <-ctx.Done():
		return func() {}
	}
	end = sync.OnceFunc(func() { <-m.turns })
	time.AfterFunc(turnTime, end)
	return end
}
