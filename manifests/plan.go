package manifests

import (
	"context"
	"errors"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// planned is what applying one manifest will do. Its zero value has not been planned yet.
type planned struct {
	workflow.Entry
	// fromKubectl is true if fields that `kubectl apply` set have to go.
	fromKubectl bool
}

// plan works out what applying m would do, and gives its object the labels that it should have.
func (s execution) plan(ctx context.Context, m Manifest, namespaceIsMissing bool) (planned, error) {
	p := planned{Entry: workflow.Entry{Ref: m.Ref, Action: workflow.Created}}
	var (
		live *unstructured.Unstructured
		err  error
	)
	if !namespaceIsMissing {
		live, err = s.get(ctx, m)
		if err != nil {
			return p, err
		}
	}
	if live != nil && live.GetDeletionTimestamp() != nil {
		return p, &workflow.Error{Verb: "patch", Ref: m.Ref, Err: errors.New("it is being deleted; run again once it is gone")}
	}
	labels := apply.WithoutOwnership(m.textMap("metadata", "labels"))
	managed := live != nil && live.GetLabels()[workflow.ManagedLabel] == "true"
	if live == nil || s.Owns(live) {
		labels = apply.Overlay(s.Labels, labels)
	} else if managed {
		// The server forgets a set that has no field in the object, and its owner would then delete it.
		labels = apply.Overlay(labels, map[string]string{workflow.ManagedLabel: "true"})
	}
	m.Object.SetLabels(labels)

	if live == nil {
		_, err := s.patch(ctx, m, func(c apply.Client, obj apply.Object) (apply.Object, error) {
			return nil, c.Judge(ctx, nil, s.source, obj, namespaceIsMissing)
		})
		return p, err
	}
	// Only the server knows what an apply would change, after defaults and merging.
	next, err := s.send(ctx, m, metav1.DryRunAll)
	if err != nil {
		return p, err
	}
	_, setsStatus := m.Object.Object["status"]
	left := s.leftByKubectl(next)
	p.Action, p.Diff, p.fromKubectl = workflow.Updated, slices.Concat(diff(live, next, setsStatus), left), len(left) > 0
	takenOver := apply.TakenOver(m.Ref.Group, live) && !apply.TakenOver(m.Ref.Group, m.Object)
	switch {
	case len(p.Diff) > 0 && takenOver:
		p.Action, p.Note = workflow.Kept, apply.TakenOverNote
	case len(p.Diff) > 0:
	case !takenOver && (managed || s.otherSet(live) != "") && !reflect.DeepEqual(s.ownFields(live), s.ownFields(next)):
		// Without this write, another set could take away what this one declares.
		p.Note = "only the record of what this set declares"
	default:
		p.Action, p.Diff = workflow.Unchanged, nil
	}
	return p, nil
}

// diff names the fields that differ.
func diff(live, next *unstructured.Unstructured, withStatus bool) []string {
	live, next = live.DeepCopy(), next.DeepCopy()
	for _, obj := range []*unstructured.Unstructured{live, next} {
		// These change by themselves, or with no change in meaning.
		for _, field := range []string{"resourceVersion", "generation", "managedFields"} {
			unstructured.RemoveNestedField(obj.Object, "metadata", field)
		}
		if !withStatus {
			delete(obj.Object, "status")
		}
	}
	return apply.DiffFields(live.Object, next.Object)
}
