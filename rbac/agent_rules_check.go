package rbac

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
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
	if found := among([]rbacv1.PolicyRule{rule("", "secrets", "get", "list", "watch", "patch", "update")}, rules.Expand(r.SecretRole)); len(found) > 0 {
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
	// Kubernetes 1.36 adds impersonate:MODE and impersonate-on:MODE:VERB, and more modes may follow.
	if i := slices.IndexFunc(r.Verbs, func(verb string) bool { return strings.HasPrefix(verb, "impersonate") }); i >= 0 {
		return fmt.Errorf("it allows %.60q, with which any agent could become an admin or another member", r.Verbs[i])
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
	on := func(apiGroup, resources, verbs string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{apiGroup}, Resources: strings.Fields(resources), Verbs: strings.Fields(verbs)}
	}
	const write = "create update patch"
	return []rbacv1.PolicyRule{
		on("", "secrets", "get list watch "+write),
		on("", "serviceaccounts/token", "create"),
		// These two catch the verb "*".
		on("", "users groups serviceaccounts", "impersonate"),
		on(authenticationv1.GroupName, "users groups serviceaccounts", "impersonate:user-info"),
		on(rbacv1.GroupName, "clusterroles roles", "bind escalate"),
		// Any of these yields a certificate for another name.
		on(certificatesv1.GroupName, "signers", "approve sign"),
		on(certificatesv1.GroupName, "certificatesigningrequests/"+karmada.ApprovalSubresource, "create"),
		// These can set the generator free, or see and change an admin's requests.
		on(admissionv1.GroupName, "validatingadmissionpolicies validatingadmissionpolicybindings", "update patch delete deletecollection"),
		on(admissionv1.GroupName, "mutatingwebhookconfigurations validatingwebhookconfigurations mutatingadmissionpolicies", write),
		on("apiregistration.k8s.io", "apiservices", write),
		// Every agent applies its Works as its cluster's admin.
		on(karmada.WorkGroup, "works", "get list watch "+write),
	}
}
