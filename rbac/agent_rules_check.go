package rbac

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
)

const (
	// maxAddedRights keeps the confining policy within the cost that the API server allows.
	maxAddedRights = 200
	// maxRulesKiB bounds the text that is parsed, and keeps the policy within the length that CEL allows.
	maxRulesKiB = 32
)

var errRulesTooLarge = fmt.Errorf("agent rules: larger than the limit of %d KiB", maxRulesKiB)

func (r *AgentRules) check() error {
	rights := 0
	for i, row := range r.rows() {
		for j, added := range row {
			if err := checkAddedRule(added); err != nil {
				return fmt.Errorf("agent rules: rule %d of %s: %w", j+1, []string{"clusterRole", "secretRole", "workRole"}[i], err)
			}
			size := 1
			for _, n := range []int{len(added.APIGroups), len(added.Resources), len(added.Verbs), max(1, len(added.ResourceNames))} {
				size *= min(n, maxAddedRights+1)
			}
			if rights += size; rights > maxAddedRights {
				return fmt.Errorf("agent rules: more than the limit of %d combinations of verb, resource and name", maxAddedRights)
			}
		}
	}
	if r == nil {
		return nil
	}
	if len(r.encode()) > maxRulesKiB<<10 {
		return errRulesTooLarge
	}
	return r.checkReach()
}

// checkReach refuses the well-known ways beyond an agent's place.
func (r *AgentRules) checkReach() error {
	among := func(dangerous []rbacv1.PolicyRule, granted []rules.Atom) []string {
		all := rules.Expand(dangerous)
		return rules.Describe(rules.Without(all, rules.Uncovered(all, granted)))
	}
	// One name is enough, if it is system:masters or cluster-admin.
	clusterWide := rules.Expand(r.ClusterRole)
	for i := range clusterWide {
		clusterWide[i].Named = false
	}
	if found := among(waysToAdmin(), clusterWide); len(found) > 0 {
		return fmt.Errorf("agent rules: clusterRole allows %s, with which any agent could become an admin", found[0])
	}
	if found := among([]rbacv1.PolicyRule{rule("", "secrets", "get", "list", "watch")}, rules.Expand(r.SecretRole)); len(found) > 0 {
		return fmt.Errorf("agent rules: secretRole allows %s, and so every member's credentials; add resourceNames", found[0])
	}
	return nil
}

func checkAddedRule(r rbacv1.PolicyRule) error {
	if len(r.NonResourceURLs) > 0 {
		return errors.New("nonResourceURLs are not supported")
	}
	if len(r.APIGroups) == 0 || len(r.Resources) == 0 || len(r.Verbs) == 0 {
		return errors.New(`it needs apiGroups, resources and verbs; the core group is ""`)
	}
	for i, word := range slices.Concat(r.APIGroups, r.Resources, r.Verbs, r.ResourceNames) {
		odd := strings.ContainsFunc(word, func(c rune) bool { return c <= ' ' || c >= unicode.MaxASCII })
		if odd || word == "" && i >= len(r.APIGroups) {
			return fmt.Errorf("%.60q is not a word of ASCII characters without a space", word)
		}
	}
	return nil
}

// waysToAdmin are cluster-wide, where Secrets include bootstrap and service account tokens.
func waysToAdmin() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		rule("", "secrets", "get", "list", "watch", "create"),
		rule("", "serviceaccounts/token", "create"),
		{APIGroups: []string{""}, Resources: []string{"users", "groups", "serviceaccounts"}, Verbs: []string{"impersonate"}},
		rule(rbacv1.GroupName, "clusterroles", "bind", "escalate"),
	}
}
