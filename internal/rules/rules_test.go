package rules_test

import (
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/component-helpers/auth/rbac/validation"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

func TestUncoveredKnowsEveryWildcard(t *testing.T) {
	have := rules.Expand([]rbacv1.PolicyRule{
		{APIGroups: []string{"*"}, Resources: []string{"*/status"}, Verbs: []string{"update"}},
		{APIGroups: []string{""}, Resources: []string{"secrets"}, ResourceNames: []string{"a"}, Verbs: []string{"*"}},
		{NonResourceURLs: []string{"/healthz/*"}, Verbs: []string{"get"}},
	})
	want := rules.Expand([]rbacv1.PolicyRule{
		{APIGroups: []string{"work.karmada.io"}, Resources: []string{"works", "works/status"}, Verbs: []string{"update"}},
		{APIGroups: []string{""}, Resources: []string{"secrets"}, ResourceNames: []string{"a", "b"}, Verbs: []string{"get"}},
		{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"list"}},
		{NonResourceURLs: []string{"/healthz/etcd", "/metrics"}, Verbs: []string{"get"}},
	})
	tu.Equal(t, rules.Describe(rules.Uncovered(want, have)), []string{"list on secrets", "get on secrets named b", "update on works.work.karmada.io", "get on /metrics"})
}

func TestUncoveredAgreesWithKubernetes(t *testing.T) {
	verbs := []string{"*", "get"}
	resources := rbacv1.PolicyRule{Verbs: verbs, APIGroups: []string{"*", "", "apps"}, Resources: []string{"*", "pods", "pods/status", "*/status", "*/scale"}}
	named := resources
	named.ResourceNames = []string{"a", "b"}
	atoms := rules.Expand([]rbacv1.PolicyRule{resources, named, {Verbs: verbs, NonResourceURLs: []string{"*", "/healthz", "/healthz/*", "/healthz/etcd"}}})
	asRule := func(a rules.Atom) []rbacv1.PolicyRule {
		if a.URL != "" {
			return []rbacv1.PolicyRule{{Verbs: []string{a.Verb}, NonResourceURLs: []string{a.URL}}}
		}
		return rules.Fold([]rules.Atom{a})
	}
	for _, have := range atoms {
		for _, want := range atoms {
			if covered, _ := validation.Covers(asRule(have), asRule(want)); covered != (len(rules.Uncovered([]rules.Atom{want}, []rules.Atom{have})) == 0) {
				t.Errorf("Kubernetes says that %+v covers %+v: %t", have, want, covered)
			}
		}
	}
}

func TestFoldKeepsApartTargetsThatPrintAlike(t *testing.T) {
	given := []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"deployments.apps"}, Verbs: []string{"delete"}},
		{APIGroups: []string{"apps"}, Resources: []string{"deployments"}, Verbs: []string{"get"}},
	}
	tu.Equal(t, rules.Fold(rules.Expand(given)), given)
}
