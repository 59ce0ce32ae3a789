package apply

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
)

// Action is what happens to an object. It converts to workflow.Action, which explains each.
type Action string

// The actions.
const (
	Created   Action = "created"
	Updated   Action = "updated"
	Recreated Action = "recreated"
	Unchanged Action = "unchanged"
	Deleted   Action = "deleted"
	Kept      Action = "kept"
)

// change is what should happen to one object. Working it out needs no server.
type change struct {
	action Action
	next   Object
	diff   []string
	note   string
}

// existing is what a run that only creates does to an object that is there.
var existing = change{action: Unchanged, note: "already there, and not compared"}

// plan compares the declaration with live, which is nil if there is no such
// object. labels are those of an object that the task creates. beforeUpdate may be nil.
func (d Declaration) plan(live Object, labels map[string]string, beforeUpdate func(live, next Object)) (change, error) {
	if live == nil {
		next := clone(d.want)
		next.SetLabels(Overlay(labels, next.GetLabels()))
		defaultOnCreate(next)
		d.setRecord(next, labels)
		_, err := d.applyRule(nil, next)
		return change{action: Created, next: next}, err
	}
	if live.GetDeletionTimestamp() != nil {
		return change{}, BeingDeleted(live)
	}
	next, err := d.merged(live, labels)
	if next == nil || err != nil {
		return change{action: Unchanged}, err
	}
	explained, err := d.applyRule(live, next)
	if err == nil && beforeUpdate != nil && !equality.Semantic.DeepEqual(live, next) {
		beforeUpdate(live, next)
	}
	if err != nil || equality.Semantic.DeepEqual(live, next) {
		return change{action: Unchanged}, err
	}
	// Another installer's object gets a record only when it has to be written anyway.
	d.setRecord(next, labels)

	c := change{action: Updated, next: next, diff: append(d.kind.diff(live, next), explained...)}
	switch group := d.kind.gvk.Group; {
	case TakenOver(group, live) && !TakenOver(group, d.want):
		c.action, c.note = Kept, TakenOverNote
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

// merged returns a copy of live with the declaration laid over it, or nil if it is plain that nothing differs.
func (d Declaration) merged(live Object, labels map[string]string) (next Object, err error) {
	ours, kept := Owns(labels, live), labels
	if !ours {
		kept = nil
	}
	if meaning := d.kind.meaning; meaning != nil {
		matches := meaning.matches(live, d.want)
		if matches && d.rule == nil && d.metaMatches(live, kept) {
			return nil, nil
		}
		if next = clone(live); !matches {
			meaning.merge(next, clone(d.want))
		}
	} else {
		record, recorded := live.GetAnnotations()[recordKeyOf(labels)]
		if next, err = d.fields.mergeInto(d.kind, live, record); err != nil {
			return nil, err
		}
		if ours || recorded {
			d.setRecord(next, labels)
		}
	}
	d.mergeMeta(next, kept)
	return next, nil
}

func (d Declaration) setRecord(obj Object, labels map[string]string) {
	if d.fields != nil {
		obj.SetAnnotations(Overlay(obj.GetAnnotations(), map[string]string{recordKeyOf(labels): d.fields.record}))
	}
}

func (d Declaration) applyRule(live, next Object) ([]string, error) {
	if d.rule == nil {
		return nil, nil
	}
	return d.rule(live, next)
}

func (d Declaration) metaMatches(live Object, labels map[string]string) bool {
	return holds(live.GetLabels(), labels) && holds(live.GetLabels(), d.want.GetLabels()) && holds(live.GetAnnotations(), d.want.GetAnnotations()) &&
		len(d.want.GetOwnerReferences()) == 0 && len(d.want.GetFinalizers()) == 0
}

func (d Declaration) mergeMeta(next Object, labels map[string]string) {
	if labels = Overlay(labels, d.want.GetLabels()); !holds(next.GetLabels(), labels) {
		next.SetLabels(Overlay(next.GetLabels(), labels))
	}
	if annotations := d.want.GetAnnotations(); !holds(next.GetAnnotations(), annotations) {
		next.SetAnnotations(Overlay(next.GetAnnotations(), annotations))
	}
	if finalizers := d.want.GetFinalizers(); len(finalizers) > 0 {
		next.SetFinalizers(union(next.GetFinalizers(), finalizers))
	}
	for _, owner := range d.want.GetOwnerReferences() {
		// An owner that was made anew has the same name and another UID.
		owners := slices.DeleteFunc(next.GetOwnerReferences(), func(o metav1.OwnerReference) bool {
			return o.UID != owner.UID && o.APIVersion == owner.APIVersion && o.Kind == owner.Kind && o.Name == owner.Name
		})
		if i := slices.IndexFunc(owners, func(o metav1.OwnerReference) bool { return o.UID == owner.UID && o.Name == owner.Name }); i >= 0 {
			owners[i] = *owner.DeepCopy()
		} else {
			owners = append(owners, *owner.DeepCopy())
		}
		next.SetOwnerReferences(owners)
	}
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

// BeingDeleted returns the transient error for an object that has a deletion timestamp, or is about to get one.
func BeingDeleted(live Object) error {
	if finalizers := live.GetFinalizers(); len(finalizers) > 0 {
		return request.NotYet(fmt.Errorf("it is being deleted, and stays in effect while the finalizers %q hold it", finalizers))
	}
	return request.NotYet(fmt.Errorf("it is terminating since %s", live.GetDeletionTimestamp().UTC().Format("2006-01-02 15:04:05 MST")))
}
