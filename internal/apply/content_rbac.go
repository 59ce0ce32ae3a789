package apply

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
)

var roleContent = content[*rbacv1.Role]{
	matches: func(live, want *rbacv1.Role) bool { return rules.Equal(live.Rules, want.Rules) },
	merge:   func(next, want *rbacv1.Role) { next.Rules = want.Rules },
	diff:    func(live, next *rbacv1.Role) []string { return diffRules(live.Rules, next.Rules) },
}

// The rules of an aggregated role belong to the aggregation controller.
var clusterRoleContent = content[*rbacv1.ClusterRole]{
	matches: func(live, want *rbacv1.ClusterRole) bool {
		if want.AggregationRule != nil {
			return equality.Semantic.DeepEqual(live.AggregationRule, want.AggregationRule)
		}
		return live.AggregationRule == nil && rules.Equal(live.Rules, want.Rules)
	},
	merge: func(next, want *rbacv1.ClusterRole) {
		if next.AggregationRule = want.AggregationRule; want.AggregationRule == nil {
			next.Rules = want.Rules
		}
	},
	diff: func(live, next *rbacv1.ClusterRole) []string {
		return append(diffRules(live.Rules, next.Rules), diffField("aggregationRule", live.AggregationRule, next.AggregationRule)...)
	},
}

func diffRules(live, next []rbacv1.PolicyRule) []string {
	before, after := rules.Expand(live), rules.Expand(next)
	return slices.Concat(
		prefixed("- allow ", rules.Describe(rules.Without(before, after))),
		prefixed("+ allow ", rules.Describe(rules.Without(after, before))))
}

// binding returns the fields that both kinds of binding have, or nil for any other kind.
func binding(obj Object) (*rbacv1.RoleRef, *[]rbacv1.Subject) {
	switch b := obj.(type) {
	case *rbacv1.RoleBinding:
		return &b.RoleRef, &b.Subjects
	case *rbacv1.ClusterRoleBinding:
		return &b.RoleRef, &b.Subjects
	}
	return nil, nil
}

func bindingContent[T Object]() content[T] {
	return content[T]{
		complete: func(obj T) {
			role, subjects := binding(obj)
			if role.APIGroup == "" {
				role.APIGroup = rbacv1.GroupName
			}
			for i, s := range *subjects {
				if s.APIGroup == "" && s.Kind != rbacv1.ServiceAccountKind {
					(*subjects)[i].APIGroup = rbacv1.GroupName
				}
			}
		},
		matches: func(live, want T) bool {
			liveRole, liveSubjects := binding(live)
			wantRole, wantSubjects := binding(want)
			identical := *liveRole == *wantRole && slices.Equal(*liveSubjects, *wantSubjects)
			return identical || len(diffSets(describeBinding(live), describeBinding(want))) == 0
		},
		merge: func(next, want T) {
			role, subjects := binding(next)
			wantRole, wantSubjects := binding(want)
			*role, *subjects = *wantRole, *wantSubjects
		},
		diff: func(live, next T) []string { return diffSets(describeBinding(live), describeBinding(next)) },
	}
}

// describeBinding leaves out the API groups, which follow from the kinds.
func describeBinding(obj Object) []string {
	role, subjects := binding(obj)
	lines := []string{"roleRef " + role.Kind + " " + role.Name}
	for _, s := range *subjects {
		name := s.Name
		if s.Kind == rbacv1.ServiceAccountKind {
			namespace := s.Namespace
			if namespace == "" {
				namespace = obj.GetNamespace()
			}
			name = namespace + "/" + name
		}
		lines = append(lines, "subject "+s.Kind+" "+name)
	}
	return lines
}
