package workflow

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
)

// ErrInvalid matches the error of a workflow that was refused for its input,
// before any request. Running it again will not help.
var ErrInvalid = errors.New("invalid input")

// Validate returns every problem for which [Run] would refuse the tasks and
// options before its first request. It needs no server, and calls no [Func].
func Validate(tasks []Task, opts ...Option) error {
	_, err := validate(tasks, newOptions(opts), true)
	return err
}

// validate returns the tasks that are not skipped, or every problem with them.
// toRun is false if no request will be made, and so no client is needed.
func validate(tasks []Task, o options, toRun bool) ([]Task, error) {
	var problems []error
	names := make([]string, len(tasks))
	for i, t := range tasks {
		names[i] = t.name
	}
	for _, name := range o.skip {
		if !slices.Contains(names, name) {
			problems = append(problems, fmt.Errorf("cannot skip %q: the tasks are %s", name, strings.Join(names, ", ")))
		}
	}

	var chosen []Task
	v := validator{toRun, map[declaredAt]apply.Declaration{}, map[string]bool{}}
	for i, t := range tasks {
		if slices.Contains(o.skip, t.name) {
			continue
		}
		chosen = append(chosen, t)
		if t.name == "" {
			problems = append(problems, fmt.Errorf("task %d has no name; make tasks with workflow.Objects or workflow.Func", i))
		}
		if owner := t.labels[OwnerLabel]; owner != "" && o.owner != nil && *o.owner != owner {
			problems = append(problems, taskError(t.name, fmt.Errorf("its owner is %q, and the run's is %q; name the owner once", owner, *o.owner)))
		}
		for _, err := range v.check(t) {
			problems = append(problems, taskError(t.name, err))
		}
	}
	if o.concurrency < 1 {
		problems = append(problems, fmt.Errorf("concurrency is %d, and must be at least 1", o.concurrency))
	}
	if o.retryFor != nil && *o.retryFor < 0 {
		problems = append(problems, fmt.Errorf("the limit for retries is %s, and must not be negative", *o.retryFor))
	}
	if o.owner != nil {
		problems = append(problems, dnslabel.CheckOptional("owner", *o.owner))
	}
	return chosen, invalid(errors.Join(problems...))
}

// declaredAt is an object on the server that a task's client reaches.
type declaredAt struct {
	apply.Key
	source *apply.Source
}

type validator struct {
	toRun    bool
	declared map[declaredAt]apply.Declaration
	// Tasks often share one set of labels, and one complaint is enough.
	badLabels map[string]bool
}

func (v validator) check(t Task) []error {
	var problems []error
	if t.objects.err != nil {
		problems = append(problems, t.objects.err)
	}
	if err := checkLabels(t.labels); err != nil && !v.badLabels[fmt.Sprint(t.labels)] {
		v.badLabels[fmt.Sprint(t.labels)] = true
		problems = append(problems, err)
	}
	source := t.objects.source
	if v.toRun && source != nil && source.Open == nil {
		problems = append(problems, errors.New("the client that WithClient was given is nil"))
	}
	for _, d := range t.objects.list {
		at := declaredAt{d.Key(), source}
		if other, twice := v.declared[at]; twice && !d.Same(other) {
			problems = append(problems, fmt.Errorf("%s is declared twice, with different content", d.Ref()))
		}
		v.declared[at] = d
		if v.toRun && d.Custom() && source == nil {
			problems = append(problems, fmt.Errorf("%s is not of a kind that a clientset has; give the task a client for it with WithClient", d.Ref()))
		}
	}
	for _, inner := range t.declared {
		// Declared tasks may be alternatives to each other.
		problems = append(problems, validator{false, map[declaredAt]apply.Declaration{}, v.badLabels}.check(inner)...)
	}
	return problems
}

func checkLabels(labels map[string]string) error {
	if value, ok := labels[ManagedLabel]; ok && value != "true" {
		return fmt.Errorf("labels: %s is set by the engine", ManagedLabel)
	}
	if err := dnslabel.CheckOptional("labels: "+OwnerLabel, labels[OwnerLabel]); err != nil {
		return err
	}
	return apply.CheckLabels(labels)
}

func invalid(err error) error {
	if err == nil {
		return nil
	}
	return reworded{err.Error(), errors.Join(ErrInvalid, err)}
}
