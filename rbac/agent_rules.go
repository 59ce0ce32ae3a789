package rbac

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/roles"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/textfile"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// OwnCluster stands for the name of the agent's cluster in the resourceNames of [AgentRules].
const OwnCluster = roles.OwnCluster

// AgentRules are rules beside the standard ones, for each of an agent's three roles,
// as when a newer Karmada needs more. Any plain token can become an agent, so rules
// that lead straight to an admin's rights or to other members' credentials are refused.
// They may name at most 200 combinations of verb, resource and name, and no URL.
type AgentRules struct {
	ClusterRole []rbacv1.PolicyRule `json:"clusterRole,omitempty"`
	// SecretRole is in the cluster namespace.
	SecretRole []rbacv1.PolicyRule `json:"secretRole,omitempty"`
	// WorkRole is in the agent's execution namespace.
	WorkRole []rbacv1.PolicyRule `json:"workRole,omitempty"`
}

const (
	// maxAddedRights keeps the confining policy within the cost that the API server allows.
	maxAddedRights = 200
	// maxRulesKiB bounds the text that is parsed, and keeps the policy within the length that CEL allows.
	maxRulesKiB = 32
)

var errRulesTooLarge = fmt.Errorf("agent rules: larger than the limit of %d KiB", maxRulesKiB)

// ParseAgentRules reads and checks at most 32 KiB of YAML or JSON. It returns nil if there is no rule.
func ParseAgentRules(data []byte) (*AgentRules, error) {
	if len(data) > maxRulesKiB<<10 {
		return nil, errRulesTooLarge
	}
	var r AgentRules
	if len(data) > 0 {
		if err := textfile.Decode(data, &r); err != nil {
			return nil, fmt.Errorf("agent rules: %w; want lists of RBAC rules under clusterRole, secretRole and workRole", err)
		}
	}
	if err := r.check(); err != nil || r.empty() {
		return nil, err
	}
	return &r, nil
}

// String returns JSON that is the same for all rules that allow the same, and is
// empty if there are none. r may be nil.
func (r *AgentRules) String() string {
	if r.empty() || r.check() != nil {
		return ""
	}
	return r.encode()
}

func (r *AgentRules) encode() string {
	// Marshal cannot fail on an API type.
	text, _ := json.Marshal(r.merged())
	return string(text)
}

// merged returns a copy of valid rules in the one form that is recorded and granted.
func (r *AgentRules) merged() *AgentRules {
	if r == nil {
		return nil
	}
	return &AgentRules{rules.Merge(r.ClusterRole), rules.Merge(r.SecretRole), rules.Merge(r.WorkRole)}
}

func recordedRules(recorded choices.Settings) (*AgentRules, error) {
	added, err := ParseAgentRules([]byte(recorded.AgentRules))
	if err != nil {
		return nil, choices.DamagedRules(err)
	}
	return added, nil
}

func (r *AgentRules) empty() bool {
	return r == nil || len(r.ClusterRole)+len(r.SecretRole)+len(r.WorkRole) == 0
}

func (r *AgentRules) check() error {
	rights := 0
	for i, row := range (*roles.Added)(r).Rows() {
		for j, added := range row {
			if err := checkAddedRule(added); err != nil {
				return fmt.Errorf("agent rules: rule %d of %s: %w", j+1, []string{"clusterRole", "secretRole", "workRole"}[i], err)
			}
			size := 1
			for _, n := range []int{len(added.APIGroups), len(added.Resources), len(added.Verbs), max(1, len(added.ResourceNames))} {
				size *= min(n, maxAddedRights+1)
			}
			rights += size
			if rights > maxAddedRights {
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
	among := func(dangerous, granted []rbacv1.PolicyRule) []string {
		return rules.Lines(rules.Missing(rules.Missing(granted, dangerous), dangerous))
	}
	// One name is enough, if it is system:masters or cluster-admin.
	clusterWide := slices.Clone(r.ClusterRole)
	for i := range clusterWide {
		clusterWide[i].ResourceNames = nil
	}
	if found := among(waysToAdmin(), clusterWide); len(found) > 0 {
		return fmt.Errorf("agent rules: clusterRole allows %s, with which any agent could become an admin", found[0])
	}
	if found := among([]rbacv1.PolicyRule{roles.Rule("", "secrets", "get", "list", "watch", "patch", "update")}, r.SecretRole); len(found) > 0 {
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

// keepAccepted leaves an agent's ClusterRole whatever it lists of [roles.Accepted].
func keepAccepted(live, next workflow.Object) {
	had, isRole := live.(*rbacv1.ClusterRole)
	if !isRole {
		return
	}
	role := next.(*rbacv1.ClusterRole)
	kept := slices.DeleteFunc(rules.Missing(role.Rules, roles.Accepted()), func(one rbacv1.PolicyRule) bool { return !rules.Lists(had.Rules, one) })
	role.Rules = append(role.Rules, rules.Merge(kept)...)
	if rules.Equal(had.Rules, role.Rules) {
		role.Rules = had.Rules
	}
}
