package roles

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Policy is a ValidatingAdmissionPolicy that can prove that it is in force: it
// refuses a ClusterRole of a reserved name, from anyone, with a hash of its own
// content in the message.
type Policy struct {
	Name string
	spec admissionv1.ValidatingAdmissionPolicySpec
	// proof is that message.
	proof string
}

// newPolicy applies checks to the requests that match resources and the CEL condition when.
//
// Each check binds the variables for itself, and spec.variables stays empty. kube-apiserver keeps
// those of all policies in one map with no lock, and crashes if it evaluates one policy that has
// variables while it compiles another, or a new version of the same (kubernetes/kubernetes#135757).
func newPolicy(name string, resources []admissionv1.NamedRuleWithOperations, when string, variables []admissionv1.Variable, checks ...admissionv1.Validation) Policy {
	p := Policy{Name: name}
	isProbe := "has(request.name) && request.name == " + celString(p.probeName())
	p.spec = admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{ResourceRules: resources},
		MatchConditions:  []admissionv1.MatchCondition{{Name: "applies", Expression: "(" + when + ") || (" + isProbe + ")"}},
	}
	for i := range checks {
		checks[i].Expression = celBind(variables, checks[i].Expression)
	}
	p.spec.Validations = checks
	// JSON leaves out unset fields, so the hash is the same with any client-go.
	// Marshal cannot fail on an API type.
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

func (p Policy) probeName() string { return p.Name + "-probe" }

// Refused reports whether err is a refusal by any version of the policy.
func (p Policy) Refused(err error) bool {
	return err != nil && strings.Contains(err.Error(), "ValidatingAdmissionPolicy '"+p.Name+"'")
}

// Objects returns the policy and then its binding.
func (p Policy) Objects() []workflow.Object {
	meta := metav1.ObjectMeta{Name: p.Name}
	return []workflow.Object{
		&admissionv1.ValidatingAdmissionPolicy{ObjectMeta: meta, Spec: p.spec},
		&admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
			PolicyName: p.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
		}},
	}
}

// Probe asks the API server replica that answers whether it enforces exactly this
// version of the policy. It writes nothing. If so, refusal is the server's answer.
func (p Policy) Probe(ctx context.Context, client kubernetes.Interface) (refusal, err error) {
	role := ClusterRole(p.probeName())
	err = workflow.Do(ctx, "create", api.Ref(role), func() error {
		_, err := request.Once(client).RbacV1().ClusterRoles().Create(ctx, role, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	})
	switch {
	case p.Refused(err) && strings.Contains(err.Error(), p.proof):
		return err, nil
	case p.Refused(err):
		// Another version of it is in force.
		return nil, nil
	case apierrors.IsAlreadyExists(err):
		return nil, fmt.Errorf("cannot prove a policy in force; delete that reserved ClusterRole: %w", err)
	}
	return nil, err
}

func check(message, expression string) admissionv1.Validation {
	return admissionv1.Validation{Message: message, Expression: expression}
}

func match(apiGroup string, resources []string, operations ...admissionv1.OperationType) admissionv1.NamedRuleWithOperations {
	return admissionv1.NamedRuleWithOperations{RuleWithOperations: admissionv1.RuleWithOperations{
		Operations: operations,
		Rule:       admissionv1.Rule{APIGroups: []string{apiGroup}, APIVersions: []string{"*"}, Resources: resources},
	}}
}

// celBind returns expression with the variables that it uses in scope. A variable may use those before it.
func celBind(variables []admissionv1.Variable, expression string) string {
	for _, v := range slices.Backward(variables) {
		if strings.Contains(expression, v.Name) {
			expression = fmt.Sprintf("[%s].all(%s, %s)", v.Expression, v.Name, expression)
		}
	}
	return expression
}

// celCovers is true if the CEL list of rules have allows all that the list want does,
// however either is split. A wildcard is only itself.
func celCovers(have, want string) string {
	// The empty name stands for all names.
	const haveNames, wantNames = `h.?resourceNames.orValue([])`, `(size(w.?resourceNames.orValue([])) == 0 ? [""] : w.resourceNames)`
	return fmt.Sprintf(`%s.all(w, w.apiGroups.all(g, w.resources.all(r, w.verbs.all(v, %s.all(n, %s.exists(h, `+
		`g in h.apiGroups && r in h.resources && v in h.verbs && (size(%s) == 0 || (n != "" && n in %[4]s))))))))`, want, wantNames, have, haveNames)
}

func celRulesByName(roles []Role) string {
	var cases []string
	for _, role := range roles {
		cases = append(cases, fmt.Sprintf("_name == %s ? %s", celString(role.Name), celRules(role.Rules)))
	}
	return strings.Join(cases, " : ") + " : []"
}

func celRules(rules []rbacv1.PolicyRule) string {
	return celList(rules, func(r rbacv1.PolicyRule) string {
		return fmt.Sprintf(`{"apiGroups": %s, "resources": %s, "verbs": %s, "resourceNames": %s}`,
			celList(r.APIGroups, celString), celList(r.Resources, celString), celList(r.Verbs, celString), celList(r.ResourceNames, celString))
	})
}

func celList[T any](items []T, format func(T) string) string {
	formatted := make([]string, len(items))
	for i, item := range items {
		formatted[i] = format(item)
	}
	return "[" + strings.Join(formatted, ", ") + "]"
}

// celString quotes text, whose escapes CEL shares with Go, and puts the
// cluster's variable in place of anyCluster.
func celString(text string) string {
	var parts []string
	for i, part := range strings.Split(text, anyCluster) {
		if i > 0 {
			parts = append(parts, "_cluster")
		}
		if part != "" || text == "" {
			parts = append(parts, strconv.Quote(part))
		}
	}
	return strings.Join(parts, " + ")
}
