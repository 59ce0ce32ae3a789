package controller

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	ctrlcontroller "sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	ctrlsource "sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// operator gives each Karmada resource a keeper. It talks only to the host
// cluster, so a control plane that is down cannot hold it up.
type operator struct {
	Controller
	host     clients
	karmadas cache.Cache
	events   recorder
	log      klog.Logger
	queue    workqueue.TypedRateLimitingInterface[reconcile.Request]
	synced   atomic.Bool

	// mu is held for a whole Reconcile, and for the last stop.
	mu      sync.Mutex
	stopped bool
	planes  map[types.NamespacedName]*plane
}

func newKarmada() *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(karmadaKind)
	return obj
}

func setupOperator(mgr manager.Manager, c Controller, host clients, events recorder) error {
	o := &operator{Controller: c, host: host, karmadas: mgr.GetCache(), events: events, log: mgr.GetLogger().WithName(name), planes: map[types.NamespacedName]*plane{}}
	// A process may make a second manager after its first has ended, with the same name.
	mayRepeat := true
	err := builder.ControllerManagedBy(mgr).Named(name).For(newKarmada()).
		WatchesRawSource(ctrlsource.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
			o.queue = queue
			return nil
		})).
		WithOptions(ctrlcontroller.Options{
			SkipNameValidation: &mayRepeat, RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](firstRetry, lastRetry),
		}).Complete(o)
	return errors.Join(err, mgr.Add(o), addReadiness(mgr, func() error {
		if !o.synced.Load() {
			return errors.New("the Karmada resources have not been listed")
		}
		return nil
	}))
}

// Start lets the manager wait for every keeper to stop.
func (o *operator) Start(ctx context.Context) error {
	for ctx.Err() == nil && !o.synced.Load() {
		// The manager logs why this fails, as it does while the CRD is missing.
		if _, err := o.karmadas.GetInformer(ctx, newKarmada()); err == nil {
			o.synced.Store(true)
		} else {
			sleep(ctx, maxRewatch)
		}
	}
	<-ctx.Done()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.stopped = true
	var stopping sync.WaitGroup
	for _, p := range o.planes {
		stopping.Go(p.stop)
	}
	stopping.Wait()
	o.events.stop()
	return nil
}

func (o *operator) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	obj, k := newKarmada(), &karmadaResource{}
	err := o.karmadas.Get(ctx, request.NamespacedName, obj)
	gone := apierrors.IsNotFound(err)
	if err == nil {
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, k)
	}
	if o.stopped || err != nil && !gone {
		return reconcile.Result{}, err
	}
	gone = gone || k.DeletionTimestamp != nil || k.Annotations[IgnoreAnnotation] == "true"
	if p := o.planes[request.NamespacedName]; p != nil && (gone || p.uid != k.UID) {
		p.stop()
		delete(o.planes, request.NamespacedName)
		klog.FromContext(ctx).Info("No longer serving the control plane")
	}
	// karmada-operator unsets Ready for each change of spec, and members go on joining meanwhile.
	if gone || o.planes[request.NamespacedName] == nil && !meta.IsStatusConditionTrue(k.Status.Conditions, "Ready") {
		return reconcile.Result{}, nil
	}
	r := reporter{request.String(), o.events.about(k.reference())}
	if err := o.serve(ctx, request, k, r); err != nil {
		r.warn(ctx, reasonMisconfigured, err.Error())
		// A watch brings the cure for anything but a failed request.
		if errors.As(err, new(*workflow.Error)) && !apierrors.IsNotFound(err) {
			return reconcile.Result{RequeueAfter: maxRewatch}, nil
		}
	}
	return reconcile.Result{}, nil
}
