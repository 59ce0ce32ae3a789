package apply

import (
	"context"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
)

// attempt is what one try at a job must pass on to the next.
type attempt struct {
	*job
	client objectClient
	// verb is that of the last request, or of the one that could not be made.
	verb string
	// sent is a write that may have happened although its reply was an error.
	sent change
	// missed is true once a read has found no object.
	missed bool
	// deleted is true once the first half of a recreation is done.
	deleted bool
	// only, if set, is the UID of the one object that a removal may take.
	only types.UID
	// checked is true if the caller has made sure that a CRD may go.
	checked bool
}

// do brings one object to where it should be. Each try starts from a fresh
// read, so that conflicts and lost replies need no handling of their own.
func (a *attempt) do(ctx context.Context) error {
	a.client, a.verb = a.kind.client(a.run.Client, a.want.GetNamespace()), "get"
	err := request.Retry(ctx, func() error {
		c, err := a.try(ctx)
		if err != nil {
			return err
		}
		if c.action == Unchanged && a.sent.action != "" {
			c = a.sent
		}
		a.finish(c)
		return nil
	})
	if err == nil {
		return nil
	}
	if a.deleted {
		a.finish(change{action: Deleted, diff: a.sent.diff, note: "to be replaced, which then failed"})
	}
	return &RequestError{a.verb, a.Ref(), err}
}

func (a *attempt) try(ctx context.Context) (change, error) {
	if a.run.blind() {
		c, err := a.act(ctx, nil)
		if apierrors.IsAlreadyExists(err) {
			return existing, nil
		}
		return c, err
	}
	expectEmpty := a.run.Memory.empty()
	var refused error
	if !a.run.Removing && !a.seen && !a.run.DryRun && a.sent.action == "" && expectEmpty.Load() {
		c, err := a.act(ctx, nil)
		if err == nil {
			return c, nil
		}
		// Authorization and admission come before AlreadyExists, so a refusal
		// counts only if the object does turn out to be missing.
		if !request.Transient(err) {
			refused = err
		} else if !apierrors.IsAlreadyExists(err) {
			return change{}, err
		}
		expectEmpty.Store(false)
	}

	live, err := a.read(ctx)
	if live == nil && refused != nil {
		a.verb = "create"
		return change{}, refused
	}
	if err != nil {
		return change{}, err
	}
	a.missed = a.missed || live == nil
	return a.act(ctx, live)
}

// read returns the live object, or nil if there is none.
func (a *attempt) read(ctx context.Context) (Object, error) {
	if a.seen {
		a.seen = false
		return a.live, nil
	}
	a.verb = "get"
	live, err := a.client.get(ctx, a.want.GetName())
	if apierrors.IsNotFound(err) {
		if !a.run.Removing {
			a.run.Memory.empty().Store(true)
		}
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return live, nil
}

type checkKey struct{}

// WithCheck has the engine call check between reading an object and updating or deleting it. The
// write is conditional on that read, so what check saw was true of the very object that is written.
func WithCheck(ctx context.Context, check func() error) context.Context {
	return context.WithValue(ctx, checkKey{}, check)
}

func (a *attempt) act(ctx context.Context, live Object) (change, error) {
	// Halfway through a recreation, other people's labels exist only here.
	if live == nil && a.sent.action == Recreated {
		return a.sent, a.create(ctx, a.sent)
	}
	if a.verb = "update"; live == nil {
		a.verb = "create"
	}
	c, err := a.decide(live)
	replaces := live != nil && !a.run.DryRun && c.action != Unchanged && c.action != Kept
	if check, ok := ctx.Value(checkKey{}).(func() error); ok && replaces && err == nil {
		err = check()
	}
	switch {
	case err != nil:
	case c.action == Deleted:
		return a.remove(ctx, live, c)
	case a.run.DryRun:
	case c.action == Created:
		err = a.create(ctx, c)
	case c.action == Updated:
		return a.update(ctx, live, c)
	case c.action == Recreated:
		err = a.recreate(ctx, live, c)
	}
	return c, err
}

func (a *attempt) update(ctx context.Context, live Object, c change) (change, error) {
	earlier := a.sent
	stored, err := a.client.update(ctx, c.next)
	// The server may drop a field that it does not know, or a webhook may put a value back.
	// A fake keeps the version on every update, so the content has to tell as well.
	if err == nil && a.fields != nil && !isNil(stored) && stored.GetResourceVersion() == live.GetResourceVersion() && sameContent(stored, live) {
		a.sent = earlier
		return change{action: Unchanged, note: "the server did not store the difference", diff: c.diff}, nil
	}
	return c, a.replied("update", c, c.next, err)
}

// recreateTimeout bounds the one write that goes on after a cancellation.
const recreateTimeout = 10 * time.Second

// recreate deletes the old object only when the new one is sure to be admitted.
func (a *attempt) recreate(ctx context.Context, live Object, c change) error {
	// Authorization and admission come before AlreadyExists, so that answer is a yes.
	if err := a.create(ctx, c); !apierrors.IsAlreadyExists(err) {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), recreateTimeout)
	defer cancel()
	if err := a.delete(ctx, live, c); err != nil {
		return err
	}
	a.deleted = true
	return a.create(ctx, c)
}

func (a *attempt) create(ctx context.Context, c change) error {
	stored, err := a.client.create(ctx, c.next)
	if request.MayHaveSucceeded(err) {
		if err != nil {
			stored = nil
		}
		JournalOf(ctx).created(a, c, stored)
	}
	return a.replied("create", c, c.next, err)
}

// replied takes in the reply to a write of obj.
func (a *attempt) replied(verb string, c change, obj Object, err error) error {
	if a.verb = verb; request.MayHaveSucceeded(err) {
		a.sent = c
	}
	if err == nil {
		return nil
	}
	if secret, ok := obj.(*corev1.Secret); ok {
		err = redact.Error(err, maps.Values(secret.Data))
	}
	// Someone got there first, or the server has yet to see a namespace, its
	// recreation, a role, or the CRD that this run declared.
	_, newKind := a.run.Memory.definitions.Load(a.kind.gvk.GroupKind())
	if apierrors.IsAlreadyExists(err) || request.MissingResource(err) != "" || newKind && apierrors.IsNotFound(err) ||
		apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return request.NotYet(err)
	}
	return err
}
