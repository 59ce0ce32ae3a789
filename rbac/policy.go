package rbac

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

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
func newPolicy(name string, resources []admissionv1.NamedRuleWithOperations, when string, variables []admissionv1.Variable, checks ...admissionv1.Validation) policy {
	p := policy{name: name}
	isProbe := "has(request.name) && request.name == " + celString(p.probeName())
	p.spec = admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{ResourceRules: resources},
		MatchConditions:  []admissionv1.MatchCondition{{Name: "applies", Expression: "(" + when + ") || (" + isProbe + ")"}},
		Variables:        variables,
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

func (p policy) refused(err error) bool {
	return err != nil && strings.Contains(err.Error(), "ValidatingAdmissionPolicy '"+p.name+"'")
}

// policyObjects returns each policy and then its binding.
func policyObjects(policies []policy) []workflow.Object {
	var objs []workflow.Object
	for _, p := range policies {
		meta := metav1.ObjectMeta{Name: p.name}
		objs = append(objs,
			&admissionv1.ValidatingAdmissionPolicy{ObjectMeta: meta, Spec: p.spec},
			&admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
				PolicyName: p.name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
			}})
	}
	return objs
}

// inForce names the policies that the API server replica which answers is
// enforcing in exactly this version. It writes nothing.
func inForce(ctx context.Context, client kubernetes.Interface, policies []policy) ([]string, error) {
	var answering []string
	for _, p := range policies {
		err := workflow.Do(ctx, "create", rbacRef("ClusterRole", "", p.probeName()), func() error {
			_, err := request.Once(client).RbacV1().ClusterRoles().Create(ctx, clusterRole(p.probeName()), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			return err
		})
		switch {
		case err == nil:
		case strings.Contains(err.Error(), p.proof):
			answering = append(answering, p.name)
		case p.refused(err):
			// Another version of it.
		case apierrors.IsAlreadyExists(err):
			return nil, fmt.Errorf("cannot prove a policy in force: delete that reserved ClusterRole, or in a unit test use bootstraptest or set AssumeInForce: %w", err)
		default:
			return nil, err
		}
	}
	return answering, nil
}
