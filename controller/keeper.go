package controller

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/client-go/util/workqueue"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// job is one kind of pass over a control plane. Each has a worker, so that one which waits holds up no repair.
type job string

const (
	recipeJob  job = "recipe"
	commandJob job = "register-command"
	pruneJob   job = "prune"
	expiryJob  job = "expiry"
)

const (
	firstRetry, lastRetry = 250 * time.Millisecond, 30 * time.Second
	// passTimeout ends a pass on a server that takes requests and answers none.
	passTimeout = 2 * time.Minute
	// The limit on passes bounds the load when another writer keeps undoing our work.
	passesPerSecond, passBurst = 4, 40
)

var errNoPass = errors.New("no pass has ended yet")

// keeper keeps one control plane right. It shares no goroutine, queue or connection with another.
type keeper struct {
	Controller
	clients
	reporter
	// command is nil unless the control plane has a Karmada resource.
	command *commandSecret
	health  *health
	// notify is told of each cluster whose readiness or invitation has changed.
	notify func(cluster string)

	queue   workqueue.TypedRateLimitingInterface[job]
	limiter flowcontrol.RateLimiter
	// outcome is that of the last pass of the recipe.
	outcome atomic.Pointer[error]
	// checked is closed when the server has passed its check, and had a first pass. Nothing else touches it before.
	checked chan struct{}
	// lastChoices are each subject's choices as the last pass of the recipe found them. Only that job touches them.
	lastChoices map[string]choices.Values
}

func newKeeper(c Controller, config *rest.Config, r reporter, notify func(string)) (*keeper, error) {
	server, err := connect(config)
	if err != nil {
		return nil, err
	}
	own, err := clusterinfo.DefaultFrom(config)
	if err != nil {
		return nil, err
	}
	k := &keeper{
		Controller: c.withDefault(own), clients: server, reporter: r, health: newHealth(), notify: notify, checked: make(chan struct{}),
		limiter: flowcontrol.NewTokenBucketRateLimiter(passesPerSecond, passBurst), lastChoices: map[string]choices.Values{},
	}
	k.outcome.Store(&errNoPass)
	return k, nil
}

func (k *keeper) ready() error { return *k.outcome.Load() }

// only is the lookup of a controller that has k alone.
func (k *keeper) only(plane types.NamespacedName) (*keeper, error) {
	if plane.Name != "" {
		return nil, fmt.Errorf("%w: spec.controlPlane: this controller has one control plane, so leave it out", workflow.ErrInvalid)
	}
	return k, nil
}

// run returns when ctx has ended and all work has stopped. It outlives every failure.
func (k *keeper) run(ctx context.Context) {
	// The queue tries again too, and a failure is reported only once a pass has ended.
	ctx = workflow.WithRetryFor(ctx, 2*time.Second)
	k.queue = workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[job](firstRetry, lastRetry))
	passes := map[job]func(context.Context) error{recipeJob: k.ensure, commandJob: k.keepCommand, pruneJob: k.prune, expiryJob: k.measureExpiry}
	k.begin()
	fleets.Store(k.id, k.health)
	defer fleets.CompareAndDelete(k.id, k.health)
	k.queue.Add(recipeJob)

	var running sync.WaitGroup
	for range passes {
		running.Go(func() { k.work(ctx, passes) })
	}
	select {
	case <-k.checked:
		failed := func(ctx context.Context, err error) {
			k.watchFailed(ctx, err)
			// Readiness follows the last pass, and must not outlast the server.
			k.queue.AddAfter(recipeJob, settle)
		}
		for _, source := range k.sources() {
			running.Go(func() { source.follow(ctx, failed) })
		}
		running.Go(func() { k.approve(ctx) })
	case <-ctx.Done():
	}
	<-ctx.Done()
	k.queue.ShutDown()
	running.Wait()
	k.disconnect()
}

func (k *keeper) work(ctx context.Context, passes map[job]func(context.Context) error) {
	for {
		next, shutDown := k.queue.Get()
		if shutDown {
			return
		}
		if k.limiter.Wait(ctx) == nil {
			k.pass(ctx, next, passes[next])
		}
		k.queue.Done(next)
	}
}

func (k *keeper) pass(ctx context.Context, j job, fn func(context.Context) error) {
	bounded, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	err := contained(bounded, fn)
	if ctx.Err() != nil {
		return
	}
	k.passed(ctx, j, err)
	if j == recipeJob {
		previous := *k.outcome.Swap(&err)
		if previous != nil && err == nil {
			k.inform(ctx, reasonReady, "the control plane is ready for members")
		}
		if k.isChecked() {
			// The command holds the endpoint and the pins, and depends on the mode.
			k.queue.Add(commandJob)
		}
	}
	if err != nil {
		k.queue.AddRateLimited(j)
		return
	}
	k.queue.Forget(j)
	k.queue.AddAfter(j, wait.Jitter(k.resync(), 0.1))
}

// contained keeps what one control plane answers from ending the process that serves them all.
func contained(ctx context.Context, fn func(context.Context) error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	return fn(ctx)
}

func (k *keeper) isChecked() bool {
	select {
	case <-k.checked:
		return true
	default:
		return false
	}
}
