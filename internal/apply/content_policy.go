package apply

import (
	"cmp"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A policy's spec is ours exactly: anything added to it can weaken it.
var policyContent = content[*admissionv1.ValidatingAdmissionPolicy]{
	complete: func(p *admissionv1.ValidatingAdmissionPolicy) {
		setDefault(&p.Spec.FailurePolicy, admissionv1.Fail)
		completeMatch(p.Spec.MatchConstraints)
	},
	matches: func(live, want *admissionv1.ValidatingAdmissionPolicy) bool {
		return equality.Semantic.DeepEqual(live.Spec, want.Spec)
	},
	merge: func(next, want *admissionv1.ValidatingAdmissionPolicy) { next.Spec = want.Spec },
	diff: func(live, next *admissionv1.ValidatingAdmissionPolicy) []string {
		a, b := live.Spec, next.Spec
		return slices.Concat(
			diffField("failurePolicy", a.FailurePolicy, b.FailurePolicy),
			diffField("paramKind", a.ParamKind, b.ParamKind),
			diffField("matchConstraints", a.MatchConstraints, b.MatchConstraints),
			diffField("matchConditions", a.MatchConditions, b.MatchConditions),
			diffField("variables", a.Variables, b.Variables),
			diffField("validations", a.Validations, b.Validations),
			diffField("auditAnnotations", a.AuditAnnotations, b.AuditAnnotations))
	},
}

var policyBindingContent = content[*admissionv1.ValidatingAdmissionPolicyBinding]{
	complete: func(b *admissionv1.ValidatingAdmissionPolicyBinding) { completeMatch(b.Spec.MatchResources) },
	matches: func(live, want *admissionv1.ValidatingAdmissionPolicyBinding) bool {
		return equality.Semantic.DeepEqual(live.Spec, want.Spec)
	},
	merge: func(next, want *admissionv1.ValidatingAdmissionPolicyBinding) { next.Spec = want.Spec },
	diff: func(live, next *admissionv1.ValidatingAdmissionPolicyBinding) []string {
		a, b := live.Spec, next.Spec
		return slices.Concat(
			diffField("policyName", a.PolicyName, b.PolicyName),
			diffField("paramRef", a.ParamRef, b.ParamRef),
			diffField("matchResources", a.MatchResources, b.MatchResources),
			diffField("validationActions", a.ValidationActions, b.ValidationActions))
	},
}

func completeMatch(m *admissionv1.MatchResources) {
	if m == nil {
		return
	}
	setDefault(&m.MatchPolicy, admissionv1.Equivalent)
	m.NamespaceSelector = cmp.Or(m.NamespaceSelector, &metav1.LabelSelector{})
	m.ObjectSelector = cmp.Or(m.ObjectSelector, &metav1.LabelSelector{})
	for _, rules := range [][]admissionv1.NamedRuleWithOperations{m.ResourceRules, m.ExcludeResourceRules} {
		for i := range rules {
			setDefault(&rules[i].Scope, admissionv1.AllScopes)
		}
	}
}

func setDefault[T comparable](field **T, value T) {
	if *field == nil {
		*field = &value
	}
}
