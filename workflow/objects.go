package workflow

import (
	"context"
	"errors"
	"reflect"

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
// is what the engine would store. It may change next, and return lines to add
// to the diff. Nothing is written if next then equals live.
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
// Such a caller cannot read the server, so a [Computed] task runs its offline tasks.
func (t Task) CreateOnly() Task {
	if len(t.offline) > 0 {
		tasks := make([]Task, len(t.offline))
		for i, offline := range t.offline {
			tasks[i] = offline.CreateOnly()
		}
		return Computed(t.name, func(context.Context, *Step) ([]Task, error) { return tasks, nil }, tasks...).WithLabels(t.labels)
	}
	t.createOnly = true
	return t.ofObjects("CreateOnly")
}

// BeforeUpdate returns t, a task of [Objects], with fn called for each object that
// exists and differs. fn may change next, as to keep something that another
// installer has added, and must not change live. Nothing is written if next then
// equals live. Calls may overlap, and may repeat.
func (t Task) BeforeUpdate(fn func(live, next Object)) Task {
	t.beforeUpdate = fn
	return t.ofObjects("BeforeUpdate")
}

// ofObjects refuses a method that a function would not honour.
func (t Task) ofObjects(method string) Task {
	if t.apply != nil {
		return Invalid(t.name, errors.New(method+" is for a task of Objects, and this one is a function"))
	}
	return t
}

// objects is what a task declares.
type objects struct {
	declared []apply.Declaration
	err      error
	rule     func(live, next apply.Object) ([]string, error)
	source   *apply.Source
	// given holds copies of the caller's objects if they must be declared again with a client.
	given []Object
}

func declare(objs []Object, source *apply.Source, rule func(live, next apply.Object) ([]string, error)) objects {
	o := objects{declared: make([]apply.Declaration, 0, len(objs)), rule: rule, source: source}
	var (
		problems    []error
		needsClient bool
	)
	for _, obj := range objs {
		d, err := apply.Declare(obj, source)
		if needsClient = needsClient || err != nil || d.Custom(); err != nil {
			problems = append(problems, err)
			continue
		}
		if rule != nil {
			d = d.WithRule(reflect.TypeOf(obj), rule)
		}
		o.declared = append(o.declared, d)
	}
	o.err = errors.Join(problems...)
	for i := 0; needsClient && i < len(objs); i++ {
		// An object that cannot be copied fails in the same way the next time.
		copied, err := apply.Copy(objs[i])
		if err != nil {
			copied = objs[i]
		}
		o.given = append(o.given, copied)
	}
	return o
}

// Objects returns copies of the objects that t would create on an empty server,
// each with its apiVersion and kind. A declared object of a built-in kind has
// its Go type, and any other is Unstructured.
func (t Task) Objects() ([]Object, error) {
	return t.collect(nil, nil, func(t Task) func() ([]Object, error) { return t.render })
}

// Declared is [Task.Objects] for a program that reasons about the objects, and
// does not print them. It prefers [Task.WithDeclared] and the offline tasks of
// [Computed] to [Task.WithRender], and every built-in kind has its Go type. A
// plain [Func] declares nothing.
func (t Task) Declared() ([]Object, error) {
	objs, err := t.collect(nil, nil, func(t Task) func() ([]Object, error) {
		if t.declares != nil || len(t.offline) > 0 {
			return t.declares
		}
		return t.render
	})
	for i := 0; i < len(objs) && err == nil; i++ {
		objs[i], err = apply.TypedLoosely(objs[i])
	}
	if err != nil {
		return nil, err
	}
	return objs, nil
}

// collect returns t's objects. They come from the function that choose returns for a task, if there is one.
func (t Task) collect(outer map[string]string, owner *string, choose func(Task) func() ([]Object, error)) ([]Object, error) {
	if err := t.problem(); err != nil {
		return nil, err
	}
	labels, objs := t.labelsUnder(outer, owner), make([]Object, 0, len(t.objects.declared))
	if t.createOnly {
		labels = apply.WithoutOwnership(labels)
	}
	if fn := choose(t); fn != nil {
		given, err := fn()
		if err != nil {
			return nil, err
		}
		for _, obj := range given {
			if obj, err = apply.Labelled(obj, labels, t.objects.source); err != nil {
				return nil, err
			}
			objs = append(objs, obj)
		}
		return objs, nil
	}
	for _, d := range t.objects.declared {
		obj, err := d.New(labels)
		if err != nil {
			return nil, err
		}
		objs = append(objs, obj)
	}
	for _, inner := range t.offline {
		more, err := inner.collect(labels, owner, choose)
		if err != nil {
			return nil, err
		}
		objs = append(objs, more...)
	}
	return objs, nil
}

// problem returns what is wrong with the input that t was made from.
func (t Task) problem() error {
	if t.err != nil {
		return t.err
	}
	return t.objects.err
}
