package manifests

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
		t.live, err = s.get(ctx, m)
		if err != nil {
			return err
		}
		t.action, t.note = apply.Removal(apply.Ref(m.Ref), t.live, s.Labels, s.All)
		if t.action == apply.Deleted && !s.All && s.otherSet(t.live) != "" {
			t.action, t.note = apply.Kept, fmt.Sprintf("the set %q declares it", s.otherSet(t.live))
		}
		if t.action == apply.Deleted {
			toDelete = append(toDelete, t)
		}
		targets = append(targets, t)
	}
	if !s.opts.Force {
		if err := s.refuseInUse(ctx, toDelete); err != nil {
			return err
		}
	}

	run := s.engine()
	for _, t := range targets {
		if t.action == apply.Deleted {
			result, err := run.Delete(ctx, t.kind(), t.live)
			if failure := (*apply.RequestError)(nil); errors.As(err, &failure) {
				return &workflow.Error{Verb: failure.Verb, Ref: t.Ref, Err: failure.Err}
			}
			t.action, t.note = result.Action, result.Note
		} else if err := s.release(ctx, t); err != nil {
			return err
		}
		s.Record(workflow.Entry{Ref: t.Ref, Action: workflow.Action(t.action), Note: t.note})
	}
	return nil
}

// otherSet names a set of manifests, other than this one, that declares live. It is empty if there is none.
func (s execution) otherSet(live *unstructured.Unstructured) string {
	for _, entry := range live.GetManagedFields() {
		name, isSet := strings.CutPrefix(entry.Manager, managerPrefix)
		if isSet && entry.Manager != s.manager {
			return name
		}
	}
	return ""
}

// release takes this set off the record of an object that stays, so that the set which is
// removed last can delete it. The fields stay, since a surviving workload may read them.
func (s execution) release(ctx context.Context, t target) error {
	if t.live == nil || s.DryRun {
		return nil
	}
	// The record does not matter where even the object's maker would keep it, as with a Namespace.
	if action, _ := apply.Removal(apply.Ref(t.Ref), t.live, t.live.GetLabels(), false); action != apply.Deleted {
		return nil
	}
	return s.editManagedFields(ctx, t.Manifest, func(c apply.Client, live apply.Object) (apply.Object, error) {
		entries := live.GetManagedFields()
		rest := slices.DeleteFunc(slices.Clone(entries), func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == s.manager })
		if len(rest) == len(entries) {
			return nil, nil
		}
		return c.SetManagedFields(ctx, live, rest)
	})
}
