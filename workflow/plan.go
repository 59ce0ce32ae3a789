package workflow

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
)

// change is what should happen to one object. Working it out needs no server.
type change struct {
	action Action
	next   Object
	diff   []string
	note   string
}

// plan compares the declaration with live, which is nil if there is no such
// object. labels are those of an object that the task creates.
func (d declaration) plan(live Object, labels map[string]string) (change, error) {
	if live == nil {
		next := labelled(d.want, labels)
		_, err := d.applyRule(nil, next)
		return change{action: Created, next: next}, err
	}
	if live.GetDeletionTimestamp() != nil {
		return change{}, beingDeleted(live)
	}
	if !managed(live) {
		labels = nil
	}
	sameContent := d.kind.matches(live, d.want)
	if sameContent && d.rule == nil && d.metaMatches(live, labels) {
		return change{action: Unchanged}, nil
	}

	next, want := clone(live), clone(d.want)
	next.SetLabels(overlay(overlay(live.GetLabels(), labels), want.GetLabels()))
	next.SetAnnotations(overlay(live.GetAnnotations(), want.GetAnnotations()))
	if !sameContent {
		d.kind.merge(next, want)
	}
	explained, err := d.applyRule(live, next)
	if err != nil {
		return change{}, err
	}
	if equality.Semantic.DeepEqual(live, next) {
		return change{action: Unchanged}, nil
	}

	c := change{action: Updated, next: next, diff: slices.Concat(
		diffMap("labels", live.GetLabels(), next.GetLabels(), showShort),
		diffMap("annotations", live.GetAnnotations(), next.GetAnnotations(), showShort),
		d.kind.diff(live, next), explained)}
	switch {
	case takenOver(d.kind, live) && !takenOver(d.kind, d.want):
		c.action, c.note = Kept, takenOverNote
	case frozen(live, next):
		return change{}, fmt.Errorf("it is immutable and differs (%s); to replace it, run `kubectl delete %s %s -n %s` and then this again",
			strings.Join(c.diff, ", "), d.kind.resource, live.GetName(), live.GetNamespace())
	case needsRecreate(live, next):
		// Deleting it would leave it neither gone nor right.
		if finalizers := live.GetFinalizers(); len(finalizers) > 0 {
			return change{}, fmt.Errorf("it must be replaced (%s), but the finalizers %q hold it; remove them and run again", strings.Join(c.diff, ", "), finalizers)
		}
		c.action = Recreated
		next.SetResourceVersion("")
		next.SetUID("")
		next.SetManagedFields(nil)
	}
	return c, nil
}

func (d declaration) applyRule(live, next Object) ([]string, error) {
	if d.rule == nil {
		return nil, nil
	}
	return d.rule(live, next)
}

func (d declaration) metaMatches(live Object, labels map[string]string) bool {
	return holds(live.GetLabels(), labels) && holds(live.GetLabels(), d.want.GetLabels()) && holds(live.GetAnnotations(), d.want.GetAnnotations())
}

// needsRecreate reports whether next changes a field that no update can.
func needsRecreate(live, next Object) bool {
	if secret, ok := live.(*corev1.Secret); ok {
		return secretType(secret) != secretType(next.(*corev1.Secret))
	}
	from, _ := binding(live)
	to, _ := binding(next)
	return from != nil && (from.Kind != to.Kind || from.Name != to.Name)
}

// planRemoval is plan for Remove. all takes objects that others made, too.
func (d declaration) planRemoval(live Object, all bool) change {
	switch {
	case live == nil:
		return change{action: Unchanged, note: "already absent"}
	case d.kind.stage == namespaceStage:
		return change{action: Kept, note: "namespaces are never deleted"}
	case all:
	case !managed(live):
		return change{action: Kept, note: "another installer made it"}
	case takenOver(d.kind, live):
		return change{action: Kept, note: takenOverNote}
	}
	return change{action: Deleted}
}

func beingDeleted(live Object) error {
	if finalizers := live.GetFinalizers(); len(finalizers) > 0 {
		return notYet(fmt.Errorf("it is being deleted, and stays in effect while the finalizers %q hold it", finalizers))
	}
	return notYet(fmt.Errorf("it is terminating since %s", live.GetDeletionTimestamp().UTC().Format("2006-01-02 15:04:05 MST")))
}
