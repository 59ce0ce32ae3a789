// Package rules compares RBAC rules by what they allow, however they are
// ordered, split or repeated.
package rules

import (
	"cmp"
	"slices"
	"strings"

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

// Missing returns what want allows and have does not, as a rule for each verb and target. Wildcards in have count.
func Missing(have, want []rbacv1.PolicyRule) []rbacv1.PolicyRule {
	_, missing := validation.Covers(have, want)
	return missing
}

// Split returns a rule for each verb and target.
func Split(rules []rbacv1.PolicyRule) []rbacv1.PolicyRule { return Missing(nil, rules) }

// Equal reports whether a and b allow the same.
func Equal(a, b []rbacv1.PolicyRule) bool {
	// Nearly every role is still as it was written, and the first comparison allocates nothing.
	return slices.EqualFunc(a, b, identical) || len(Missing(a, b))+len(Missing(b, a)) == 0
}

// Lists reports whether the rules spell out a rule of [One]. A wildcard that covers it does not count.
func Lists(rules []rbacv1.PolicyRule, one rbacv1.PolicyRule) bool {
	return slices.ContainsFunc(rules, func(rule rbacv1.PolicyRule) bool {
		sameNames := len(rule.ResourceNames)+len(one.ResourceNames) == 0 || len(one.ResourceNames) > 0 && slices.Contains(rule.ResourceNames, one.ResourceNames[0])
		return sameNames && slices.Contains(rule.Verbs, one.Verbs[0]) && slices.Contains(rule.APIGroups, one.APIGroups[0]) && slices.Contains(rule.Resources, one.Resources[0])
	})
}

func identical(a, b rbacv1.PolicyRule) bool {
	return slices.Equal(a.Verbs, b.Verbs) && slices.Equal(a.APIGroups, b.APIGroups) && slices.Equal(a.Resources, b.Resources) &&
		slices.Equal(a.ResourceNames, b.ResourceNames) && slices.Equal(a.NonResourceURLs, b.NonResourceURLs)
}

// byTarget returns, sorted, a rule for each URL, resource or named object, with all its verbs.
func byTarget(rules []rbacv1.PolicyRule) []rbacv1.PolicyRule {
	split := Split(rules)
	slices.SortFunc(split, func(a, b rbacv1.PolicyRule) int {
		return cmp.Or(compareTargets(a, b), slices.Compare(a.Verbs, b.Verbs))
	})
	var joined []rbacv1.PolicyRule
	for _, rule := range slices.CompactFunc(split, identical) {
		if last := len(joined) - 1; last >= 0 && compareTargets(joined[last], rule) == 0 {
			joined[last].Verbs = append(joined[last].Verbs, rule.Verbs...)
		} else {
			joined = append(joined, rule)
		}
	}
	return joined
}

func compareTargets(a, b rbacv1.PolicyRule) int {
	return cmp.Or(slices.Compare(a.NonResourceURLs, b.NonResourceURLs), slices.Compare(a.APIGroups, b.APIGroups),
		slices.Compare(a.Resources, b.Resources), slices.Compare(a.ResourceNames, b.ResourceNames))
}

// Lines returns a line for each target, sorted, such as "get, list on leases.coordination.k8s.io".
func Lines(rules []rbacv1.PolicyRule) []string {
	var lines []string
	for _, rule := range byTarget(rules) {
		line := strings.Join(rule.Verbs, ", ") + " on " + slices.Concat(rule.NonResourceURLs, rule.Resources)[0]
		if group := cmp.Or(rule.APIGroups...); group != "" {
			line += "." + group
		}
		for _, name := range rule.ResourceNames {
			line += " named " + name
		}
		lines = append(lines, line)
	}
	return lines
}

// Merge returns few rules, in a stable order, that allow exactly the same. They share no memory with the given ones.
func Merge(rules []rbacv1.PolicyRule) []rbacv1.PolicyRule {
	// A rule for one name adds nothing to the same rule for every name.
	needed := slices.DeleteFunc(Split(rules), func(rule rbacv1.PolicyRule) bool {
		named := len(rule.ResourceNames) > 0
		rule.ResourceNames = nil
		return named && Lists(rules, rule)
	})
	var merged []rbacv1.PolicyRule
	for _, rule := range byTarget(needed) {
		at := slices.IndexFunc(merged, func(other rbacv1.PolicyRule) bool {
			named := len(other.ResourceNames) > 0
			other.ResourceNames = rule.ResourceNames
			return named && identical(other, rule)
		})
		if at < 0 {
			merged = append(merged, rule)
		} else {
			merged[at].ResourceNames = append(merged[at].ResourceNames, rule.ResourceNames...)
		}
	}
	return merged
}
