package apply

import (
	"context"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
)

// job is the work on one declared object, and what one try at it passes on to the next.
type job struct {
	Declaration
	run    *Run
	client Client
	// result is nil until the job is done.
	result *Result
	// seen is true if live, which may be nil, was read earlier and has not been acted on.
	seen bool
	live Object

	// verb is that of the last request, or of the one that could not be made.
	verb string
	// sent is a write that may have happened although its reply was an error.
	sent change
	// stored is the server's reply to the last write.
	stored Object
	// created is true once a create may have succeeded. createdAs is the server's reply to it, if one came.
	created   bool
	createdAs Object
	// missed is true once a read has found no object.
	missed bool
	// deleted is true once the first half of a recreation is done.
	deleted bool
	// checked is true if the caller has made sure that a CRD may go.
	checked bool
}

func (j *job) isDone() bool { return j.result != nil }

func (j *job) finish(c change) {
	if c.action == Updated {
		c.diff = append(c.diff, c.explained...)
		if len(c.diff) == 0 && !j.byMeaning {
			c.diff = []string{"~ the declared fields"}
		}
	}
	// The report needs no object, and a fleet has many.
	*j = job{Declaration: j.Declaration, run: j.run, result: &Result{j.run.Task, j.Ref(), c.action, c.diff, c.note}}
	if j.run.Done != nil {
		j.run.Done(*j.result)
	}
}

// do brings one object to where it should be. Each try starts from a fresh
// read, so that conflicts and lost replies need no handling of their own.
func (j *job) do(ctx context.Context) error {
	j.client, j.verb = j.Client(j.run.Client, j.run.Source, j.want.GetNamespace()), "get"
	var c change
	err := request.Retry(ctx, func() (err error) {
		c, err = j.try(ctx)
		return err
	})
	if j.created {
		JournalOf(ctx).note(j)
	}
	if err != nil {
		err = &RequestError{j.verb, j.Ref(), err}
	}
	switch {
	case err == nil && c.action == Unchanged && j.sent.action != "":
		j.finish(j.sent)
	case err == nil:
		j.finish(c)
	case j.deleted:
		j.finish(change{action: Deleted, diff: j.sent.diff, note: "to be replaced, which then failed"})
	}
	return err
}

func (j *job) try(ctx context.Context) (change, error) {
	expectEmpty := &j.run.Memory.expectEmpty
	var refused error
	// An apply does not fail on an object that exists, so only a create can come before the read.
	if j.run.blind() || j.byMeaning && expectEmpty.Load() && !j.run.Removing && !j.run.DryRun && !j.seen && j.sent.action == "" {
		c, err := j.act(ctx, nil)
		exists := apierrors.IsAlreadyExists(err)
		switch {
		case j.run.blind() && exists:
			return existing, nil
		case j.run.blind() || err == nil || request.Transient(err) && !exists:
			return c, err
		case !exists:
			// Authorization and admission come before AlreadyExists, so a refusal
			// counts only if the object does turn out to be missing.
			refused = err
		}
		expectEmpty.Store(false)
	}

	live, err := j.live, error(nil)
	if !j.seen {
		j.verb = "get"
		live, err = j.client.Get(ctx, j.want.GetName())
	}
	j.seen = false
	if apierrors.IsNotFound(err) {
		expectEmpty.CompareAndSwap(false, !j.run.Removing)
		err = nil
	}
	if live == nil && refused != nil {
		j.verb = "create"
		return change{}, refused
	}
	if err != nil {
		return change{}, err
	}
	j.missed = j.missed || live == nil
	return j.act(ctx, live)
}

type checkKey struct{}

// WithCheck has the engine call check between reading an object and updating or deleting it. The
// write is conditional on that read, so what check saw was true of the very object that is written.
func WithCheck(ctx context.Context, check func() error) context.Context {
	return context.WithValue(ctx, checkKey{}, check)
}

// act makes the write, if any, that live needs. live is nil if there is no such object.
func (j *job) act(ctx context.Context, live Object) (change, error) {
	// Halfway through a recreation, other people's labels exist only here.
	if live == nil && j.sent.action == Recreated {
		return j.sent, j.write(ctx, j.sent)
	}
	j.verb = "update"
	if live == nil {
		j.verb = "create"
	}
	c, err := j.plan(live)
	if err != nil || c.action == Unchanged || c.action == Kept {
		return c, err
	}
	if check, ok := ctx.Value(checkKey{}).(func() error); ok && live != nil && !j.run.DryRun {
		if err := check(); err != nil {
			return c, err
		}
	}
	switch {
	case c.action == Deleted:
		return j.remove(ctx, live, c)
	case j.run.DryRun:
		return j.rehearse(ctx, live, c)
	case c.action == Recreated:
		return c, j.recreate(ctx, live, c)
	case c.action == Updated && !j.byMeaning:
		return j.change(ctx, live, c)
	}
	return c, j.write(ctx, c)
}

