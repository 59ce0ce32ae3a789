package rbac

import (
	"fmt"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
)

// latitude is the part of the confining policy that says how far the generator may
// depart from what `karmadactl register` creates. All of it is CEL.
type latitude struct {
	variables []admissionv1.Variable
	// sharedNamespace is true of the name of a namespace that all agents use.
	sharedNamespace string
	// label is true of a label's key.
	label string
	// rules is true of a role's rules.
	rules admissionv1.Validation
}

// latitude admits all that [Agents] creates, with any part of the accepted and the recorded rules.
func (o GeneratorOptions) latitude() latitude {
	l, roles := o.exact(), o.agent().roles(anyCluster)
	for i, added := range o.AgentRules.of(anyCluster) {
		if roles[i].rules = added; i == clusterWideRole {
			roles[i].rules = append(roles[i].rules, acceptedRules()...)
		}
	}
	l.variables = []admissionv1.Variable{{Name: "allowed", Expression: "variables.rules + (" + celRulesByName(roles) + ")"}}
	l.rules = check("the generator's roles must have an agent's standard rules, and beyond them only the agent rules that are recorded", fmt.Sprintf(
		`!%s || (!has(object.aggregationRule) && variables.given.all(rule, !has(rule.nonResourceURLs)) && %s && %s)`,
		isRole, celCovers("variables.allowed", "variables.given"), celCovers("variables.given", "variables.rules")))
	if custom := o.agent().namespace(); custom != DefaultClusterNamespace {
		l.sharedNamespace = "variables.name in " + celList([]string{custom, DefaultClusterNamespace}, celString)
		l.label += fmt.Sprintf(` || (%s && variables.name == %s && key == %s && variables.labels[key] == "true")`, isNamespace, celString(custom), celString(karmada.SkipPropagationLabel))
	}
	return l
}

// exact admits only what `karmadactl register` creates. It gives the policy of the first
// stored format, which stays in force until a run replaces it, so its text must not change.
func (o GeneratorOptions) exact() latitude {
	return latitude{
		sharedNamespace: "variables.name == " + celString(o.agent().namespace()),
		label:           fmt.Sprintf(`key == %s || (%s && key == %s)`, celString(karmada.SystemLabel), isNamespace, celString(corev1.LabelMetadataName)),
		rules: check("the generator's roles must have exactly an agent's standard rules", fmt.Sprintf(
			`!%s || (!has(object.aggregationRule) && size(variables.given) == size(variables.rules) && `+
				`variables.rules.all(want, variables.given.exists(rule, %s)))`, isRole, celCompareRule("sets.equivalent"))),
	}
}
