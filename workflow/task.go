package workflow

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// ManagedLabel is "true" on the objects that a run created.
const ManagedLabel = "karmada-bootstrap/managed"

// Object is a pointer to a Kubernetes object, such as *corev1.ConfigMap.
type Object interface {
	metav1.Object
	runtime.Object
}

// Task is one named step of a workflow. It holds no state, so one value may be
// run many times, and from many goroutines.
type Task struct {
	name   string
	err    error
	labels map[string]string

	declared []declaration

	apply, remove func(context.Context, *Step) error
	render        func() ([]Object, error)
	permissions   []Permission
}

// declaration is one object as it should be.
type declaration struct {
	kind *kind
	want Object
	rule func(live, next Object) ([]string, error)
}

func (d declaration) ref() Ref { return d.kind.ref(d.want.GetNamespace(), d.want.GetName()) }

// Objects returns a task that keeps copies of objs on the server. Namespaces go
// first and bindings last, whatever the order given.
//
// The kinds are Namespace, ConfigMap, Secret, ServiceAccount, Role, ClusterRole,
// ValidatingAdmissionPolicy and the bindings of the last three. The manifests
// package takes any kind.
func Objects(name string, objs ...Object) Task {
	t := Task{name: name, declared: make([]declaration, 0, len(objs))}
	var problems []error
	for _, obj := range objs {
		d, err := declare(obj)
		if err != nil {
			problems = append(problems, err)
			continue
		}
		t.declared = append(t.declared, d)
	}
	t.err = errors.Join(problems...)
	return t
}

// ObjectWithRule is [Objects] for one object whose right content depends on the
// live one. The rule gets the live object, nil if there is none, and next, which
// is what the engine would store. It may change next, and return lines to add
// to the diff. Nothing is written if next then equals live.
//
// A rule may be called more than once in a run, and must not change live.
func ObjectWithRule[T Object](name string, obj T, rule func(live, next T) (diff []string, err error)) Task {
	t := Objects(name, obj)
	if t.err == nil && rule != nil {
		t.declared[0].rule = func(live, next Object) ([]string, error) {
			typed, _ := live.(T)
			return rule(typed, next.(T))
		}
	}
	return t
}

// Func returns a task that calls fn, also in a dry run, which fn must honour.
// [Remove] and [Render] pass it over, unless it is given [Task.WithRemoval] or
// [Task.WithRender].
func Func(name string, fn func(ctx context.Context, step *Step) error) Task {
	if fn == nil {
		return Invalid(name, errors.New("the function is nil"))
	}
	return Task{name: name, apply: fn}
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
// kept up on those that have [ManagedLabel]. Unlike the labels in a declared
// object, they are no reason to write to an object that someone else made.
func (t Task) WithLabels(labels map[string]string) Task {
	t.labels = overlay(t.labels, labels)
	return t
}

// WithRemoval returns t with fn as what [Remove] does for it.
func (t Task) WithRemoval(fn func(ctx context.Context, step *Step) error) Task {
	t.remove = fn
	return t
}

// WithRender returns t with fn as the source of [Task.Objects], and so of what
// [Render] prints for it.
func (t Task) WithRender(fn func() ([]Object, error)) Task {
	t.render = fn
	return t
}

// WithPermissions returns t with more for [Permissions] to report: what its
// functions ask of the server.
func (t Task) WithPermissions(permissions ...Permission) Task {
	t.permissions = slices.Concat(t.permissions, permissions)
	return t
}

// Objects returns copies of the objects that t would create on an empty server.
func (t Task) Objects() ([]Object, error) {
	if t.err != nil {
		return nil, t.err
	}
	labels := t.ownLabels()
	if t.render != nil {
		objs, err := t.render()
		if err != nil {
			return nil, err
		}
		copies := make([]Object, len(objs))
		for i, obj := range objs {
			copies[i] = labelled(obj, labels)
		}
		return copies, nil
	}
	objs := make([]Object, len(t.declared))
	for i, d := range t.declared {
		c, err := d.plan(nil, labels)
		if err != nil {
			return nil, err
		}
		c.next.GetObjectKind().SetGroupVersionKind(d.kind.gvk)
		objs[i] = c.next
	}
	return objs, nil
}

// ownLabels are the labels of an object that t creates.
func (t Task) ownLabels() map[string]string {
	return overlay(t.labels, map[string]string{ManagedLabel: "true"})
}

func labelled(obj Object, labels map[string]string) Object {
	obj = clone(obj)
	obj.SetLabels(overlay(labels, obj.GetLabels()))
	return obj
}

func managed(obj Object) bool { return obj.GetLabels()[ManagedLabel] == "true" }

func clone(obj Object) Object { return obj.DeepCopyObject().(Object) }

func isNil(obj Object) bool {
	v := reflect.ValueOf(obj)
	return obj == nil || v.Kind() == reflect.Pointer && v.IsNil()
}

// overlay returns base with top laid over it, and changes neither.
func overlay[V any](base, top map[string]V) map[string]V {
	if len(top) == 0 {
		return maps.Clone(base)
	}
	merged := make(map[string]V, len(base)+len(top))
	maps.Copy(merged, base)
	maps.Copy(merged, top)
	return merged
}