// write carries out c, and keeps the server's reply in j.stored.
func (j *job) write(ctx context.Context, c change) (err error) {
	j.stored, err = j.send(ctx, c)
	if c.action == Created && request.MayHaveSucceeded(err) {
		j.created, j.createdAs = true, j.stored
	}
	return j.replied(c, err)
}

// send makes the one request that c is.
func (j *job) send(ctx context.Context, c change, dryRun ...string) (stored Object, err error) {
	if secret, ok := c.next.(*corev1.Secret); ok {
		defer func() { err = redact.Error(err, maps.Values(secret.Data)) }()
	}
	if c.patch != "" {
		j.verb = "patch"
		_, manager := recordOf(j.run.Labels[OwnerLabel])
		stored, err = j.client.Patch(ctx, c.next.GetName(), c.patch, c.next, manager, dryRun...)
		// client-go's simple and dynamic fakes cannot create with an apply.
		if c.action != Created || !j.client.MaybeFake || !apierrors.IsNotFound(err) {
			return stored, err
		}
	}
	next, err := j.typed(c.next)
	if err != nil {
		return nil, err
	}
	if c.action == Updated {
		j.verb = "update"
		return j.client.Object(ctx, "Update", next, metav1.UpdateOptions{FieldManager: baseManager, DryRun: dryRun})
	}
	j.verb = "create"
	return j.client.Object(ctx, "Create", next, metav1.CreateOptions{FieldManager: baseManager, DryRun: dryRun})
}

type trialKey struct{}

// WithTrial has a dry run try every write on the server, also of the bootstrap kinds, and fail on any refusal.
func WithTrial(ctx context.Context) context.Context { return context.WithValue(ctx, trialKey{}, true) }

// rehearse has the server say what c would do, if a dry run of the server's can tell.
func (j *job) rehearse(ctx context.Context, live Object, c change) (change, error) {
	isTrial := ctx.Value(trialKey{}) != nil
	switch {
	case j.client.MaybeFake, j.byMeaning && !isTrial, c.migrates, c.strategy != nil:
		return c, nil
	case live == nil && !isTrial:
		j.verb = "patch"
		return c, j.Judge(ctx, j.run.Client, j.run.Source, c.next, false)
	}
	result, err := j.send(ctx, c, metav1.DryRunAll)
	switch {
	// Authorization and admission come before AlreadyExists, so that answer is a yes. A caller that may only read keeps the estimate.
	case apierrors.IsAlreadyExists(err), apierrors.IsForbidden(err) && j.run.DryRun && !isTrial:
		return c, nil
	case err != nil:
		return c, j.blameOthers(err, live)
	// controller-runtime's fake returns nothing from a dry run.
	case live == nil, j.byMeaning, len(result.GetManagedFields()) == 0:
		return c, nil
	}
	return j.outcome(live, result, c), nil
}

// recreate deletes the old object only when the new one is sure to be admitted.
func (j *job) recreate(ctx context.Context, live Object, c change) error {
	// Authorization and admission come before AlreadyExists, so that answer is a yes.
	if err := j.write(ctx, c); !apierrors.IsAlreadyExists(err) {
		return err
	}
	// A cancellation must not leave the object deleted, so these two writes have their own limit.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	if err := j.delete(ctx, live, c); err != nil {
		return err
	}
	j.deleted = true
	return j.write(ctx, c)
}

func (j *job) delete(ctx context.Context, live Object, c change) error {
	j.verb = "delete"
	return j.replied(c, j.client.Delete(ctx, live))
}

// replied takes in the reply to a write.
func (j *job) replied(c change, err error) error {
	if request.MayHaveSucceeded(err) && !request.Undecodable(err) {
		j.sent = c
	}
	// Someone got there first, or the server has yet to see a namespace, its
	// recreation, a role, or the CRD that this run declared.
	_, newKind := j.run.Memory.definitions.Load(j.gvk.GroupKind())
	if apierrors.IsAlreadyExists(err) || request.MissingResource(err) != "" || newKind && apierrors.IsNotFound(err) ||
		apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return request.NotYet(err)
	}
	return err
}
