package rbac

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/roles"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	// proofTimeout is generous: a server compiles its policies once a second.
	proofTimeout = 30 * time.Second
	// replicaLag is how long after one API server the others have compiled a policy too.
	replicaLag = 1200 * time.Millisecond
)

// ErrNoPolicies means that the server does not serve or does not enforce ValidatingAdmissionPolicy.
var ErrNoPolicies = errors.New("the confined generator and restricted agents need admission policies (Kubernetes 1.30 or later, with the ValidatingAdmissionPolicy plugin on)")

// putPolicy stores the policy, and reports whether that changed what it does.
func putPolicy(ctx context.Context, pass *choices.Pass, p roles.Policy, opts ...workflow.Option) (changed bool, err error) {
	for _, obj := range p.Objects() {
		entry, err := put(ctx, pass, obj, proceed, opts...)
		if apierrors.IsNotFound(err) {
			return false, fmt.Errorf("%w, and the server has none: %w", ErrNoPolicies, err)
		}
		if err != nil {
			return false, err
		}
		changed = changed || entry.Changed()
	}
	return changed, nil
}

// hasPolicy reports whether the server has the policy. It may lack its binding.
func hasPolicy(ctx context.Context, step *workflow.Step, p roles.Policy) (bool, error) {
	return exists(ctx, step, p.Objects()[0])
}

// checkPolicy starts the pass over if the policy is gone, or the choices have changed.
func checkPolicy(ctx context.Context, pass *choices.Pass, p roles.Policy) error {
	stored, err := hasPolicy(ctx, pass.Step, p)
	if err == nil && !stored && !pass.DryRun {
		return choices.ErrStale
	}
	return cmp.Or(err, pass.Check(ctx))
}

// deletePolicy takes the binding first, so that a run which is cut off leaves a policy that [hasPolicy] finds.
func deletePolicy(ctx context.Context, step *workflow.Step, p roles.Policy) error {
	for _, obj := range slices.Backward(p.Objects()) {
		stored, err := exists(ctx, step, obj)
		if stored {
			_, err = step.Remove(ctx, []workflow.Task{workflow.Objects(p.Name, obj)}, workflow.All())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// awaitPolicy waits until the policy is in force on the API server that answers, and then for lag.
// A dry run and a fake clientset have nothing to wait for.
func awaitPolicy(ctx context.Context, pass *choices.Pass, p roles.Policy, lag time.Duration) error {
	if pass.DryRun || request.IsFake(pass.Client) {
		return nil
	}
	var refusal error
	err := request.Poll(ctx, proofTimeout, func(ctx context.Context) (err error) {
		refusal, err = p.Probe(ctx, pass.Client)
		if refusal == nil && err == nil {
			err = checkPolicy(ctx, pass, p)
		}
		if refusal != nil || err != nil {
			return request.Stop(err)
		}
		return fmt.Errorf("%w, and the policy %s is not in force", ErrNoPolicies, p.Name)
	})
	if err != nil || apierrors.HasStatusCause(refusal, request.OnlyReplica) {
		return err
	}
	select {
	case <-time.After(lag):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
