package workflow

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// declare checks obj and takes a copy, in the form that the server would store.
func declare(obj Object) (declaration, error) {
	if isNil(obj) {
		return declaration{}, errors.New("an object is nil")
	}
	k := kindOf(obj)
	if k == nil {
		return declaration{}, fmt.Errorf("%T %q: the engine does not know this kind; use the manifests package for it", obj, obj.GetName())
	}
	d := declaration{kind: k, want: clone(obj)}
	if err := checkMeta(k, obj); err != nil {
		return declaration{}, fmt.Errorf("%s: %w", d.ref(), err)
	}
	// An object read from a server can be declared as it is.
	d.want.SetResourceVersion("")
	d.want.SetUID("")
	d.want.SetManagedFields(nil)
	k.complete(d.want)
	return d, nil
}

func checkMeta(k *kind, obj Object) error {
	name, namespace := obj.GetName(), obj.GetNamespace()
	switch {
	case name == "":
		return errors.New("metadata.name is empty")
	case k.namespaced && namespace == "":
		return errors.New("metadata.namespace is empty, and this kind needs one")
	case !k.namespaced && namespace != "":
		return errors.New("metadata.namespace is set, and this kind is cluster-scoped")
	}
	if problems := k.checkName(name); len(problems) > 0 {
		return fmt.Errorf("metadata.name: %s", strings.Join(problems, "; "))
	}
	if k.namespaced {
		if problems := validation.IsDNS1123Label(namespace); len(problems) > 0 {
			return fmt.Errorf("metadata.namespace: %s", strings.Join(problems, "; "))
		}
	}
	return checkLabels(obj.GetLabels())
}

func checkLabels(labels map[string]string) error {
	return metav1validation.ValidateLabels(labels, field.NewPath("labels")).ToAggregate()
}

// validate returns the tasks that are not skipped, or every problem with them.
func validate(tasks []Task, skip []string) ([]Task, error) {
	var problems []error
	names := make([]string, len(tasks))
	for i, t := range tasks {
		names[i] = t.name
	}
	for _, name := range skip {
		if !slices.Contains(names, name) {
			problems = append(problems, fmt.Errorf("cannot skip %q: the tasks are %s", name, strings.Join(names, ", ")))
		}
	}

	var chosen []Task
	declared := map[objectKey]Object{}
	// Tasks often share one set of labels, and one complaint is enough.
	badLabels := map[string]bool{}
	for i, t := range tasks {
		if slices.Contains(skip, t.name) {
			continue
		}
		chosen = append(chosen, t)
		if t.name == "" {
			problems = append(problems, fmt.Errorf("task %d has no name; make tasks with workflow.Objects or workflow.Func", i))
		}
		if t.err != nil {
			problems = append(problems, taskError(t.name, t.err))
		}
		if err := t.checkLabels(); err != nil && !badLabels[fmt.Sprint(t.labels)] {
			badLabels[fmt.Sprint(t.labels)] = true
			problems = append(problems, taskError(t.name, err))
		}
		for _, d := range t.declared {
			if other, ok := declared[d.key()]; ok && !equality.Semantic.DeepEqual(other, d.want) {
				problems = append(problems, taskError(t.name, fmt.Errorf("%s is declared twice, with different content", d.ref())))
			}
			declared[d.key()] = d.want
		}
	}
	return chosen, invalid(errors.Join(problems...))
}

// ErrInvalid matches the error of a workflow that was refused for its input,
// before any request. Running it again will not help.
var ErrInvalid = errors.New("invalid input")

func invalid(err error) error {
	if err == nil {
		return nil
	}
	return reworded{err.Error(), errors.Join(ErrInvalid, err)}
}

func (t Task) checkLabels() error {
	if _, ok := t.labels[ManagedLabel]; ok {
		return fmt.Errorf("labels: %s is set by the engine", ManagedLabel)
	}
	return checkLabels(t.labels)
}

// objectKey identifies an object in less memory than a Ref does.
type objectKey struct {
	kind            *kind
	namespace, name string
}

func (d declaration) key() objectKey {
	return objectKey{d.kind, d.want.GetNamespace(), d.want.GetName()}
}
