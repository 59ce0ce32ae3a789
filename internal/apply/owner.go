package apply

import (
	"fmt"
	"maps"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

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

// Removal decides what a removal does to the object ref. live is nil if there is
// none, and all takes the objects that others made, too.
func Removal(ref Ref, live Object, labels map[string]string, all bool) (action Action, note string) {
	switch {
	case isNil(live):
		return Unchanged, absentNote
	case namespaceKind == (schema.GroupKind{Group: ref.Group, Kind: ref.Kind}):
		return Kept, "namespaces are never deleted"
	case all:
	case !Owns(labels, live) && live.GetLabels()[OwnerLabel] != "":
		return Kept, fmt.Sprintf("it belongs to %q", live.GetLabels()[OwnerLabel])
	case !Owns(labels, live):
		return Kept, "another installer made it"
	case TakenOver(ref.Group, live):
		return Kept, TakenOverNote
	}
	return Deleted, ""
}

const absentNote = "already absent"
