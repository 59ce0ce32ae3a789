package controller

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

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
	log, source := o.log.WithValues("karmada", klog.KObj(k)), o.host.secretSource(k.Namespace, ref.Name, func() { o.queue.Add(request) })
	if p.secretName != ref.Name {
		p.stopWatcher()
		p.secretName, p.stopWatcher = ref.Name, background(log, func(ctx context.Context) { source.follow(ctx, r.watchFailed) })
	}

	chosen, err := k.settings()
	if err != nil {
		return err
	}
	var secret *corev1.Secret
	if err := workflow.Do(workflow.WithRetryFor(ctx, 0), "get", source.ref, func() (err error) {
		secret, err = o.host.CoreV1().Secrets(k.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
		return err
	}); err != nil {
		return err
	}
	data, err := adminKubeconfig(secret)
	if err == nil && p.inputs == (inputs{chosen, sha256.Sum256(data)}) {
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
	p.inputs, p.stopKeeper = inputs{chosen, sha256.Sum256(data)}, background(log, next.run)
	return nil
}

func (o *operator) newKeeper(k *karmadaResource, chosen settings, kubeconfig []byte, r reporter) (*keeper, error) {
	config, err := restConfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	c := o.Controller
	c.Recipe = c.ownRecipe()
	c.Recipe.Generator, c.Recipe.ClusterInfo.Chosen.Server = cmp.Or(chosen.generator, c.Recipe.Generator), chosen.endpoint
	next, err := newKeeper(c, config, r)
	if err == nil {
		next.command = newCommandSecret(o.host, k, chosen.registerCommand)
	}
	return next, err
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
