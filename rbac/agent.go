package rbac

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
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

	// Restore undoes a removal: the user who was removed last gets the rights back.
	// A user who is named gets them even if it was replaced, or another has them.
	Restore bool
	// SkipRemoved makes [ErrRemoved] a warning, as a loop that reconciles a list needs.
	SkipRemoved bool
	// Unbound binds the roles to nobody, unless a user has them already. The approver
	// of an invitation then binds them to the user that it admits.
	Unbound bool
}

// Agents returns a task that, once run, gives each cluster's agent its namespaces,
// roles and bindings, and brings stale ones up to date. Pass a fleet in one call:
// it is then read with a few lists. It uses the cluster namespace and the rules of
// opts, and bootstrap.Agents the recorded ones.
//
// The rights stay with the user who has them, and otherwise go to [AgentUser]. In place
// of a cluster's name, the user name in an agent's certificate names that user. An
// agent that was removed gets nothing, and the task fails once the others are done.
//
// An agent that may write events in events.k8s.io keeps that right. To run as the
// generator, in either mode, add [workflow.Task.CreateOnly]. The task then reads
// nothing, and only the confined generator's policy refuses a removed name.
func Agents(opts AgentOptions, clusters ...string) workflow.Task {
	named, err := opts.check(clusters, ValidateClusterName)
	if err = errors.Join(err, checkSafeNamespace(opts.namespace())); err != nil {
		return workflow.Invalid(AgentsTask, err)
	}
	declared := opts.tasks(opts.standard(named))
	task := workflow.Func(AgentsTask, func(ctx context.Context, step *workflow.Step) error {
		return opts.apply(ctx, step, named, declared)
	}).WithRemoval(func(ctx context.Context, step *workflow.Step) error {
		_, err := step.Remove(ctx, declared)
		return err
	})
	needs := []workflow.Permission{agentuser.ReadPermission}
	if opts.Restore {
		needs = agentuser.WritePermissions()
	}
	return workflow.Computed(AgentsTask, func(context.Context, *workflow.Step) ([]workflow.Task, error) {
		return []workflow.Task{task}, nil
	}, declared...).WithPermissions(needs...)
}

// tasks returns the agents' namespaces, and then their rights. Pruning keeps the rights
// of a name that has its namespace, so the rights are not even read before that exists.
func (o AgentOptions) tasks(agents []agent) []workflow.Task {
	var namespaces, rights []workflow.Object
	if len(agents) > 0 {
		namespaces = o.sharedNamespaces()
	}
	for _, a := range agents {
		namespaces = append(namespaces, systemNamespace(karmada.ExecutionPrefix+a.cluster))
		rights = append(rights, o.rights(a)...)
	}
	return []workflow.Task{workflow.Objects(AgentsTask, namespaces...), workflow.Objects(AgentsTask, rights...)}
}

// AgentObjects returns the three roles of a cluster's agent, each followed by its
// binding, with their apiVersion and kind. They are what [RemoveAgents] deletes.
func AgentObjects(opts AgentOptions, cluster string) ([]workflow.Object, error) {
	named, err := opts.check([]string{cluster}, checkClusterSyntax)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", workflow.ErrInvalid, err)
	}
	return workflow.Objects(AgentsTask, opts.rights(opts.standard(named)[0])...).CreateOnly().Objects()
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
	name := karmada.AgentRole(cluster)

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
		{o.namespace(), name + karmada.SecretRoleSuffix, []rbacv1.PolicyRule{
			only(rule("", "secrets", "get", "patch"), cluster, cluster+karmada.ImpersonatorSuffix),
			rule("", "secrets", "create"),
		}},
		{karmada.ExecutionPrefix + cluster, name + karmada.WorkRoleSuffix, []rbacv1.PolicyRule{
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

// splitRoleName returns the cluster whose agent has a role of this name, and its row. For any other name the row is -1.
func splitRoleName(name string) (cluster string, row int) {
	cluster, _, _ = strings.Cut(strings.TrimPrefix(name, prefix), ":")
	switch role := karmada.AgentRole(cluster); name {
	case role:
		return cluster, clusterWideRole
	case role + karmada.SecretRoleSuffix:
		return cluster, secretRole
	case role + karmada.WorkRoleSuffix:
		return cluster, workRole
	}
	return "", -1
}

// rights returns the six RBAC objects of one agent.
func (o AgentOptions) rights(a agent) []workflow.Object {
	var objs []workflow.Object
	for _, role := range o.roles(a.cluster) {
		pair := grant(role.namespace, role.name, rbacv1.Subject{}, role.rules...)
		*agentuser.SubjectsOf(pair[1]) = agentuser.Subjects(a.user)
		objs = append(objs, pair...)
	}
	return objs
}

func (o AgentOptions) namespace() string { return cmp.Or(o.ClusterNamespace, DefaultClusterNamespace) }

// check returns the agents without repeats, or every problem. One that is named by its cluster has no user.
func (o AgentOptions) check(names []string, checkName func(string) error) ([]agent, error) {
	problems := []error{checkNamespace(o.namespace()), o.Rules.check()}
	var agents []agent
	users := make(map[string]string, len(names))
	for _, name := range names {
		cluster, user := agentuser.Split(name)
		if first, repeat := users[cluster]; !repeat {
			users[cluster] = user
			agents = append(agents, agent{cluster, user})
			problems = append(problems, checkName(cluster))
		} else if first != user {
			problems = append(problems, fmt.Errorf("cluster %.60q is named twice, in different ways", cluster))
		}
	}
	return agents, errors.Join(problems...)
}
