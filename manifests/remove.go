package manifests

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// target is a manifest in a removal.
type target struct {
	Manifest
	live   *unstructured.Unstructured
	action apply.Action
	note   string
}

// remove decides everything before it deletes anything.
func (s execution) remove(ctx context.Context, manifests []Manifest) error {
	// A kind that the server does not know has no objects to delete.
	manifests, err := resolve(manifests, s.opts, serverScopes(ctx, s.Client), func(m Manifest, _ Options) (scope, error) {
		s.Warnf("%s: skipped, since the server has no kind %s in %s", m.Source, m.Object.GetKind(), m.Object.GetAPIVersion())
		return scope{}, nil
	})
	if err != nil {
		return err
	}
	var targets, toDelete []target
	for _, m := range slices.Backward(manifests) {
		t := target{Manifest: m}
		if t.live, err = s.get(ctx, m); err != nil {
			return err
		}
		if t.action, t.note = apply.Removal(apply.Ref(m.Ref), t.live, s.Labels, s.All); t.action == apply.Deleted {
			toDelete = append(toDelete, t)
		}
		targets = append(targets, t)
	}
	if !s.opts.Force {
		if err := s.refuseInUse(ctx, toDelete); err != nil {
			return err
		}
	}

	run, source := s.engine()
	for _, t := range targets {
		if t.action == apply.Deleted {
			result, err := run.Delete(ctx, source, t.Ref.Resource, t.live)
			if failure := (*apply.RequestError)(nil); errors.As(err, &failure) {
				return &workflow.Error{Verb: failure.Verb, Ref: t.Ref, Err: failure.Err}
			}
			t.action, t.note = result.Action, result.Note
		}
		s.Record(workflow.Entry{Ref: t.Ref, Action: workflow.Action(t.action), Note: t.note})
	}
	return nil
}
