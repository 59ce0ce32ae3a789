package workflow

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// attempt is what one try at a job must pass on to the next.
type attempt struct {
	*job
	client objectClient
	// sent is a write that may have happened although its reply was an error.
	sent change
	// deleted is true once the first half of a recreation is done.
	deleted bool
}

// do brings one object to where it should be. Each try starts from a fresh
// read, so that conflicts and lost replies need no handling of their own.
func (j *job) do(ctx context.Context) error {
	a := attempt{job: j, client: j.kind.client(j.step.Client, j.want.GetNamespace())}
	err := Do(ctx, "get", j.ref(), func() error {
		c, err := a.try(ctx)
		if err != nil {
			return err
		}
		if c.action == Unchanged && a.sent.action != "" {
			c = a.sent
		}
		j.finish(c)
		return nil
	})
	if err != nil && a.deleted {
		j.finish(change{action: Deleted, diff: a.sent.diff, note: "to be replaced, which then failed"})
	}
	return err
}

func (a *attempt) try(ctx context.Context) (change, error) {
	state := a.step.run.learned
	var refused error
	if a.dir == applying && !a.seen && !a.step.DryRun && a.sent.action == "" && state.expectEmpty.Load() {
		c, err := a.act(ctx, nil)
		if err == nil {
			return c, nil
		}
		// Authorization and admission come before AlreadyExists, so a refusal
		// counts only if the object does turn out to be missing.
		if !transient(err) {
			refused = err
		} else if !apierrors.IsAlreadyExists(err) {
			return change{}, err
		}
		state.expectEmpty.Store(false)
	}

	live, err := a.read(ctx)
	if live == nil && refused != nil {
		return change{}, refused
	}
	if err != nil {
		return change{}, err
	}
	return a.act(ctx, live)
}

// read returns the live object, or nil if there is none.
func (a *attempt) read(ctx context.Context) (Object, error) {
	if a.seen {
		a.seen = false
		return a.live, nil
	}
	live, err := a.client.get(ctx, a.want.GetName())
	if apierrors.IsNotFound(err) {
		if a.dir == applying {
			a.step.run.expectEmpty.Store(true)
		}
		return nil, nil
	}
	if err != nil {
		return nil, a.failed("get", err)
	}
	return live, nil
}

func (a *attempt) act(ctx context.Context, live Object) (change, error) {
	// Halfway through a recreation, other people's labels exist only here.
	if live == nil && a.sent.action == Recreated {
		return a.sent, a.create(ctx, a.sent)
	}
	c, err := a.decide(live)
	switch {
	case err != nil && live == nil:
		return c, a.failed("create", err)
	case err != nil:
		return c, a.failed("update", err)
	case a.step.DryRun:
		if c.action == Deleted {
			a.step.run.gone.Store(a.key(), true)
		}
		return c, nil
	}

	switch c.action {
	case Created:
		err = a.create(ctx, c)
	case Updated:
		err = a.write("update", c, a.client.update(ctx, c.next))
	case Recreated:
		err = a.recreate(ctx, live, c)
	case Deleted:
		if live.GetDeletionTimestamp() == nil {
			err = a.write("delete", c, a.client.delete(ctx, live))
		}
		// A binding that a finalizer holds goes on granting, so it is not yet deleted.
		if err == nil && (len(live.GetFinalizers()) > 0 || live.GetDeletionTimestamp() != nil) {
			err = a.failed("delete", beingDeleted(live))
		}
	case Unchanged, Kept:
	}
	return c, err
}

// recreateTimeout bounds the one write that goes on after a cancellation.
const recreateTimeout = 10 * time.Second

// recreate deletes the old object only when the new one is sure to be let in.
func (a *attempt) recreate(ctx context.Context, live Object, c change) error {
	// Authorization and admission come before AlreadyExists, so that answer is a yes.
	if err := a.create(ctx, c); !apierrors.IsAlreadyExists(err) {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), recreateTimeout)
	defer cancel()
	if err := a.write("delete", c, a.client.delete(ctx, live)); err != nil {
		return err
	}
	a.deleted = true
	return a.create(ctx, c)
}

func (a *attempt) create(ctx context.Context, c change) error {
	return a.write("create", c, a.client.create(ctx, c.next))
}

// write takes in the reply to a write.
func (a *attempt) write(verb string, c change, err error) error {
	var status apierrors.APIStatus
	if !errors.As(err, &status) || status.Status().Code >= 500 {
		a.sent = c
	}
	if err == nil {
		return nil
	}
	// Someone got there first, or the server has yet to see a namespace, its
	// rebirth, or a role.
	if apierrors.IsAlreadyExists(err) || missingKind(err) != "" || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		err = notYet(err)
	}
	return a.failed(verb, err)
}

func (a *attempt) failed(verb string, err error) error {
	return &Error{Verb: verb, Ref: a.ref(), Err: err}
}
