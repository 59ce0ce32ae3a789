package rbac

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// proofTimeout is generous: a server compiles its policies once a second.
const proofTimeout = 30 * time.Second

// policySet puts the policies of one choice in force, or takes them away.
type policySet struct {
	pass     *choices.Pass
	policies []policy
	// assume skips the proofs.
	assume bool
	// stamp, if set, goes on the objects even before the choice has a revision.
	stamp choices.Values
	// current, if set, returns choices.ErrStale once another run has made a wait pointless.
	current func(context.Context) error
}

func (s policySet) proves() bool { return !s.assume && !s.pass.DryRun }

func (s policySet) objects(policies ...policy) []workflow.Object {
	objs := policyObjects(policies)
	for i := 0; s.stamp != nil && i < len(objs); i++ {
		choices.Stamp(objs[i], s.stamp)
	}
	return objs
}

// enforce returns once the policies are exact and in force. Unless they are so
// already, it calls prepare before it writes.
func (s policySet) enforce(ctx context.Context, prepare func() error) error {
	// Probe before reading. If a policy is enforced but differs from ours, someone edited it.
	answering, err := s.answering(ctx)
	if err != nil {
		return err
	}
	objs := s.objects(s.policies...)
	seen, err := s.look(ctx, objs)
	if err != nil {
		return err
	}
	proven := !slices.ContainsFunc(seen, differs) && (!s.proves() || len(answering) == len(s.policies))
	if !proven {
		if err := prepare(); err != nil {
			return err
		}
		for i, p := range s.policies {
			if pair := seen[2*i : 2*i+2]; slices.ContainsFunc(pair, differs) && slices.Contains(answering, p.name) {
				return s.discard(ctx, p, pair)
			}
		}
	}
	for i, obj := range objs {
		if _, err := s.pass.Put(ctx, obj, nil, &seen[i]); err != nil {
			return err
		}
	}
	if proven {
		return nil
	}
	return s.await(ctx, func(ctx context.Context) error {
		answering, err := s.answering(ctx)
		if err != nil || len(answering) == len(s.policies) {
			return request.Stop(err)
		}
		return errors.New("the admission policies are not in force; check that kube-apiserver has the " +
			"ValidatingAdmissionPolicy plugin on (in a unit test, use bootstraptest or set AssumeInForce)")
	})
}

// discard gets rid of a policy that was edited, or deleted a moment ago, and has
// the pass start again. It still answers with our hash, which would pass for proof of the repair.
func (s policySet) discard(ctx context.Context, p policy, pair []choices.Seen) error {
	for _, seen := range pair {
		if seen.Live != nil && differs(seen) {
			if err := s.deleteObject(ctx, seen.Live); err != nil {
				return err
			}
		}
	}
	err := s.await(ctx, func(ctx context.Context) error {
		answering, err := s.answering(ctx)
		if err != nil || !slices.Contains(answering, p.name) {
			return request.Stop(err)
		}
		// Another run may have seen it go, and put it back.
		if now, err := s.look(ctx, s.objects(p)); err != nil || !slices.ContainsFunc(now, differs) {
			return request.Stop(err)
		}
		return fmt.Errorf("the deleted policy %s is still in force", p.name)
	})
	if err != nil {
		return err
	}
	return choices.ErrStale
}

func (s policySet) look(ctx context.Context, objs []workflow.Object) (seen []choices.Seen, err error) {
	seen = make([]choices.Seen, len(objs))
	for i := 0; i < len(objs) && err == nil; i++ {
		seen[i], err = s.pass.Look(ctx, objs[i], nil)
	}
	return seen, err
}

// differs reports whether a policy or its binding is missing, or wrong in more than its metadata.
func differs(seen choices.Seen) bool {
	switch live := seen.Live.(type) {
	case *admissionv1.ValidatingAdmissionPolicy:
		return !equality.Semantic.DeepEqual(live.Spec, seen.Next.(*admissionv1.ValidatingAdmissionPolicy).Spec)
	case *admissionv1.ValidatingAdmissionPolicyBinding:
		return !equality.Semantic.DeepEqual(live.Spec, seen.Next.(*admissionv1.ValidatingAdmissionPolicyBinding).Spec)
	}
	return true
}

// delete deletes objects that [policySet.stored] returned, and waits until no policy is in force.
func (s policySet) delete(ctx context.Context, stored []workflow.Object) error {
	for _, obj := range stored {
		if err := s.deleteObject(ctx, obj); err != nil {
			return err
		}
	}
	return s.await(ctx, func(ctx context.Context) error {
		answering, err := s.answering(ctx)
		if err != nil || len(answering) == 0 {
			return request.Stop(err)
		}
		return fmt.Errorf("the deleted policy %s is still in force", answering[0])
	})
}

// answering returns the names of the policies that are in force.
func (s policySet) answering(ctx context.Context) ([]string, error) {
	if !s.proves() {
		return nil, nil
	}
	return inForce(ctx, s.pass.Client, s.policies)
}

// await polls check, for as long as the pass is current.
func (s policySet) await(ctx context.Context, check func(context.Context) error) error {
	if !s.proves() {
		return nil
	}
	return request.Poll(ctx, proofTimeout, func(ctx context.Context) error {
		err := check(ctx)
		if err == nil {
			return nil
		}
		stale := s.pass.Check(ctx)
		if stale == nil && s.current != nil {
			stale = s.current(ctx)
		}
		if errors.Is(stale, choices.ErrStale) {
			return request.Stop(stale)
		}
		return err
	})
}
