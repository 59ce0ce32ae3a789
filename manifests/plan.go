package manifests

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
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
		if live, err = s.get(ctx, m); err != nil {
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

	// Only the server knows what an apply would change, after defaults and merging.
	var next *unstructured.Unstructured
	if namespaceIsMissing {
		err = s.tryElsewhere(ctx, m)
	} else {
		next, err = s.send(ctx, m, metav1.DryRunAll)
	}
	if live == nil && !isMalformed(err) {
		// Any other refusal may be for want of a role or an account that comes before it.
		return p, ctx.Err()
	}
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
	case !takenOver && (managed || s.otherSet(live) != "") && !reflect.DeepEqual(fieldsOf(live, s.manager), fieldsOf(next, s.manager)):
		// Without this write, another set could take away what this one declares.
		p.Note = "only the record of what this set declares"
	default:
		p.Action, p.Diff = workflow.Unchanged, nil
	}
	return p, nil
}

// tryElsewhere has the server validate an object whose namespace does not exist
// yet, by a dry run in the default namespace. In its own it would only be told
// that the namespace is missing, and after a pause.
func (s execution) tryElsewhere(ctx context.Context, m Manifest) error {
	moved := Manifest{Object: m.Object.DeepCopy(), Ref: m.Ref}
	moved.Ref.Namespace = metav1.NamespaceDefault
	moved.Object.SetNamespace(metav1.NamespaceDefault)
	result, err := s.send(ctx, moved, metav1.DryRunAll)
	// An apply merges with an object of the same name there. A create is validated alone.
	if apierrors.IsInvalid(err) || err == nil && result.GetResourceVersion() != "" {
		_, err = s.request(ctx, moved, func(ctx context.Context, obj *unstructured.Unstructured) (*unstructured.Unstructured, error) {
			return s.resource(moved).Create(ctx, obj, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		})
	}
	if failed := (*workflow.Error)(nil); errors.As(err, &failed) {
		failed.Ref = m.Ref
	}
	return err
}

// isMalformed reports whether the server refused an object for what it is, and not by a policy.
func isMalformed(err error) bool {
	return apierrors.IsInvalid(err) && !strings.Contains(err.Error(), "denied") || request.Undecodable(err)
}
