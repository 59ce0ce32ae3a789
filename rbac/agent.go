package rbac

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// DefaultClusterNamespace is where Karmada keeps its members' credentials.
const DefaultClusterNamespace = karmada.ClusterNamespace

// AgentOptions are the choices in an agent's rights. The zero value gives the
// rights that `karmadactl register` does.
type AgentOptions struct {
	// ClusterNamespace defaults to DefaultClusterNamespace.
	ClusterNamespace string
	// UpdateCluster lets each agent update its own Cluster, which it must when it
	// restarts with another region, zone or provider.
	UpdateCluster bool
	// Rules, if set, are given beside the standard ones.
	Rules *AgentRules
}

// Agents returns a task that, once run, gives each cluster's agent its namespaces,
// roles and bindings, and brings stale ones up to date. Pass a fleet in one call:
// it is then read with a few lists. It uses the cluster namespace and the rules of
// opts, and bootstrap.Agents the recorded ones.
//
// An agent that may write events in events.k8s.io keeps that right. To run as the
// generator, in either mode, add [workflow.Task.CreateOnly].
func Agents(opts AgentOptions, clusters ...string) workflow.Task {
	clusters, err := opts.check(clusters, ValidateClusterName)
	if err = errors.Join(err, checkSafeNamespace(opts.namespace())); err != nil {
		return workflow.Invalid(AgentsTask, err)
	}
	var objs []workflow.Object
	if len(clusters) > 0 {
		objs = opts.sharedNamespaces()
	}
	for _, cluster := range clusters {
		objs = append(objs, systemNamespace(karmada.ExecutionPrefix+cluster))
		objs = append(objs, opts.rights(cluster)...)
	}
	return workflow.Objects(AgentsTask, objs...).BeforeUpdate(keepAccepted)
}

// AgentObjects returns the three roles of a cluster's agent, each followed by its
// binding, with their apiVersion and kind. They are what [RemoveAgents] deletes.
func AgentObjects(opts AgentOptions, cluster string) ([]workflow.Object, error) {
	if _, err := opts.check([]string{cluster}, checkClusterSyntax); err != nil {
		return nil, fmt.Errorf("%w: %w", workflow.ErrInvalid, err)
	}
	return workflow.Objects(AgentsTask, opts.rights(cluster)...).CreateOnly().Objects()
}

// agentRole is one row of the table from which both an agent's roles and the
// confined generator's policy are made.
type agentRole struct {
	// namespace is empty for a ClusterRole.
	namespace, name string
	rules           []rbacv1.PolicyRule
}

func (o AgentOptions) roles(cluster string) []agentRole {
	only := func(r rbacv1.PolicyRule, names ...string) rbacv1.PolicyRule {
		r.ResourceNames = names
		return r
	}
	ownCluster := []string{"get", "delete"}
	if o.UpdateCluster {
		ownCluster = append(ownCluster, "update")
	}
	interpreters := rule(karmada.ConfigGroup, "resourceinterpreterwebhookconfigurations", "get", "list", "watch")
	interpreters.Resources = append(interpreters.Resources, "resourceinterpretercustomizations")
	name := prefix + cluster + ":agent"

	roles := []agentRole{
		{"", name, []rbacv1.PolicyRule{
			only(rule(karmada.ClusterGroup, "clusters", ownCluster...), cluster),
			rule(karmada.ClusterGroup, "clusters", "create", "list", "watch"),
			only(rule(karmada.ClusterGroup, "clusters/status", "update"), cluster),
			interpreters,
			rule("", "namespaces", "get"),
			rule("coordination.k8s.io", "leases", "get", "create", "update"),
			rule(certificatesv1.GroupName, "certificatesigningrequests", "get", "create"),
			rule("", "services", "list", "watch"),
			rule("", "events", "patch", "create", "update"),
		}},
		{o.namespace(), name + "-secret", []rbacv1.PolicyRule{
			only(rule("", "secrets", "get", "patch"), cluster, cluster+karmada.ImpersonatorSuffix),
			rule("", "secrets", "create"),
		}},
		{karmada.ExecutionPrefix + cluster, name + "-work", []rbacv1.PolicyRule{
			rule(karmada.WorkGroup, "works", "get", "create", "list", "watch", "update", "delete"),
			rule(karmada.WorkGroup, "works/status", "patch", "update"),
		}},
	}
	for i, added := range o.Rules.of(cluster) {
		roles[i].rules = append(roles[i].rules, added...)
	}
	return roles
}

// The rows of roles.
const (
	clusterWideRole = iota
	secretRole
	workRole
)

// rights returns the six RBAC objects of one agent.
func (o AgentOptions) rights(cluster string) []workflow.Object {
	var objs []workflow.Object
	for _, role := range o.roles(cluster) {
		objs = append(objs, grant(role.namespace, role.name, user(AgentUser(cluster)), role.rules...)...)
	}
	return objs
}

func (o AgentOptions) namespace() string { return cmp.Or(o.ClusterNamespace, DefaultClusterNamespace) }

// check returns the names without repeats, or every problem.
func (o AgentOptions) check(clusters []string, checkName func(string) error) ([]string, error) {
	problems := []error{checkNamespace(o.namespace()), o.Rules.check()}
	seen := make(map[string]bool, len(clusters))
	clusters = slices.DeleteFunc(slices.Clone(clusters), func(cluster string) bool {
		repeat := seen[cluster]
		if seen[cluster] = true; !repeat {
			problems = append(problems, checkName(cluster))
		}
		return repeat
	})
	return clusters, errors.Join(problems...)
}
