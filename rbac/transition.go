package rbac

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// transition takes the generator from any state to its recorded mode.
//
// The role is the one switch. It gets the confined rules only by a write that
// depends on a read made before the policies were proven in force, and a policy is
// deleted only once the role is stamped and without those rules. So of two runs
// that overlap, one finds the role changed and starts again.
type transition struct {
	named GeneratorOptions
	// GeneratorOptions are the recorded ones, which this pass follows.
	GeneratorOptions
	pass *choices.Pass
	// role is the generator's role as this pass last read it.
	role choices.Seen
	// guarded is true once a policy has refused the wildcard.
	guarded, warned bool
	// damaged is what is wrong with the recorded agent rules.
	damaged error
}

func (t *transition) run(ctx context.Context, p *choices.Pass) (err error) {
	// Damaged rules must not hold up a lockdown. Having none is the narrowest.
	if t.GeneratorOptions, t.damaged = generatorFrom(p.Values); t.damaged != nil && !errors.Is(t.damaged, choices.ErrDamagedRules) {
		return t.damaged
	}
	t.pass, t.AssumeInForce = p, t.named.AssumeInForce
	if p.Previous != nil && !t.Mode.empty() && t.Mode.width() > max(0, Mode(p.Previous[choices.Mode]).width()) {
		t.warnOfWidening()
	}
	if t.role, err = p.Look(ctx, t.wantedRole(), t.markInterrupted); err != nil {
		return err
	}
	if err := p.Witness(t.role.Live); err != nil {
		return err
	}
	if t.Mode == Confined {
		return t.confine(ctx)
	}
	return t.unconfine(ctx)
}

func (t *transition) warnOfWidening() {
	if !t.warned {
		t.warned = true
		t.pass.Warnf("the generator is widened to %s: generator certificates that are already issued gain these rights, and cannot be revoked", t.Mode)
	}
}

func (t *transition) wantedRole() workflow.Object {
	if t.Mode.empty() {
		return t.emptyRole()
	}
	return generatorRights(t.Mode)[0]
}

func (t *transition) set() policySet {
	return policySet{pass: t.pass, policies: t.policies(), assume: t.AssumeInForce, current: t.current}
}

func (t *transition) confine(ctx context.Context) error {
	err := t.set().enforce(ctx, func() error {
		if grants(t.role.Live) {
			return t.revoke(ctx)
		}
		return nil
	})
	if err != nil {
		return err
	}
	// The binding names the generator alone before the role gives anyone escalate.
	steps := []func(context.Context) error{t.putBinding, t.putRole}
	if t.role.Live == nil {
		steps = []func(context.Context) error{t.putRole, t.putBinding}
	}
	if err := steps[0](ctx); err != nil {
		return err
	}
	return steps[1](ctx)
}

// unconfine leads to any mode but Confined.
func (t *transition) unconfine(ctx context.Context) error {
	leftovers, err := t.leftovers(ctx)
	if err != nil {
		return err
	}
	// Under a wildcard that is in place, a policy protects nothing and can go at once.
	mustRevoke := t.Mode.empty() || len(leftovers) > 0 && t.role.Entry.Action != workflow.Unchanged
	if t.Mode == Wildcard && (mustRevoke || t.guarded) {
		if !t.pass.Recorded && t.named.Mode == "" {
			return fmt.Errorf("the generator has the policies of confined, and %s is missing; %w", choices.Ref, ErrModeUnknown)
		}
		t.warnOfWidening()
	}
	if mustRevoke {
		if err := t.revoke(ctx); err != nil {
			return err
		}
	}
	if t.Mode.empty() {
		if err := t.deleteBinding(ctx); err != nil {
			return err
		}
	}
	if mustRevoke && len(leftovers) > 0 {
		if err := t.awaitRevoked(ctx); err != nil {
			return err
		}
	}
	if len(leftovers) > 0 || t.guarded {
		if err := t.set().delete(ctx, leftovers); err != nil {
			return err
		}
	}
	if t.Mode.empty() {
		return nil
	}
	// A policy that was deleted a moment ago, by a run that was then cut off, still refuses the wildcard.
	if err := t.putRole(ctx); guard().refused(err) && !t.guarded {
		t.guarded = true
		return choices.ErrStale
	} else if err != nil {
		return err
	}
	return t.putBinding(ctx)
}

// interruptedAnnotation marks a role whose last change of mode overtook an
// unfinished one. That run may yet create a policy's binding, which a list of
// policies does not show, so later runs look for it by name.
const interruptedAnnotation = "karmada-bootstrap/interrupted"

func (t *transition) markInterrupted(live, next workflow.Object) ([]string, error) {
	stamped, revision := choices.StampOf(live)
	if revision >= t.pass.Revision {
		return nil, nil
	}
	annotations := next.GetAnnotations()
	delete(annotations, interruptedAnnotation)
	if unfinished := revision < t.pass.Revision-1 || Mode(stamped[choices.Mode]) == Confined && !grants(live); unfinished && t.Mode != Confined {
		annotations[interruptedAnnotation] = "true"
	}
	return nil, nil
}

// leftovers returns the objects of the policies that are on the server. With nothing to change it makes one list.
func (t *transition) leftovers(ctx context.Context) ([]workflow.Object, error) {
	if t.role.Live == nil && !t.pass.Recorded && !t.guarded {
		assumeNoPolicies(ctx)
		return nil, nil
	}
	listed, err := t.set().listed(ctx, true)
	moving := t.pass.Recorded && t.role.Entry.Action != workflow.Unchanged
	if err != nil || !listed && !moving && !t.pass.Again && t.role.Next.GetAnnotations()[interruptedAnnotation] == "" {
		return nil, err
	}
	stored, err := t.set().stored(ctx)
	if apierrors.IsForbidden(err) && !listed {
		// Leaving a policy is safe, and a caller may have the rights of Wildcard alone.
		return nil, nil
	}
	return stored, err
}
