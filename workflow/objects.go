package workflow

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
)

// Objects returns a task that keeps copies of objs on the server, once it is
// run. Whatever the order given, Namespaces and CRDs go first, roles before
// their bindings, then workloads, and webhooks and APIServices last.
//
// It takes every kind that a clientset has, typed or Unstructured. For any other
// kind, add [Task.WithClient].
func Objects(name string, objs ...Object) Task {
	return Task{name: name, objects: declare(objs, nil, nil)}
}

// ObjectWithRule is [Objects] for one object whose right content depends on the
// live one. The rule gets the live object, nil if there is none, and next, which
// is what the engine would send. It may change next, and return lines to add
// to the diff. Nothing is written if next then equals live.
//
// For a kind that is written with server-side apply, next holds only the declared
// fields. To take away another writer's field, copy live into next and edit that:
// it is then written with an update.
//
// A rule may be called more than once in a run, and must not change live.
func ObjectWithRule[T Object](name string, obj T, rule func(live, next T) (diff []string, err error)) Task {
	if rule == nil {
		return Objects(name, obj)
	}
	return Task{name: name, objects: declare([]Object{obj}, nil, func(live, next apply.Object) ([]string, error) {
		typed, _ := live.(T)
		return rule(typed, next.(T))
	})}
}

// CreateOnly returns t, a task of [Objects], for a caller that may do nothing but
// create. It sends one create for each object, and leaves one that exists as it is.
// What it creates gets neither [ManagedLabel] nor [OwnerLabel], so take it back
// with a [Journal], and not with [Remove]. A dry run still reads.
//
// Such a caller cannot read the server, so a [Func] or a [Computed] task runs its declared tasks instead.
func (t Task) CreateOnly() Task {
	if len(t.declared) == 0 {
		t.objects.createOnly = true
		return t.ofObjects("CreateOnly")
	}
	tasks := make([]Task, len(t.declared))
	for i, declared := range t.declared {
		tasks[i] = declared.CreateOnly()
	}
	return Computed(t.name, func(context.Context, *Step) ([]Task, error) { return tasks, nil }, tasks...).WithLabels(t.labels)
}

// BeforeUpdate returns t, a task of [Objects], with fn called for each object that
// exists and differs. fn may change next, as to keep something that another
// installer has added, and must not change live. Nothing is written if next then
// equals live. Calls may overlap, and may repeat.
func (t Task) BeforeUpdate(fn func(live, next Object)) Task {
	t.objects.beforeUpdate = func(live, next apply.Object) { fn(live, next) }
	return t.ofObjects("BeforeUpdate")
}

// ofObjects refuses a method that a function would not honour.
func (t Task) ofObjects(method string) Task {
	if t.apply != nil {
		return Invalid(t.name, errors.New(method+" is for a task of Objects, and this one is a function"))
	}
	return t
}

// objects is the content of a task of Objects, or the problem with any task's input.
type objects struct {
	list []apply.Declaration
	err  error
	// redeclare is set after a failure, which the scheme of a client may cure.
	redeclare func(*runtime.Scheme) objects

	source       *apply.Source
	createOnly   bool
	beforeUpdate func(live, next apply.Object)
}

func declare(objs []Object, types *runtime.Scheme, rule func(live, next apply.Object) ([]string, error)) objects {
	o := objects{list: make([]apply.Declaration, 0, len(objs))}
	for _, obj := range objs {
		d, err := apply.Declare(obj, types)
		if err != nil {
			o.err = errors.Join(o.err, err)
			continue
		}
		if rule != nil {
			d = d.WithRule(reflect.TypeOf(obj), rule)
		}
		o.list = append(o.list, d)
	}
	if o.err == nil {
		return o
	}
	objs = slices.Clone(objs)
	for i, obj := range objs {
		// An object that cannot be copied fails in the same way the next time.
		if copied, err := apply.Copy(obj); err == nil {
			objs[i] = copied
		}
	}
	o.redeclare = func(types *runtime.Scheme) objects { return declare(objs, types, rule) }
	return o
}

// Objects returns copies of the objects that t would create on an empty server, with their
// apiVersion and kind. An object of a built-in kind has its Go type. One whose rule
// fails with no live object, and which [Render] so refuses, is returned as it was declared.
func (t Task) Objects() ([]Object, error) {
	var objs []Object
	err := t.walk(nil, nil, func(t Task, labels map[string]string) error {
		for _, d := range t.objects.list {
			obj, err := d.Created(labels)
			if err != nil {
				obj = d.New(labels)
			}
			obj, err = apply.Typed(obj, false)
			if err != nil {
				return err
			}
			objs = append(objs, obj)
		}
		return t.objects.err
	})
	if err != nil {
		return nil, err
	}
	return objs, nil
}
