package workflow

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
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
	err    error
	labels map[string]string

	objects      objects
	createOnly   bool
	beforeUpdate func(live, next Object)
	// offline stands for a computed task where there is no server.
	offline []Task

	apply, remove    func(context.Context, *Step) error
	render, declares func() ([]Object, error)
	permissions      []Permission
}

// Func returns a task that calls fn when it is run, also in a dry run, which fn
// must honour. [Remove] and [Render] skip it, unless it is given
// [Task.WithRemoval] or [Task.WithRender].
func Func(name string, fn func(ctx context.Context, step *Step) error) Task {
	if fn == nil {
		return Invalid(name, errors.New("the function is nil"))
	}
	return Task{name: name, apply: fn}
}

// Computed returns a task whose content depends on the server. When it is run or
// removed, it calls compute, which should only read, and then runs or removes the
// tasks that compute returns.
//
// The offline tasks stand for it where there is no server to ask: in [Render],
// [Permissions], [Validate], [Task.Objects] and [Task.Declared]. Add what compute
// itself reads with [Task.WithPermissions].
func Computed(name string, compute func(ctx context.Context, step *Step) ([]Task, error), offline ...Task) Task {
	if compute == nil {
		return Invalid(name, errors.New("the function is nil"))
	}
	then := func(dir direction) func(context.Context, *Step) error {
		return func(ctx context.Context, step *Step) error {
			tasks, err := compute(ctx, step)
			if err == nil {
				_, err = step.nested(ctx, tasks, nil, dir)
			}
			return err
		}
	}
	return Task{name: name, apply: then(applying), remove: then(removing), offline: slices.Clone(offline)}
}

// Invalid returns a task that stops any workflow that holds it before the first
// request. A constructor returns it for bad input, so that callers hear of all
// their mistakes together.
func Invalid(name string, err error) Task {
	if err == nil {
		err = ErrInvalid
	}
	return Task{name: name, err: err}
}

// Name returns the name by which reports, errors and [Skip] know the task.
func (t Task) Name() string { return t.name }

// WithLabels returns t with labels added to the objects that it creates, and
// kept up on those that are its own. Unlike the labels in a declared object, they
// are no reason to write to an object that someone else made.
//
// It takes [Step.Labels] as they are. [OwnerLabel] among them names the task's
// owner, unless the run has an [Owner].
func (t Task) WithLabels(labels map[string]string) Task {
	t.labels = apply.Overlay(t.labels, labels)
	return t
}

// WithRemoval returns t with fn as what [Remove] does for it.
func (t Task) WithRemoval(fn func(ctx context.Context, step *Step) error) Task {
	t.remove = fn
	return t
}

// WithRender returns t with fn as the source of [Task.Objects], and so of what
// [Render] prints for it, in the order that fn returns.
func (t Task) WithRender(fn func() ([]Object, error)) Task {
	t.render = fn
	return t
}

// WithDeclared returns t with fn as the source of [Task.Declared]. It is for a
// task that cannot always be rendered, or that applies more than it renders.
func (t Task) WithDeclared(fn func() ([]Object, error)) Task {
	t.declares = fn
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
