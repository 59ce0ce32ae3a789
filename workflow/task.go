package workflow

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
)

const (
	// ManagedLabel is the label karmada-bootstrap/managed, which is "true" on the objects that a run created.
	ManagedLabel = apply.ManagedLabel
	// OwnerLabel is the label karmada-bootstrap/owner, which holds the name of that run's [Owner], if it had one.
	OwnerLabel = apply.OwnerLabel
)

// Object is a pointer to a Kubernetes object, such as *corev1.ConfigMap.
type Object interface {
	metav1.Object
	runtime.Object
}

// Task is one named step of a workflow. It holds no state, so one value may be
// run many times, and from many goroutines. Making a task does nothing on any
// server: pass it to [Run].
type Task struct {
	name   string
	labels map[string]string
	// A task has either objects or functions.
	objects       objects
	apply, remove func(context.Context, *Step) error
	// declared and permissions stand for the functions where there is no server.
	declared    []Task
	permissions []Permission
}

// Func returns a task that calls fn when it is run, also in a dry run, which fn must honour.
//
// If fn makes objects, pass the tasks that declare them. They stand for it in [Render],
// [Permissions], [Validate] and [Task.Objects], and [Remove] removes them, unless the
// task is given [Task.WithRemoval]. With none, Render and Remove skip the task.
func Func(name string, fn func(ctx context.Context, step *Step) error, declared ...Task) Task {
	if fn == nil {
		return Invalid(name, errors.New("the function is nil"))
	}
	t := Task{name: name, apply: fn, declared: slices.Clone(declared)}
	if len(declared) == 0 {
		return t
	}
	return t.WithRemoval(func(ctx context.Context, step *Step) error {
		// One by one, since they may be alternatives for the same object.
		for _, task := range slices.Backward(t.declared) {
			if _, err := step.Remove(ctx, []Task{task}); err != nil {
				return err
			}
		}
		return nil
	})
}

// Computed returns a task whose content depends on the server. When it is run or
// removed, it calls compute, which should only read, and then runs or removes the
// tasks that compute returns. A value that several tasks need comes from [OncePerRun].
//
// The declared tasks stand for it where there is no server to ask, as for a [Func].
// Add what compute itself reads with [Task.WithPermissions].
func Computed(name string, compute func(ctx context.Context, step *Step) ([]Task, error), declared ...Task) Task {
	if compute == nil {
		return Invalid(name, errors.New("the function is nil"))
	}
	return Func(name, nest(compute, applying), declared...).WithRemoval(nest(compute, removing))
}

func nest(compute func(context.Context, *Step) ([]Task, error), dir direction) func(context.Context, *Step) error {
	return func(ctx context.Context, step *Step) error {
		tasks, err := compute(ctx, step)
		if err != nil {
			return err
		}
		_, err = step.nested(ctx, tasks, nil, dir)
		return err
	}
}

// OncePerRun is the way to pass a value to tasks. It returns a function for them to
// call, which calls read the first time in each run, and then returns the same result.
//
// Do not have a [Func] set a variable for a later task. A removal goes backwards and skips
// that Func, so the later task would see no value, and leave its objects behind.
func OncePerRun[T any](read func(ctx context.Context, step *Step) (T, error)) func(context.Context, *Step) (T, error) {
	return func(ctx context.Context, step *Step) (T, error) {
		once, _ := request.Cache(ctx).LoadOrStore(&read, sync.OnceValues(func() (T, error) { return read(ctx, step) }))
		return once.(func() (T, error))()
	}
}

// Invalid returns a task that stops any workflow that holds it before the first
// request. A constructor returns it for bad input, so that callers hear of all
// their mistakes together.
func Invalid(name string, err error) Task {
	return Task{name: name, objects: objects{err: cmp.Or(err, ErrInvalid)}}
}

// Name returns the name by which reports, errors and [Skip] know the task.
func (t Task) Name() string { return t.name }

// WithLabels returns t with labels added to the objects that it creates, and
// kept up on those that are its own. Unlike the labels in a declared object, they
// are no reason to write to an object that someone else made.
//
// It takes [Step.Labels] as they are. [OwnerLabel] among them names the task's
// owner, and a run with another [Owner] refuses the task.
func (t Task) WithLabels(labels map[string]string) Task {
	t.labels = apply.Overlay(t.labels, labels)
	return t
}

// WithRemoval returns t with fn as what [Remove] does for it.
func (t Task) WithRemoval(fn func(ctx context.Context, step *Step) error) Task {
	t.remove = fn
	return t
}

// WithPermissions returns t with more for [Permissions] to report: what its
// functions ask of the server.
func (t Task) WithPermissions(permissions ...Permission) Task {
	t.permissions = slices.Concat(t.permissions, permissions)
	return t
}

// labelsUnder returns the labels of an object that t creates, inside a step with
// the labels outer and a run with the given owner. Both may be nil.
func (t Task) labelsUnder(outer map[string]string, owner *string) map[string]string {
	labels := apply.Overlay(apply.Overlay(outer, t.labels), map[string]string{ManagedLabel: "true"})
	if owner != nil {
		labels[OwnerLabel] = *owner
	}
	if labels[OwnerLabel] == "" {
		delete(labels, OwnerLabel)
	}
	return labels
}

// walk calls visit for t and for the tasks that it declares, each with the labels of the objects that it creates.
func (t Task) walk(outer map[string]string, owner *string, visit func(Task, map[string]string) error) error {
	labels := t.labelsUnder(outer, owner)
	if t.objects.createOnly {
		labels = apply.WithoutOwnership(labels)
	}
	if err := visit(t, labels); err != nil {
		return err
	}
	for _, inner := range t.declared {
		if err := inner.walk(labels, owner, visit); err != nil {
			return err
		}
	}
	return nil
}
