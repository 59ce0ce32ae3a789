package rbac

import (
	"context"
	"fmt"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// put applies an object that follows a choice. It calls before ahead of a write that changes more
// than the object's labels and annotations. If nothing else differs, the entry says Unchanged.
func put(ctx context.Context, p *choices.Pass, obj workflow.Object, before func() error, opts ...workflow.Option) (workflow.Entry, error) {
	var differs bool
	entry, err := p.Put(ctx, obj, func(live, next workflow.Object) ([]string, error) {
		// The engine leaves the rules of an aggregated role to kube-controller-manager.
		if want, ok := obj.(*rbacv1.ClusterRole); ok && !rules.Equal(next.(*rbacv1.ClusterRole).Rules, want.Rules) {
			next.(*rbacv1.ClusterRole).Rules = want.Rules
		}
		differs = live == nil || !sameContent(live, next)
		switch {
		case !differs:
			return nil, nil
		case live == nil && api.Ref(obj).Group == admissionv1.GroupName:
			// The pass checks the record before updates only, but a newer run that wants no policy leaves nothing in the way of a create.
			return nil, p.Check(ctx)
		}
		return nil, before()
	}, opts...)
	if !differs {
		entry.Action = workflow.Unchanged
	}
	return entry, err
}

// proceed is for a put that needs nothing done first.
func proceed() error { return nil }

func sameContent(live, next workflow.Object) bool {
	relabelled := live.DeepCopyObject().(workflow.Object)
	relabelled.SetLabels(next.GetLabels())
	relabelled.SetAnnotations(next.GetAnnotations())
	return equality.Semantic.DeepEqual(relabelled, next)
}

// takenOver fails a run that would only report an object as kept: a choice must not be claimed and not hold.
func takenOver(choice string, entries ...workflow.Entry) error {
	for _, e := range entries {
		if e.Action == workflow.Kept {
			return fmt.Errorf("%s is not as %s needs it, and %s; remove that annotation", e.Ref, choice, e.Note)
		}
	}
	return nil
}

// keep reports what a removal of the tasks would delete as kept, for this reason.
func keep(ctx context.Context, step *workflow.Step, reason string, tasks ...workflow.Task) error {
	preview, err := step.PreviewRemoval(ctx, tasks)
	for _, e := range preview.Entries {
		if e.Action == workflow.Deleted {
			e.Action, e.Note = workflow.Kept, reason
		}
		step.Record(e)
	}
	return err
}

// permissionsFor returns what it takes to keep valid objects in line with the record.
func permissionsFor(objs ...workflow.Object) []workflow.Permission {
	needs, _ := workflow.Permissions([]workflow.Task{workflow.Objects("permissions", objs...)})
	return append(needs, choices.Permissions()...)
}

func exists(ctx context.Context, step *workflow.Step, obj workflow.Object) (bool, error) {
	preview, err := step.PreviewRemoval(ctx, []workflow.Task{workflow.Objects("exists", obj)}, workflow.All())
	return preview.Changed(), err
}

// declareChoices stands for the part of the record that a task names. Rendering joins the parts.
func declareChoices(named choices.Values) workflow.Task {
	if len(named) == 0 {
		return workflow.Objects("choices")
	}
	return workflow.Objects("choices", choices.Object(named))
}
