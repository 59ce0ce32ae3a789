package rbac

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	eventsv1 "k8s.io/api/events/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/textfile"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// OwnCluster stands for the name of the agent's cluster in the resourceNames of [AgentRules].
const OwnCluster = "$(CLUSTER)"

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
	text, _ := json.Marshal(r.folded())
	return string(text)
}

// folded returns a copy of valid rules in the one form that is recorded and granted.
func (r *AgentRules) folded() *AgentRules {
	if r == nil {
		return nil
	}
	fold := func(row []rbacv1.PolicyRule) []rbacv1.PolicyRule { return rules.Fold(rules.Expand(row)) }
	return &AgentRules{fold(r.ClusterRole), fold(r.SecretRole), fold(r.WorkRole)}
}

func recordedRules(values choices.Values) (*AgentRules, error) {
	added, err := ParseAgentRules([]byte(values[choices.AgentRules]))
	if err != nil {
		return nil, choices.DamagedRules(err)
	}
	return added, nil
}

func (r *AgentRules) empty() bool {
	return r == nil || len(r.ClusterRole)+len(r.SecretRole)+len(r.WorkRole) == 0
}

// rows follow those of [AgentOptions.roles].
func (r *AgentRules) rows() (rows [workRole + 1][]rbacv1.PolicyRule) {
	if r != nil {
		rows[clusterWideRole], rows[secretRole], rows[workRole] = r.ClusterRole, r.SecretRole, r.WorkRole
	}
	return rows
}

// of returns the rows for one cluster.
func (r *AgentRules) of(cluster string) [workRole + 1][]rbacv1.PolicyRule {
	rows := r.folded().rows()
	for _, added := range slices.Concat(rows[:]...) {
		for i, name := range added.ResourceNames {
			added.ResourceNames[i] = strings.ReplaceAll(name, OwnCluster, cluster)
		}
	}
	return rows
}

// acceptedRules may be in an agent's ClusterRole or not. Karmada is moving its events to that group.
func acceptedRules() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{rule(eventsv1.GroupName, "events", "patch", "create", "update")}
}

// keepAccepted leaves an agent's ClusterRole whatever it has of [acceptedRules].
func keepAccepted(live, next workflow.Object) {
	had, isRole := live.(*rbacv1.ClusterRole)
	if !isRole {
		return
	}
	role, accepted := next.(*rbacv1.ClusterRole), rules.Expand(acceptedRules())
	kept := rules.Without(accepted, rules.Without(accepted, rules.Expand(had.Rules)))
	if role.Rules = append(role.Rules, rules.Fold(rules.Without(kept, rules.Expand(role.Rules)))...); rules.Equal(had.Rules, role.Rules) {
		role.Rules = had.Rules
	}
}
