package rbac

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// guard refused any change to the generator's role in formats 1 and 2. Only its name is needed, to delete it.
var guard = policy{name: "karmada-bootstrap-guard-generator"}

func (o GeneratorOptions) apply(ctx context.Context, step *workflow.Step) error {
	record, err := choices.Current(ctx, step)
	if err != nil {
		return err
	}
	before, named := record.Of(choices.Generator), o.values()
	// This run takes over from a removal, whether that is under way or was cut off.
	named[choices.Removing] = ""
	if o.Mode.width() > max(0, Mode(before[choices.Mode]).width()) {
		step.Warnf("the generator is widened to %s: any plain token can obtain its certificate, and those that are already issued gain these rights", o.Mode)
	}

	var (
		recorded GeneratorOptions
		damaged  error
	)
	err = choices.Follow(ctx, step, choices.Generator, named, func(ctx context.Context, p *choices.Pass) error {
		if p.Values[choices.Removing] != "" {
			return fmt.Errorf("%w: it is removing the generator", choices.ErrSuperseded)
		}
		recorded, damaged = generatorFrom(p.Values)
		// Damaged rules must not hold up a lockdown. Having none is the narrowest.
		if damaged != nil && !errors.Is(damaged, choices.ErrDamagedRules) {
			return damaged
		}
		return recorded.put(ctx, p)
	})
	if err != nil || damaged != nil {
		return cmp.Or(err, damaged)
	}
	if err := checkSafeNamespace(recorded.ClusterNamespace); err != nil {
		step.Warnf("the recorded %v", err)
	}
	_, err = step.Run(ctx, []workflow.Task{workflow.Objects(GeneratorTask, recorded.namespaces()...)})
	return err
}

// put takes the generator from any state to o.
func (o GeneratorOptions) put(ctx context.Context, p *choices.Pass) error {
	if o.Mode == Wildcard {
		return o.putWildcard(ctx, p)
	}
	// Undoing this run must not take the policy or our role from under a role of Karmada's that stays.
	permanent := workflow.Track(nil)
	policy, rights := o.confinement(), generatorRights(o.Mode)
	policyChanged, err := policy.put(ctx, p, permanent)
	if err != nil && (o.Mode == Confined || !errors.Is(err, ErrNoPolicies)) {
		return err
	}

	// Under None, no write grants escalate.
	stillStored, inForce := proceed, proceed
	if o.Mode == Confined {
		wait := sync.OnceValue(func() error { return policy.await(ctx, p, replicaLag) })
		// A removal may delete the roles and then the policy between any two of these writes.
		stillStored = func() error { return policy.checkStored(ctx, p) }
		inForce = func() error { return cmp.Or(wait(), stillStored()) }
	}
	if policyChanged {
		if err := inForce(); err != nil {
			return err
		}
	}
	source, err := put(ctx, p, rights[0], inForce, permanent)
	if err != nil {
		return err
	}
	role, err := putGeneratorRole(ctx, p, rights[1], stillStored)
	if err != nil {
		return err
	}
	if role.Changed() && slices.Contains(role.Diff, "- allow * on *.*") {
		p.Warnf("the generator had every right, as by Karmada's default, and its mode is now %s", o.Mode)
	}
	binding, err := put(ctx, p, rights[2], inForce)
	return cmp.Or(err, takenOver("mode "+string(o.Mode), source, role, binding))
}

// putWildcard keeps a policy that is there, so that it is in force on every API server by the time it is needed again.
func (o GeneratorOptions) putWildcard(ctx context.Context, p *choices.Pass) error {
	policy := o.confinement()
	stored, err := policy.stored(ctx, p.Step)
	if stored {
		_, err = policy.put(ctx, p)
	}
	if err != nil {
		return err
	}
	rights := generatorRights(Wildcard)
	if _, err := putGeneratorRole(ctx, p, rights[0], proceed); err != nil {
		return err
	}
	_, err = put(ctx, p, rights[1], proceed)
	return err
}

// putGeneratorRole is put for Karmada's role. It first deletes any guard policy, and waits until that lets the role change.
func putGeneratorRole(ctx context.Context, p *choices.Pass, role workflow.Object, before func() error) (entry workflow.Entry, err error) {
	unguard := func() error {
		if err := guard.delete(ctx, p.Step); err != nil {
			return err
		}
		return before()
	}
	err = request.Poll(ctx, proofTimeout, func(context.Context) error {
		entry, err = put(ctx, p, role, unguard)
		if refusedBy(guard.name, err) {
			return err
		}
		return request.Stop(err)
	})
	return entry, err
}

func removeGenerator(ctx context.Context, step *workflow.Step) error {
	record, err := choices.Current(ctx, step)
	if err != nil {
		return err
	}
	var rights []workflow.Task
	for _, obj := range generatorRights(Confined) {
		rights = append(rights, workflow.Objects(GeneratorTask, obj))
	}
	preview, err := step.PreviewRemoval(ctx, rights)
	if err != nil {
		return err
	}
	policy := GeneratorOptions{}.confinement()
	declared := workflow.Objects(GeneratorTask, policy.objects()...)
	if record.Foreign(step, choices.Generator) {
		return keep(ctx, step, "another owner has made choices for it", append(rights, declared)...)
	}
	if role := preview.Entries[1]; role.Action == workflow.Kept {
		_, err := step.Remove(ctx, rights[2:])
		return cmp.Or(err, keep(ctx, step, "another installer's generator depends on it", declared, rights[0], rights[1]))
	}

	confined, err := policy.stored(ctx, step)
	switch {
	case err != nil:
	case confined:
		err = choices.Follow(ctx, step, choices.Generator, choices.Values{choices.Removing: "true"}, func(ctx context.Context, p *choices.Pass) error {
			return removeConfined(ctx, p, rights, policy)
		})
	default:
		_, err = step.Remove(ctx, rights)
	}
	if err != nil {
		return err
	}
	return choices.Forget(ctx, step, choices.Generator)
}

// removeConfined deletes the policy once the authorizer agrees that the generator cannot escalate.
// A run that grants rights meanwhile first takes the mark off the record, and so stops this one.
func removeConfined(ctx context.Context, p *choices.Pass, rights []workflow.Task, policy policy) error {
	if p.Values[choices.Removing] == "" {
		return fmt.Errorf("%w: it is making the generator again", choices.ErrSuperseded)
	}
	if _, err := p.Remove(ctx, rights); err != nil {
		return err
	}
	escalate := workflow.Permission{Verb: "escalate", Group: rbacv1.GroupName, Resource: "clusterroles"}
	err := request.Poll(ctx, proofTimeout, func(ctx context.Context) error {
		if p.DryRun || request.IsFake(p.Client) {
			return nil
		}
		still, err := allowed(ctx, p.Client, user(GeneratorUser), escalate)
		err = cmp.Or(err, p.Check(ctx))
		if err != nil || !still {
			return request.Stop(err)
		}
		return fmt.Errorf("%s may still escalate, so its policy stays; delete the other binding that names it", GeneratorUser)
	})
	if err != nil {
		return err
	}
	if err := guard.delete(ctx, p.Step); err != nil {
		return err
	}
	return policy.delete(ctx, p.Step)
}
