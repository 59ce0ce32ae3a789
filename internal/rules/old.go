package rules

import (
	"cmp"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
)

// OLD

// Atom is one verb on one resource, or on one URL.
type Atom struct {
	Verb, Group, Resource string
	// Named tells a rule for the empty name, which allows little, from a rule for every name.
	Named bool
	Name  string
	URL   string
}

// Expand returns what the rules allow, sorted and without repeats.
func Expand(rules []rbacv1.PolicyRule) []Atom {
	var atoms []Atom
	for _, r := range rules {
		names := r.ResourceNames
		if len(names) == 0 {
			names = []string{""}
		}
		for _, verb := range r.Verbs {
			for _, url := range r.NonResourceURLs {
				atoms = append(atoms, Atom{Verb: verb, URL: url})
			}
			for _, group := range r.APIGroups {
				for _, resource := range r.Resources {
					for _, name := range names {
						atoms = append(atoms, Atom{Verb: verb, Group: group, Resource: resource, Named: len(r.ResourceNames) > 0, Name: name})
					}
				}
			}
		}
	}
	slices.SortFunc(atoms, compare)
	return slices.Compact(atoms)
}

func compare(a, b Atom) int {
	named := func(a Atom) int {
		if a.Named {
			return 1
		}
		return 0
	}
	return cmp.Or(cmp.Compare(a.URL, b.URL), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Resource, b.Resource),
		named(a)-named(b), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Verb, b.Verb))
}

// Without returns the atoms of a that are not in b. Both come from Expand.
func Without(a, b []Atom) []Atom {
	return slices.DeleteFunc(slices.Clone(a), func(atom Atom) bool {
		_, found := slices.BinarySearchFunc(b, atom, compare)
		return found
	})
}

// Describe returns a line for each target of the sorted atoms, such as
// "get, list on leases.coordination.k8s.io".
func Describe(atoms []Atom) []string {
	var lines, verbs []string
	for i, a := range atoms {
		verbs = append(verbs, a.Verb)
		if i+1 == len(atoms) || !atoms[i+1].sameTarget(a) {
			lines = append(lines, strings.Join(verbs, ", ")+" on "+a.target())
			verbs = nil
		}
	}
	return lines
}

func (a Atom) sameTarget(b Atom) bool {
	a.Verb = b.Verb
	return a == b
}

func (a Atom) target() string {
	target := a.URL + a.Resource
	if a.Group != "" {
		target += "." + a.Group
	}
	if a.Named {
		target += " named " + a.Name
	}
	return target
}

// Uncovered returns the atoms of a that nothing in b allows, wildcards counted.
// component-helpers' Covers would be one module more than the core may link, so a
// test holds this to it instead.
func Uncovered(a, b []Atom) []Atom {
	return slices.DeleteFunc(slices.Clone(a), func(atom Atom) bool { return slices.ContainsFunc(b, atom.allowedBy) })
}

func (a Atom) allowedBy(b Atom) bool {
	matches := func(have, want string) bool { return have == rbacv1.VerbAll || have == want }
	if !matches(b.Verb, a.Verb) {
		return false
	}
	if a.URL != "" || b.URL != "" {
		return a.URL != "" && (a.URL == b.URL || strings.HasSuffix(b.URL, "*") && strings.HasPrefix(a.URL, strings.TrimRight(b.URL, "*")))
	}
	_, subresource, isSub := strings.Cut(a.Resource, "/")
	return matches(b.Group, a.Group) && (matches(b.Resource, a.Resource) || isSub && b.Resource == "*/"+subresource) &&
		(!b.Named || a.Named && a.Name == b.Name)
}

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
