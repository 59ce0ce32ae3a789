package rbac

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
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

// policy is a ValidatingAdmissionPolicy that can prove that it is in force: it
// refuses a ClusterRole of a reserved name, from anyone, with a hash of its own
// content in the message.
type policy struct {
	name string
	spec admissionv1.ValidatingAdmissionPolicySpec
	// proof is that message.
	proof string
}

// newPolicy applies checks to the requests that match resources and the CEL condition when.
//
// Each check binds the variables for itself, and spec.variables stays empty. kube-apiserver keeps
// those of all policies in one map with no lock, and crashes if it evaluates one policy that has
// variables while it compiles another, or a new version of the same (kubernetes/kubernetes#135757).
func newPolicy(name string, resources []admissionv1.NamedRuleWithOperations, when string, variables []admissionv1.Variable, checks ...admissionv1.Validation) policy {
	p := policy{name: name}
	isProbe := "has(request.name) && request.name == " + celString(p.probeName())
	p.spec = admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{ResourceRules: resources},
		MatchConditions:  []admissionv1.MatchCondition{{Name: "applies", Expression: "(" + when + ") || (" + isProbe + ")"}},
	}
	for i := range checks {
		checks[i].Expression = celBind(variables, checks[i].Expression)
	}
	// JSON leaves out unset fields, so the hash is the same with any client-go.
	// Marshal cannot fail on an API type.
	p.spec.Validations = checks
	content, _ := json.Marshal(p.spec)
	sum := sha256.Sum256(content)
	p.proof = fmt.Sprintf("in force: %x", sum[:8])

	// The server reports the first check that fails, so the probe's goes first.
	p.spec.Validations = slices.Concat([]admissionv1.Validation{{Expression: "!(" + isProbe + ")", Message: p.proof}}, checks)
	forbidden := metav1.StatusReasonForbidden
	for i := range p.spec.Validations {
		p.spec.Validations[i].Reason = &forbidden
	}
	return p
}

func (p policy) probeName() string { return p.name + "-probe" }

func refusedBy(policyName string, err error) bool {
	return err != nil && strings.Contains(err.Error(), "ValidatingAdmissionPolicy '"+policyName+"'")
}

// objects returns the policy and then its binding.
func (p policy) objects() []workflow.Object {
	meta := metav1.ObjectMeta{Name: p.name}
	return []workflow.Object{
		&admissionv1.ValidatingAdmissionPolicy{ObjectMeta: meta, Spec: p.spec},
		&admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
			PolicyName: p.name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
		}},
	}
}

// put stores the policy, and reports whether that changed what it does.
func (p policy) put(ctx context.Context, pass *choices.Pass, opts ...workflow.Option) (changed bool, err error) {
	for _, obj := range p.objects() {
		// A newer run that wants no policy leaves nothing in the way of a create, so even that checks the record.
		entry, err := put(ctx, pass, obj, func() error { return pass.Check(ctx) }, opts...)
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

// stored reports whether the server has the policy. It may lack its binding.
func (p policy) stored(ctx context.Context, step *workflow.Step) (bool, error) {
	return exists(ctx, step, p.objects()[0])
}

// checkStored starts the pass over if the policy is gone, or the choices have changed.
func (p policy) checkStored(ctx context.Context, pass *choices.Pass) error {
	stored, err := p.stored(ctx, pass.Step)
	if err == nil && !stored && !pass.DryRun {
		return choices.ErrStale
	}
	return cmp.Or(err, pass.Check(ctx))
}

// delete takes the binding first, so that a run which is cut off leaves a policy that [policy.stored] finds.
func (p policy) delete(ctx context.Context, step *workflow.Step) error {
	for _, obj := range slices.Backward(p.objects()) {
		stored, err := exists(ctx, step, obj)
		if stored {
			_, err = step.Remove(ctx, []workflow.Task{workflow.Objects(p.name, obj)}, workflow.All())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// probe asks the API server replica that answers whether it enforces exactly this
// version of the policy. It writes nothing. If so, refusal is the server's answer.
func (p policy) probe(ctx context.Context, client kubernetes.Interface) (refusal, err error) {
	err = workflow.Do(ctx, "create", rbacRef("ClusterRole", "", p.probeName()), func() error {
		_, err := request.Once(client).RbacV1().ClusterRoles().Create(ctx, clusterRole(p.probeName()), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	})
	switch {
	case refusedBy(p.name, err) && strings.Contains(err.Error(), p.proof):
		return err, nil
	case refusedBy(p.name, err):
		// Another version of it is in force.
		return nil, nil
	case apierrors.IsAlreadyExists(err):
		return nil, fmt.Errorf("cannot prove a policy in force; delete that reserved ClusterRole: %w", err)
	}
	return nil, err
}

// await waits until the policy is in force on the API server that answers, and then for lag.
// A dry run and a fake clientset have nothing to wait for.
func (p policy) await(ctx context.Context, pass *choices.Pass, lag time.Duration) error {
	if pass.DryRun || request.IsFake(pass.Client) {
		return nil
	}
	var refusal error
	err := request.Poll(ctx, proofTimeout, func(ctx context.Context) (err error) {
		refusal, err = p.probe(ctx, pass.Client)
		if refusal == nil && err == nil {
			err = p.checkStored(ctx, pass)
		}
		if refusal != nil || err != nil {
			return request.Stop(err)
		}
		return fmt.Errorf("%w, and the policy %s is not in force", ErrNoPolicies, p.name)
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
