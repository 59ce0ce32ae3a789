package apply

import (
	"fmt"
	"maps"
	"strconv"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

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
	// explained has the lines that a rule added, where diff is yet to be replaced by the server's answer.
	diff, explained []string
	note            string

	// patch is empty if next is a whole object, for a create or an update.
	patch types.PatchType
	// migrates and strategy are writes that must come before an apply; see [job.change].
	migrates bool
	strategy fields
}

var (
	unchanged = change{action: Unchanged}
	absent    = change{action: Unchanged, note: "already absent"}
	// existing is what a run that only creates does to an object that is there.
	existing = change{action: Unchanged, note: "already there, and not compared"}
)

// plan decides what to do about live, which is nil if there is no such object.
func (j *job) plan(live Object) (change, error) {
	labels := j.run.Labels
	if j.run.DryRun && j.run.isGone(j.Key()) {
		live = nil
	}
	switch {
	case j.run.Removing:
		action, note := Removal(j.Ref(), live, labels, j.run.All)
		return change{action: action, note: note}, nil
	case j.run.CreateOnly && live != nil:
		return existing, nil
	case j.run.CreateOnly:
		labels = WithoutOwnership(labels)
	case live == nil:
	case live.GetDeletionTimestamp() != nil:
		return change{}, beingDeleted(live)
	case !Owns(labels, live):
		labels = nil
	}
	switch {
	case live != nil && j.byMeaning:
		return j.planUpdate(live, labels, j.run.BeforeUpdate)
	case live != nil:
		return j.planApply(live, labels)
	}
	next, err := j.Created(labels)
	if err == nil && !j.byMeaning && !j.run.CreateOnly {
		return j.compare(nil, next)
	}
	return change{action: Created, next: next}, err
}

// beingDeleted returns the transient error for an object that has a deletion timestamp, or is about to get one.
func beingDeleted(live Object) error {
	if finalizers := live.GetFinalizers(); len(finalizers) > 0 {
		return request.NotYet(fmt.Errorf("it is being deleted, and stays in effect while the finalizers %q hold it", finalizers))
	}
	return request.NotYet(fmt.Errorf("it is terminating since %s", live.GetDeletionTimestamp().UTC().Format("2006-01-02 15:04:05 MST")))
}

// The labels that say whose an object is. The functions here take the labels of
// a run, which are those that it gives to the objects that it creates.
const (
	ManagedLabel = "karmada-bootstrap/managed"
	OwnerLabel   = "karmada-bootstrap/owner"
)

// Owns reports whether a run with these labels counts obj as its own. Having no
// name is being an owner like any other.
func Owns(labels map[string]string, obj metav1.Object) bool {
	has := obj.GetLabels()
	return has[ManagedLabel] == "true" && has[OwnerLabel] == labels[OwnerLabel]
}

// WithoutOwnership returns declared labels without the two that say whose an
// object is. Declaring an exported object must not take over the live one.
func WithoutOwnership(labels map[string]string) map[string]string {
	_, managed := labels[ManagedLabel]
	if _, named := labels[OwnerLabel]; !managed && !named {
		return labels
	}
	labels = maps.Clone(labels)
	delete(labels, ManagedLabel)
	delete(labels, OwnerLabel)
	return labels
}

// TakenOverNote is the note for an object that [TakenOver] is true of.
const TakenOverNote = "an admin took it over with " + rbacv1.AutoUpdateAnnotationKey + `: "false"`

// TakenOver reports whether an admin has told installers to leave obj, of this API group, alone.
func TakenOver(group string, obj metav1.Object) bool {
	return group == rbacv1.GroupName && obj.GetAnnotations()[rbacv1.AutoUpdateAnnotationKey] == "false"
}

// OtherOwnerNote starts the note for an object that a removal keeps for another owner.
const OtherOwnerNote = "it belongs to "

// Removal decides what a removal does to the object ref. live is nil if there is
// none, and all takes the objects that others made, too.
func Removal(ref Ref, live Object, labels map[string]string, all bool) (action Action, note string) {
	switch {
	case isNil(live):
		return absent.action, absent.note
	case ref.Group == "" && ref.Kind == "Namespace":
		return Kept, "namespaces are never deleted"
	case all:
	case !Owns(labels, live) && live.GetLabels()[OwnerLabel] != "":
		return Kept, OtherOwnerNote + strconv.Quote(live.GetLabels()[OwnerLabel])
	case !Owns(labels, live) && live.GetLabels()[ManagedLabel] == "true":
		return Kept, OtherOwnerNote + "an installer with no name"
	case !Owns(labels, live):
		return Kept, "another installer made it"
	case TakenOver(ref.Group, live):
		return Kept, TakenOverNote
	}
	return Deleted, ""
}
