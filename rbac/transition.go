package rbac

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/poll"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// proofTimeout is generous: a server compiles its policies once a second.
const proofTimeout = 30 * time.Second

var policiesRef = workflow.Ref{Group: admissionv1.GroupName, Resource: "validatingadmissionpolicies", Kind: "ValidatingAdmissionPolicy"}

// transition holds the steps between modes. Their order keeps two things true
// wherever a run is cut off: the confined role is bound only while its policy is
// proven in force, and there is a record whenever there may be a policy.
type transition struct {
	GeneratorOptions
	from Mode
	step *workflow.Step
}

func (t transition) confine(ctx context.Context) error {
	if t.from != Confined {
		if err := t.requirePolicies(ctx); err != nil {
			return err
		}
	}
	if err := t.ensure(ctx, t.record()); err != nil {
		return err
	}
	policies := t.policies()
	// In this order, a policy that answers and is not exact was really changed, and not just created by a rival run.
	var answering []policy
	if t.proves() {
		var err error
		if answering, err = inForce(ctx, t.step.Client, policies); err != nil {
			return err
		}
	}
	drift, err := workflow.Run(ctx, t.step.Client, tasksOf(policyObjects(policies)...), workflow.DryRun())
	if err != nil {
		return err
	}
	proven := !drift.Changed() && (!t.proves() || len(answering) == len(policies))

	if !proven {
		if err := t.delete(ctx, generatorRights(Confined)[1]); err != nil {
			return err
		}
		// A policy that was edited, or deleted a moment ago, still answers with our
		// hash, which would pass for proof of the repair. It must be seen to go first.
		edited := slices.DeleteFunc(answering, func(p policy) bool {
			return !slices.ContainsFunc(drift.Entries, func(e workflow.Entry) bool { return e.Name == p.name && e.Changed() })
		})
		if err := t.lift(ctx, edited); err != nil {
			return err
		}
	}
	if err := t.ensure(ctx, policyObjects(policies)...); err != nil {
		return err
	}
	if !proven {
		if err := t.awaitPolicies(ctx, policies, len(policies)); err != nil {
			return err
		}
	}
	// The role is narrowed, or the run has failed, before anything binds it.
	for _, obj := range generatorRights(Confined) {
		if err := t.ensure(ctx, obj); err != nil {
			return err
		}
	}
	return nil
}

// dismantle leaves the generator with no role, binding or policy.
func (t transition) dismantle(ctx context.Context) error {
	if err := t.delete(ctx, generatorRights(None)...); err != nil {
		return err
	}
	return t.dropPolicies(ctx)
}

func (t transition) dropPolicies(ctx context.Context) error {
	policies := t.policies()
	present, err := workflow.Remove(ctx, t.step.Client, tasksOf(policyObjects(policies)...), workflow.All(), workflow.DryRun())
	switch {
	case err != nil:
		return err
	case present.Changed():
		return t.lift(ctx, policies)
	case t.Mode == Wildcard && t.from == Confined:
		// A run that was cut off may have deleted them a moment ago, and the guard would refuse the wildcard.
		return t.awaitPolicies(ctx, policies, 0)
	}
	return nil
}

// lift deletes policies, once the authorizer agrees that the generator is unbound.
func (t transition) lift(ctx context.Context, policies []policy) error {
	if len(policies) == 0 {
		return nil
	}
	if t.proves() {
		escalate := workflow.Permission{Verb: "escalate", Group: rbacv1.GroupName, Resource: "clusterroles"}
		err := poll.Until(ctx, proofTimeout, func(ctx context.Context) error {
			still, err := allowed(ctx, t.step.Client, user(GeneratorUser), escalate)
			if still {
				return fmt.Errorf("%s may still escalate, so its policy stays; delete the other binding that names it", GeneratorUser)
			}
			return poll.Stop(err)
		})
		if err != nil {
			return err
		}
	}
	if err := t.delete(ctx, policyObjects(policies)...); err != nil {
		return err
	}
	return t.awaitPolicies(ctx, policies, 0)
}

// awaitPolicies waits until exactly want of the policies are in force.
func (t transition) awaitPolicies(ctx context.Context, policies []policy, want int) error {
	if !t.proves() {
		return nil
	}
	return poll.Until(ctx, proofTimeout, func(ctx context.Context) error {
		answering, err := inForce(ctx, t.step.Client, policies)
		switch {
		case err != nil || len(answering) == want:
			return poll.Stop(err)
		case want == 0:
			return fmt.Errorf("the deleted policy %s is still in force", answering[0].name)
		}
		return errors.New("the admission policies are not in force, so the generator stays unbound; check that kube-apiserver has the " +
			"ValidatingAdmissionPolicy plugin on (with a fake clientset, set AssumeInForce)")
	})
}

func (t transition) proves() bool { return !t.AssumeInForce && !t.step.DryRun }

func (t transition) requirePolicies(ctx context.Context) error {
	err := workflow.Do(ctx, "list", policiesRef, func() error {
		_, err := t.step.Client.AdmissionregistrationV1().ValidatingAdmissionPolicies().List(ctx, metav1.ListOptions{Limit: 1})
		return err
	})
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("confined needs admission policies (Kubernetes 1.30 or later); upgrade, or choose none: %w", err)
	}
	return err
}

// ensure fails where a plain run would only report an object as kept: a mode must not be claimed and not hold.
func (t transition) ensure(ctx context.Context, objs ...workflow.Object) error {
	report, err := t.step.Run(ctx, tasksOf(objs...))
	for _, e := range report.Entries {
		if e.Action == workflow.Kept {
			return fmt.Errorf("%s is not as mode %s needs it, and %s; remove that annotation", e.Ref, t.Mode, e.Note)
		}
	}
	return err
}

func (t transition) delete(ctx context.Context, objs ...workflow.Object) error {
	_, err := t.step.Remove(ctx, tasksOf(objs...), workflow.All())
	return err
}
