package manifests

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// target is a manifest in a removal.
type target struct {
	Manifest
	live  *unstructured.Unstructured
	entry workflow.Entry
}

func (t target) doomed() bool { return t.entry.Action == workflow.Deleted }

// remove decides everything before it deletes anything.
func (s execution) remove(ctx context.Context, manifests []Manifest) error {
	// A kind that the server does not know has no objects to delete.
	manifests, err := resolve(manifests, s.opts, serverScopes(ctx, s.Client), func(m Manifest, _ Options) (scope, error) {
		s.Warnf("%s: passed over, since the server has no kind %s in %s", m.Source, m.Object.GetKind(), m.Object.GetAPIVersion())
		return scope{}, nil
	})
	if err != nil {
		return err
	}
	var targets []target
	for _, m := range slices.Backward(manifests) {
		t := target{Manifest: m, entry: workflow.Entry{Ref: m.Ref, Action: workflow.Kept}}
		switch t.live, err = s.get(ctx, m); {
		case err != nil:
			return err
		case t.live == nil:
			t.entry.Action, t.entry.Note = workflow.Unchanged, "already absent"
		case stageOf(m) == namespaceStage:
			t.entry.Note = "namespaces are never deleted"
		case !s.All && !managed(t.live):
			t.entry.Note = "another installer made it"
		case !s.All && takenOver(m, t.live):
			t.entry.Note = takenOverNote
		default:
			t.entry.Action = workflow.Deleted
		}
		targets = append(targets, t)
	}
	if !s.opts.Force {
		if err := s.refuseInUse(ctx, slices.DeleteFunc(slices.Clone(targets), func(t target) bool { return !t.doomed() })); err != nil {
			return err
		}
	}

	for _, t := range targets {
		if t.doomed() && !s.DryRun {
			// Some kinds would otherwise orphan their pods, which were counted as going too.
			background, uid := metav1.DeletePropagationBackground, t.live.GetUID()
			err := workflow.Do(ctx, "delete", t.Ref, func() error {
				return s.resource(t.Manifest).Delete(ctx, t.Ref.Name, metav1.DeleteOptions{PropagationPolicy: &background, Preconditions: &metav1.Preconditions{UID: &uid}})
			})
			if err != nil && !apierrors.IsNotFound(err) {
				return err
			}
		}
		if t.doomed() && len(t.live.GetFinalizers()) > 0 {
			t.entry.Note = fmt.Sprintf("it goes once the finalizers %q are done", t.live.GetFinalizers())
		}
		s.Record(t.entry)
	}
	return nil
}
