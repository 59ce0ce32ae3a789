package controller

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	ctrlcontroller "sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	ctrlsource "sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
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
	// declared is nil unless Members are served. keepers holds the keeper of each plane for them, and needs no lock.
	declared *members
	keepers  sync.Map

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

func setupOperator(mgr manager.Manager, c Controller, host clients, events recorder, declared *members) error {
	o := &operator{Controller: c, host: host, karmadas: mgr.GetCache(), events: events, declared: declared, log: mgr.GetLogger().WithName(name), planes: map[types.NamespacedName]*plane{}}
	// A process may make a second manager after its first has ended, with the same name.
	err := builder.ControllerManagedBy(mgr).Named(name).For(newKarmada()).
		WatchesRawSource(ctrlsource.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
			o.queue = queue
			return nil
		})).
		WithOptions(ctrlcontroller.Options{
			SkipNameValidation: ptr.To(true), RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](firstRetry, lastRetry),
		}).Complete(o)
	return errors.Join(err, mgr.Add(o), declared.addTo(mgr, o.keeperOf), addReadiness(mgr, name, func() error {
		if !o.synced.Load() {
			return errors.New("the Karmada resources have not been listed")
		}
		return nil
	}))
}

// Start lets the manager wait for every keeper to stop.
func (o *operator) Start(ctx context.Context) error {
	// This lasts until ctx ends. Once the informer exists, asking for it makes no request.
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		// The manager logs why this fails, as it does while the CRD is missing.
		_, err := o.karmadas.GetInformer(ctx, newKarmada())
		o.synced.Store(err == nil)
	}, maxRewatch)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.stopped = true
	var stopping sync.WaitGroup
	for _, p := range o.planes {
		stopping.Go(p.stop)
	}
	stopping.Wait()
	o.events().Shutdown()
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
		o.keepers.Delete(request.NamespacedName)
		klog.FromContext(ctx).Info("No longer serving the control plane")
	}
	// karmada-operator unsets Ready for each change of spec, and members go on joining meanwhile.
	if gone || o.planes[request.NamespacedName] == nil && !meta.IsStatusConditionTrue(k.Status.Conditions, "Ready") {
		return reconcile.Result{}, nil
	}
	r := reporter{request.String(), o.events, k.reference()}
	if err := o.serve(ctx, request, k, r); err != nil {
		r.warn(ctx, reasonMisconfigured, err.Error())
		// A watch brings the cure for anything but a failed request.
		if errors.As(err, new(*workflow.Error)) && !apierrors.IsNotFound(err) {
			return reconcile.Result{RequeueAfter: maxRewatch}, nil
		}
	}
	return reconcile.Result{}, nil
}

// plane is what runs for one Karmada resource.
type plane struct {
	reporter
	uid                     types.UID
	secretName              string
	inputs                  inputs
	stopWatcher, stopKeeper func()
}

// inputs are all that a keeper is made from. When they change, another takes its place.
type inputs struct {
	settings
	kubeconfig [sha256.Size]byte
}

// serve leaves a running keeper as it is if it returns an error.
func (o *operator) serve(ctx context.Context, request reconcile.Request, k *karmadaResource, r reporter) error {
	// Whoever can write a status must not reach another namespace's control plane through us.
	ref := k.Status.SecretRef
	if ref.Name == "" || cmp.Or(ref.Namespace, k.Namespace) != k.Namespace {
		return errors.New("status.secretRef does not name a Secret in this resource's namespace")
	}
	p := o.planes[request.NamespacedName]
	if p == nil {
		p = &plane{reporter: r, uid: k.UID, stopWatcher: func() {}, stopKeeper: func() {}}
		o.planes[request.NamespacedName] = p
		r.begin()
	}
	log := o.log.WithValues("karmada", klog.KObj(k))
	source := o.host.secretSource(k.Namespace, ref.Name, func() { o.queue.Add(request) })
	if p.secretName != ref.Name {
		p.stopWatcher()
		p.secretName, p.stopWatcher = ref.Name, background(log, func(ctx context.Context) { source.follow(ctx, r.watchFailed) })
	}

	chosen, err := k.settings()
	if err != nil {
		return err
	}
	secret, err := api.Get[*corev1.Secret](workflow.WithRetryFor(ctx, 0), o.host.Interface, k.Namespace, ref.Name)
	if err != nil {
		return err
	}
	data, err := adminKubeconfig(secret)
	wanted := inputs{chosen, sha256.Sum256(data)}
	if err == nil && p.inputs == wanted {
		return nil
	}
	var next *keeper
	if err == nil {
		next, err = o.newKeeper(k, chosen, data, r)
	}
	if err != nil {
		return fmt.Errorf("the Secret %s: %w", ref.Name, err)
	}
	p.stopKeeper()
	p.inputs, p.stopKeeper = wanted, background(log, next.run)
	o.keepers.Store(request.NamespacedName, next)
	return nil
}

func (o *operator) newKeeper(k *karmadaResource, chosen settings, kubeconfig []byte, r reporter) (*keeper, error) {
	config, err := restConfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	c := o.Controller
	c.Recipe.Generator, c.Recipe.Info.Server = cmp.Or(chosen.generator, c.Recipe.Generator), chosen.endpoint
	next, err := newKeeper(c, config, r, o.declared.notifier(types.NamespacedName{Namespace: k.Namespace, Name: k.Name}))
	if err == nil {
		next.command = newCommandSecret(o.host, k, chosen.registerCommand)
	}
	return next, err
}

func (o *operator) keeperOf(plane types.NamespacedName) (*keeper, error) {
	if plane.Name == "" {
		return nil, fmt.Errorf("%w: spec.controlPlane: missing: name a Karmada in this namespace", workflow.ErrInvalid)
	}
	if k, served := o.keepers.Load(plane); served {
		return k.(*keeper), nil
	}
	return nil, fmt.Errorf("%w: the Karmada %s does not exist, is not Ready yet, is ignored or is misconfigured", errNoPlane, plane)
}

func (p *plane) stop() {
	p.stopWatcher()
	p.stopKeeper()
	p.end()
}

// background runs fn until stop is called, which waits for it.
func background(log klog.Logger, fn func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(klog.NewContext(context.Background(), log))
	var running sync.WaitGroup
	running.Go(func() { fn(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}
