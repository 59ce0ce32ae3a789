package rules_test

import (
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

func TestMissingKnowsEveryWildcard(t *testing.T) {
	have := []rbacv1.PolicyRule{
		{APIGroups: []string{"*"}, Resources: []string{"*/status"}, Verbs: []string{"update"}},
		{APIGroups: []string{""}, Resources: []string{"secrets"}, ResourceNames: []string{"a"}, Verbs: []string{"*"}},
		{NonResourceURLs: []string{"/healthz/*"}, Verbs: []string{"get"}},
	}
	want := []rbacv1.PolicyRule{
		{APIGroups: []string{"work.karmada.io"}, Resources: []string{"works", "works/status"}, Verbs: []string{"update"}},
		{APIGroups: []string{""}, Resources: []string{"secrets"}, ResourceNames: []string{"a", "b"}, Verbs: []string{"get"}},
		{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"list"}},
		{NonResourceURLs: []string{"/healthz/etcd", "/metrics"}, Verbs: []string{"get"}},
	}
	tu.Equal(t, rules.Lines(rules.Missing(have, want)), []string{"list on secrets", "get on secrets named b", "update on works.work.karmada.io", "get on /metrics"})
}

func TestMergeKeepsApartTargetsThatPrintAlike(t *testing.T) {
	given := []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"deployments.apps"}, Verbs: []string{"delete"}},
		{APIGroups: []string{"apps"}, Resources: []string{"deployments"}, Verbs: []string{"get"}},
	}
	tu.Equal(t, rules.Merge(given), given)
}

func on(resource, verbs string, names ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{resource}, Verbs: strings.Fields(verbs), ResourceNames: names}
}

func TestMergeGivesOneFormToRulesThatAllowTheSame(t *testing.T) {
	given := []rbacv1.PolicyRule{on("secrets", "patch get", "b"), on("pods", "get list", "a"), on("secrets", "get patch get", "a"), on("pods", "get")}
	want := []rbacv1.PolicyRule{on("pods", "get"), on("pods", "list", "a"), on("secrets", "get patch", "a", "b")}
	tu.Equal(t, rules.Merge(given), want)
	tu.Equal(t, rules.Merge(want), want)
}

func TestEqualAndLists(t *testing.T) {
	for name, c := range map[string]struct {
		rules        []rbacv1.PolicyRule
		equal, lists bool
	}{
		"identical":  {[]rbacv1.PolicyRule{on("pods", "get", "a")}, true, true},
		"repeated":   {[]rbacv1.PolicyRule{on("pods", "get get", "a"), on("pods", "get", "a")}, true, true},
		"more names": {[]rbacv1.PolicyRule{on("pods", "get", "a", "b")}, false, true},
		"every name": {[]rbacv1.PolicyRule{on("pods", "get")}, false, false},
		"empty name": {[]rbacv1.PolicyRule{on("pods", "get", "")}, false, false},
		"wildcard":   {[]rbacv1.PolicyRule{on("pods", "*", "a")}, false, false},
		"nothing":    {nil, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			one := rules.One("get", "", "pods", "a")
			tu.Equal(t, rules.Equal(c.rules, []rbacv1.PolicyRule{one}), c.equal)
			tu.Equal(t, rules.Lists(c.rules, one), c.lists)
		})
	}
}
