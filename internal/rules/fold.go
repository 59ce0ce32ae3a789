package rules

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
)

// Fold is the reverse of Expand, for atoms on resources: few rules, in a stable
// order, that allow exactly the same.
func Fold(atoms []Atom) []rbacv1.PolicyRule {
	unnamed := map[Atom]bool{}
	for _, a := range atoms {
		unnamed[a] = !a.Named
	}
	atoms = slices.DeleteFunc(slices.Clone(atoms), func(a Atom) bool {
		return a.Named && unnamed[Atom{Verb: a.Verb, Group: a.Group, Resource: a.Resource}]
	})
	slices.SortFunc(atoms, compare)
	atoms = slices.Compact(atoms)

	var folded []rbacv1.PolicyRule
	var verbs []string
	for i, a := range atoms {
		if verbs = append(verbs, a.Verb); i+1 < len(atoms) && atoms[i+1].sameTarget(a) {
			continue
		}
		at := slices.IndexFunc(folded, func(r rbacv1.PolicyRule) bool {
			return a.Named && len(r.ResourceNames) > 0 && r.APIGroups[0] == a.Group && r.Resources[0] == a.Resource && slices.Equal(r.Verbs, verbs)
		})
		if at < 0 {
			at = len(folded)
			folded = append(folded, rbacv1.PolicyRule{APIGroups: []string{a.Group}, Resources: []string{a.Resource}, Verbs: verbs})
		}
		if a.Named {
			folded[at].ResourceNames = append(folded[at].ResourceNames, a.Name)
		}
		verbs = nil
	}
	return folded
}
