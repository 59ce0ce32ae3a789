package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/karmadabootstrap/karmada-bootstrap/fleet"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	// rolloutTimeout is how long a changed agent has to come back before it is put back as it was.
	rolloutTimeout = 5 * time.Minute
	enrollTimeout  = rolloutTimeout + 2*passTimeout
	// planeTimeout covers a control plane's first pass, so that a restart of the controller changes no status.
	planeTimeout = 15 * time.Second
	// kubeconfigKey is where Cluster API puts a cluster's kubeconfig.
	kubeconfigKey = "value"
)

// enroller keeps one generation of one Member. Only its own goroutine touches the status.
type enroller struct {
	*memberResource
	members   *members
	malformed error
	report    reporter

	stop    context.CancelFunc
	stopped chan struct{}
	poked   chan struct{}
	// latestSecret and usedSecret are resource versions of the kubeconfig's Secret: the last that its watch saw, and that of the last pass.
	latestSecret atomic.Pointer[string]
	usedSecret   string
	// enrolled is the outcome of the last pass.
	enrolled metav1.Condition
}

func (e *enroller) poke() {
	select {
	case e.poked <- struct{}{}:
	default:
	}
}

// run returns when ctx ends, or the Member turns out to be gone. Between passes, it makes no request to the member.
func (e *enroller) run(ctx context.Context) {
	ctx, stop := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer stop()
	if name := e.Spec.KubeconfigSecretRef.Name; name != "" {
		source := e.members.host.secretSource(e.Namespace, name, nil)
		source.changed = func(kind watch.EventType, secret metav1.Object) {
			if secret != nil && kind != watch.Deleted {
				e.latestSecret.Store(ptr.To(secret.GetResourceVersion()))
				e.poke()
			}
		}
		watching.Go(func() { source.follow(ctx, e.report.watchFailed) })
	}

	due := time.NewTimer(0)
	defer due.Stop()
	for retry := time.Second; ; {
		select {
		case <-ctx.Done():
			return
		case <-due.C:
		case <-e.poked:
			if !e.needsPass() {
				e.publish(ctx)
				continue
			}
		}
		// A watch that was down has missed a deletion, and one from a lagging server tells of an older spec before the present one.
		live, err := e.members.host.dynamic.Resource(memberResources).Namespace(e.Namespace).Get(ctx, e.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) || err == nil && (live.GetUID() != e.UID || live.GetGeneration() != e.Generation) {
			return
		}
		next := wait.Jitter(e.members.resync(), 0.1)
		if err == nil {
			err = contained(ctx, func(ctx context.Context) error { return e.pass(ctx, &next) })
		}
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			e.fail(ctx, err)
		}
		if transient := err != nil && isTransient(e.enrolled.Reason); !e.publish(ctx) || transient {
			next, retry = min(retry, next), min(2*retry, e.members.resync())
		} else {
			retry = time.Second
		}
		due.Reset(next)
	}
}

// needsPass tells news that an enrollment depends on from news that only changes the condition Ready.
func (e *enroller) needsPass() bool {
	latest := e.latestSecret.Load()
	return latest != nil && *latest != e.usedSecret || slices.Contains([]string{"", reasonInvited, reasonInvalid, reasonRefused}, e.enrolled.Reason)
}

// pass sets e.enrolled unless it fails, and may bring the next pass forward.
func (e *enroller) pass(ctx context.Context, next *time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, enrollTimeout)
	defer cancel()
	e.usedSecret = ptr.Deref(e.latestSecret.Load(), "")
	opts := fleet.EnrollOptions{
		Cluster: e.cluster(), Agent: e.agent(), Endpoint: e.Spec.Endpoint, Validity: min(e.members.MaxValidity, 365*24*time.Hour), Config: e.members.Recipe,
		Wait: rolloutTimeout, WaitOnlyToRevert: true,
	}
	if err := cmp.Or(e.malformed, opts.Validate(), e.members.checkFirst(e)); err != nil {
		return err
	}
	k, err := e.awaitKeeper(ctx)
	if err != nil {
		return err
	}
	defer e.members.takeTurn(ctx)()

	hasSecret := e.Spec.KubeconfigSecretRef.Name != ""
	if hasSecret {
		cluster, err := e.connect(ctx)
		if err != nil {
			return err
		}
		defer cluster.disconnect()
		opts.Member = cluster.Interface
	}
	opts.Progress = func(message string) {
		klog.FromContext(ctx).Info("Enrolling", "message", printable(message))
		if strings.HasPrefix(message, "waiting") {
			e.enrolled = condition(conditionEnrolled, metav1.ConditionUnknown, reasonEnrolling, message)
			e.publish(ctx)
		}
	}
	result, err := fleet.Enroll(ctx, k.Interface, opts)
	// No Member undoes a removal, or takes the name of a cluster that is alive.
	if e.Spec.Rejoin && errors.Is(err, fleet.ErrTaken) {
		if cluster, getErr := clusters.Get(ctx, k.Interface, opts.Cluster); getErr != nil || cluster.IsReady() {
			return cmp.Or(getErr, fmt.Errorf("%w; the rejoin waits until that Cluster is no longer Ready", err))
		}
		opts.Rejoin = true
		result, err = fleet.Enroll(ctx, k.Interface, opts)
	}
	writes := append(e.report.logged(ctx, result.ControlPlane), e.report.logged(ctx, result.Member)...)
	switch {
	case errors.Is(err, fleet.ErrNotJoined):
		return e.keepInvitation(ctx, k, next)
	case errors.Is(err, rbac.ErrRemoved):
		return errors.Join(err, e.dropInvitation(ctx))
	case errors.Is(err, fleet.ErrUnreachable) && !hasSecret:
		e.enrolled = condition(conditionEnrolled, metav1.ConditionTrue, reasonJoined, "the cluster has joined, and its agent is not kept up to date: "+err.Error())
	case err != nil:
		return err
	default:
		e.enrolled = condition(conditionEnrolled, metav1.ConditionTrue, reasonEnrolled, "the agent is as declared, and its certificate expires on "+result.Expires.UTC().Format(time.DateOnly))
	}
	if len(writes) > 0 {
		e.report.inform(ctx, reasonEnrolled, strings.Join(writes, ", "))
		k.queue.AddAfter(expiryJob, measureDelay)
	}
	return e.dropInvitation(ctx)
}

