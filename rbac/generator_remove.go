package rbac

import (
	"context"
	"slices"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func (o GeneratorOptions) remove(ctx context.Context, step *workflow.Step) error {
	record, err := choices.Current(ctx, step, choices.Generator)
	if err != nil {
		return err
	}
	rights := []workflow.Task{workflow.Objects(GeneratorTask, generatorRights(Wildcard)...)}
	switch {
	case Mode(record.Of(choices.Generator)[choices.Mode]) == Wildcard:
		if _, err = step.Remove(ctx, rights); err == nil && step.All {
			err = choices.Follow(ctx, step, choices.Generator, nil, o.removeLeftovers)
		}
	case record.Foreign(step):
		step.Record(workflow.Entry{Ref: choices.Ref, Action: workflow.Kept, Note: "another owner chose the generator's mode"})
		return nil
	default:
		var preview workflow.Report
		if preview, err = step.PreviewRemoval(ctx, rights); err != nil {
			return err
		}
		if !slices.ContainsFunc(preview.Entries, func(e workflow.Entry) bool { return e.Action != workflow.Kept }) {
			step.Warnf("the generator keeps its role and binding, so the policies that confine it and %s stay too", choices.Ref)
			_, err = step.Remove(ctx, rights)
			return err
		}
		err = o.removeMode(ctx, step)
	}
	if err != nil {
		return err
	}
	return choices.Forget(ctx, step, choices.Generator)
}

// removeMode goes by way of None, so that no run in the middle of confining can finish.
func (o GeneratorOptions) removeMode(ctx context.Context, step *workflow.Step) error {
	t := &transition{named: GeneratorOptions{Mode: None, ClusterNamespace: DefaultClusterNamespace, AgentRules: &AgentRules{}, AssumeInForce: o.AssumeInForce}}
	err := choices.Follow(ctx, step, choices.Generator, t.named.values(), func(ctx context.Context, p *choices.Pass) error {
		if err := t.run(ctx, p); err != nil || t.Mode != None || t.role.Live == nil {
			return err
		}
		return p.Delete(ctx, request.Once(p.Client).RbacV1().ClusterRoles(), t.role.Entry.Ref, t.role.Live)
	})
	if err == nil {
		step.Warnf("the generator's mode is no longer recorded: a later run that names none gives wildcard rights, also to generator certificates that are already issued")
	}
	return err
}

// removeLeftovers deletes policies that outlived their record.
func (o GeneratorOptions) removeLeftovers(ctx context.Context, p *choices.Pass) error {
	if Mode(p.Values[choices.Mode]) != Wildcard {
		return choices.ErrSuperseded
	}
	t := &transition{named: o, GeneratorOptions: o, pass: p}
	stored, err := t.set().stored(ctx)
	if err != nil || len(stored) == 0 {
		return err
	}
	// A run that names confined meanwhile changes the role, and so ends these waits.
	if t.role.Live, err = getGeneratorRole(ctx, p.Client); err != nil {
		return err
	}
	if err := t.awaitRevoked(ctx); err != nil {
		return err
	}
	return t.set().delete(ctx, stored)
}
