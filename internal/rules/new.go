package rules

import (
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/component-helpers/auth/rbac/validation"
)

// One returns the rule for one verb on one resource. The empty name stands for every name.
func One(verb, group, resource, name string) rbacv1.PolicyRule {
	rule := rbacv1.PolicyRule{Verbs: []string{verb}, APIGroups: []string{group}, Resources: []string{resource}}
	if name != "" {
		rule.ResourceNames = []string{name}
	}
	return rule
}

func Missing(have, want []rbacv1.PolicyRule) []rbacv1.PolicyRule {
	_, missing := validation.Covers(have, want)
	return missing
}

func Lines(rules []rbacv1.PolicyRule) []string { return Describe(Expand(rules)) }

func Merge(rules []rbacv1.PolicyRule) []rbacv1.PolicyRule { return Fold(Expand(rules)) }