var errNoPlane = errors.New("the control plane is not served")

func (e *enroller) awaitKeeper(ctx context.Context) (*keeper, error) {
	var k *keeper
	err := request.Poll(ctx, planeTimeout, func(context.Context) (err error) {
		k, err = e.members.keeperOf(e.plane())
		switch {
		case errors.Is(err, workflow.ErrInvalid):
			return request.Stop(err)
		case err == nil && !k.isChecked():
			return fmt.Errorf("%w: %w", errNoPlane, k.ready())
		}
		return err
	})
	return k, err
}

// connect reads the kubeconfig, which is always in the Member's own namespace.
func (e *enroller) connect(ctx context.Context) (clients, error) {
	ref := e.Spec.KubeconfigSecretRef
	secret, err := api.Find[*corev1.Secret](ctx, e.members.host.Interface, e.Namespace, ref.Name)
	if err != nil {
		return clients{}, err
	}
	invalid := func(problem error) (clients, error) {
		return clients{}, fmt.Errorf("%w: the Secret %s: %w", workflow.ErrInvalid, ref.Name, problem)
	}
	if secret == nil {
		return invalid(errors.New("it does not exist yet"))
	}
	e.usedSecret = secret.ResourceVersion
	e.latestSecret.CompareAndSwap(nil, &secret.ResourceVersion)
	key := cmp.Or(ref.Key, kubeconfigKey)
	if len(secret.Data[key]) == 0 {
		return invalid(fmt.Errorf("it has no key %q", key))
	}
	config, err := restConfig(secret.Data[key])
	if err != nil {
		return invalid(err)
	}
	cluster, err := connect(config)
	if err != nil {
		return invalid(err)
	}
	return cluster, nil
}

func (e *enroller) fail(ctx context.Context, err error) {
	reason := reasonEnrollFailed
	switch {
	case errors.Is(err, workflow.ErrInvalid):
		reason = reasonInvalid
	case errors.Is(err, errNoPlane):
		reason = reasonNoPlane
	case errors.Is(err, member.ErrReverted):
		reason = reasonReverted
	case errors.Is(err, fleet.ErrUnreachable):
		reason = reasonUnreachable
	case slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(err, refusal) }):
		reason = reasonRefused
	}
	e.enrolled = condition(conditionEnrolled, metav1.ConditionFalse, reason, err.Error())
	e.report.warn(ctx, "Enroll"+reason, err.Error())
}

// refusals last until someone acts.
var refusals = []error{fleet.ErrTaken, rbac.ErrRemoved, member.ErrOtherAgent, member.ErrForeignAgent, join.ErrForeignSecret, join.ErrNotMember, join.ErrAlreadyMember}

// isTransient reports whether a failure is tried again before the next resync.
func isTransient(reason string) bool {
	return reason != reasonInvalid && reason != reasonRefused && reason != reasonReverted
}

// publish writes the status, and reports whether it could. A Member is Ready if it is enrolled and its Cluster is Ready.
func (e *enroller) publish(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	ready := e.enrolled
	ready.Type = conditionReady
	var clusterErr error
	if ready.Status == metav1.ConditionTrue {
		ready, clusterErr = e.clusterReadiness(ctx)
	}
	err := cmp.Or(e.setConditions(ctx, e.members.host.dynamic, e.enrolled, ready), clusterErr)
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		logError(ctx, err.Error(), "The status is not up to date")
	}
	return err == nil
}

func (e *enroller) clusterReadiness(ctx context.Context) (metav1.Condition, error) {
	var cluster *clusters.Cluster
	k, err := e.members.keeperOf(e.plane())
	if err == nil {
		cluster, err = clusters.Get(ctx, k.Interface, e.cluster())
	}
	const examine = "; if that lasts, `karmada-bootstrap doctor --member` on the member says why"
	switch {
	case err != nil:
		return condition(conditionReady, metav1.ConditionUnknown, reasonNoPlane, err.Error()), err
	case cluster == nil:
		return condition(conditionReady, metav1.ConditionFalse, reasonNotRegistered, "the agent has not registered"+examine), nil
	case !cluster.IsReady():
		return condition(conditionReady, metav1.ConditionFalse, reasonClusterDown, "the Cluster is not Ready: "+cmp.Or(cluster.Ready().Message, "it has no status yet")+examine), nil
	}
	return condition(conditionReady, metav1.ConditionTrue, reasonClusterReady, "the Cluster is Ready"), nil
}

func condition(kind string, status metav1.ConditionStatus, reason, message string) metav1.Condition {
	return metav1.Condition{Type: kind, Status: status, Reason: reason, Message: message}
}
