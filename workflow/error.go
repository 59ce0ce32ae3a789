package workflow

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
)

// Error is a request that failed. It unwraps to the cause, so
// apierrors.IsForbidden and errors.Is see through it.
type Error struct {
	// Task is empty for a request made outside a run. The error that a run
	// returns wraps this one, and names the task in its text.
	Task string
	Verb string
	Ref  Ref
	Err  error
}

// Error names the request, the cause and, where it can tell, what to do.
func (e *Error) Error() string {
	asked := Permission{Verb: e.Verb, Group: e.Ref.Group, Resource: e.Ref.Resource, Namespace: e.Ref.Namespace, Name: e.Ref.Name}
	text := fmt.Sprintf("%s: %v", asked, e.Err)
	// A line break in a server's message could pass for a line of ours.
	if errors.As(e.Err, new(apierrors.APIStatus)) {
		text = redact.Line(text)
	}
	if advice := request.Advice(e.Err, e.Ref.Namespace != ""); advice != "" {
		text += "; " + advice
	}
	return text
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// Do makes a request as the engine does: it calls fn again after a conflict,
// throttling or a transient error, within the limit of [RetryFor], and returns a
// failure as an [*Error]. To get past a conflict, fn must read before it writes.
func Do(ctx context.Context, verb string, ref Ref, fn func() error) error {
	err := request.Retry(ctx, fn)
	if err == nil || errors.As(err, new(*Error)) {
		return err
	}
	return &Error{Verb: verb, Ref: ref, Err: err}
}

// public turns a failure of the engine into an *Error.
func public(err error) error {
	if f := (*apply.RequestError)(nil); errors.As(err, &f) {
		return &Error{Verb: f.Verb, Ref: Ref(f.Ref), Err: f.Err}
	}
	return err
}

// taskError names the task on each line of err, which may be several problems joined. An indented line continues the last.
func taskError(task string, err error) error {
	if failed := (*Error)(nil); errors.As(err, &failed) && failed.Task == "" {
		failed.Task = task
	}
	prefix := fmt.Sprintf("task %q: ", task)
	return reworded{prefix + strings.NewReplacer("\n ", "\n ", "\n", "\n"+prefix).Replace(err.Error()), err}
}

type reworded struct {
	text  string
	cause error
}

func (r reworded) Error() string { return r.text }
func (r reworded) Unwrap() error { return r.cause }
