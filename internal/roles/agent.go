package roles

import (
	"context"
	"maps"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	eventsv1 "k8s.io/api/events/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Agent is what shapes an agent's rights.
type Agent struct {
	// Namespace is the cluster namespace. It must be set.
	Namespace     string
	UpdateCluster bool
	Added         *Added
}

// Role is one row of the table from which both an agent's roles and the
// confined generator's policy are made.
type Role struct {
	// Namespace is empty for a ClusterRole.
	Namespace, Name string
	Rules           []rbacv1.PolicyRule
}

// The rows of the table.
const (
	ClusterWideRole = iota
	SecretRole
	WorkRole
)

// Roles returns the table of a cluster's agent.
func (a Agent) Roles(cluster string) []Role {
	only := func(r rbacv1.PolicyRule, names ...string) rbacv1.PolicyRule {
		r.ResourceNames = names
		return r
	}
	ownCluster := []string{"get", "delete"}
	if a.UpdateCluster {
		ownCluster = append(ownCluster, "update")
	}
	interpreters := Rule(karmada.ConfigGroup, "resourceinterpreterwebhookconfigurations", "get", "list", "watch")
	interpreters.Resources = append(interpreters.Resources, "resourceinterpretercustomizations")
	name := karmada.AgentRole(cluster)

	roles := []Role{
		{"", name, []rbacv1.PolicyRule{
			only(Rule(karmada.ClusterGroup, "clusters", ownCluster...), cluster),
			Rule(karmada.ClusterGroup, "clusters", "create", "list", "watch"),
			only(Rule(karmada.ClusterGroup, "clusters/status", "update"), cluster),
			interpreters,
			Rule("", "namespaces", "get"),
			Rule("coordination.k8s.io", "leases", "get", "create", "update"),
			Rule(certificatesv1.GroupName, "certificatesigningrequests", "get", "create"),
			Rule("", "services", "list", "watch"),
			Rule("", "events", "patch", "create", "update"),
		}},
		{a.Namespace, name + karmada.SecretRoleSuffix, []rbacv1.PolicyRule{
			only(Rule("", "secrets", "get", "patch"), cluster, cluster+karmada.ImpersonatorSuffix),
			Rule("", "secrets", "create"),
		}},
		{karmada.ExecutionPrefix + cluster, name + karmada.WorkRoleSuffix, []rbacv1.PolicyRule{
			Rule(karmada.WorkGroup, "works", "get", "create", "list", "watch", "update", "delete"),
			Rule(karmada.WorkGroup, "works/status", "patch", "update"),
		}},
	}
	for i, added := range a.Added.of(cluster) {
		roles[i].Rules = append(roles[i].Rules, added...)
	}
	return roles
}

// SplitName returns the cluster whose agent has a role of this name, and its row. For any other name the row is -1.
func SplitName(name string) (cluster string, row int) {
	cluster, _, _ = strings.Cut(strings.TrimPrefix(name, karmada.RBACPrefix), ":")
	switch role := karmada.AgentRole(cluster); name {
	case role:
		return cluster, ClusterWideRole
	case role + karmada.SecretRoleSuffix:
		return cluster, SecretRole
	case role + karmada.WorkRoleSuffix:
		return cluster, WorkRole
	}
	return "", -1
}

// Objects returns the six RBAC objects of an agent, each role before its binding. With no user, nobody is bound.
func (a Agent) Objects(cluster, user string) []workflow.Object {
	var objs []workflow.Object
	for _, role := range a.Roles(cluster) {
		pair := Grant(role.Namespace, role.Name, rbacv1.Subject{}, role.Rules...)
		*agentuser.SubjectsOf(pair[1]) = agentuser.Subjects(user)
		objs = append(objs, pair...)
	}
	return objs
}

// OwnCluster stands for the name of the agent's cluster in the resourceNames of [Added].
const OwnCluster = "$(CLUSTER)"

// Added has the fields of rbac.AgentRules, so that a pointer to that converts.
type Added struct{ ClusterRole, SecretRole, WorkRole []rbacv1.PolicyRule }

// Rows follow those of the table. a may be nil.
func (a *Added) Rows() [3][]rbacv1.PolicyRule {
	if a == nil {
		a = &Added{}
	}
	return [3][]rbacv1.PolicyRule{a.ClusterRole, a.SecretRole, a.WorkRole}
}

// of returns the rows for one cluster, in the one form that is granted.
func (a *Added) of(cluster string) [3][]rbacv1.PolicyRule {
	rows := a.Rows()
	for i := range rows {
		rows[i] = rules.Merge(rows[i])
		for _, rule := range rows[i] {
			for j, name := range rule.ResourceNames {
				rule.ResourceNames[j] = strings.ReplaceAll(name, OwnCluster, cluster)
			}
		}
	}
	return rows
}

// Accepted returns the rules that may be in an agent's ClusterRole or not. Karmada is moving its events to that group.
func Accepted() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{Rule(eventsv1.GroupName, "events", "patch", "create", "update")}
}

// SecretBindings returns, by cluster and then by namespace, the subjects of the bindings of these agents'
// Secret roles. The member chose that namespace when it registered, and the admin may not know it.
func SecretBindings(ctx context.Context, client kubernetes.Interface, clusters ...string) (map[string]map[string][]rbacv1.Subject, error) {
	found, opts := map[string]map[string][]rbacv1.Subject{}, metav1.ListOptions{Limit: agentuser.LargePage}
	for _, cluster := range clusters {
		found[cluster] = map[string][]rbacv1.Subject{}
	}
	if len(clusters) == 1 {
		opts.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, karmada.AgentRole(clusters[0])+karmada.SecretRoleSuffix).String()
	}
	return found, api.List(ctx, client, "", opts, func(binding *rbacv1.RoleBinding) {
		if cluster, row := SplitName(binding.Name); row == SecretRole && found[cluster] != nil {
			found[cluster][binding.Namespace] = binding.Subjects
		}
	})
}

// Everywhere returns what to delete to take an agent's rights away: its six objects,
// and its Secret role in each other namespace that [SecretBindings] has found.
func (a Agent) Everywhere(cluster string, secretBindings map[string][]rbacv1.Subject) []workflow.Object {
	objs := a.Objects(cluster, "")
	for _, namespace := range slices.Sorted(maps.Keys(secretBindings)) {
		if namespace != a.Namespace {
			objs = append(objs, Grant(namespace, karmada.AgentRole(cluster)+karmada.SecretRoleSuffix, User(agentuser.Standard(cluster)))...)
		}
	}
	return objs
}
