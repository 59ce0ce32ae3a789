package rbac

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// DefaultClusterNamespace is where Karmada keeps its members' credentials.
const DefaultClusterNamespace = "karmada-cluster"

const (
	executionPrefix    = "karmada-es-"
	impersonatorSuffix = "-impersonator"
	systemLabel        = "karmada.io/system"
)

// AgentOptions are the choices in an agent's rights. The zero value gives the
// rights that `karmadactl register` does.
type AgentOptions struct {
	// ClusterNamespace defaults to DefaultClusterNamespace.
	ClusterNamespace string
	// UpdateCluster lets each agent update its own Cluster, which it must when it
	// restarts with another region, zone or provider.
	UpdateCluster bool
}

// Agents returns the task "agents", which gives each cluster's agent its
// namespaces, roles and bindings, and brings stale ones up to date. Pass a fleet
// in one call: it is then read with a few lists.
func Agents(opts AgentOptions, clusters ...string) workflow.Task {
	const name = "agents"
	clusters, err := opts.check(clusters, ValidateClusterName)
	if err != nil {
		return workflow.Invalid(name, err)
	}
	var objs []workflow.Object
	if len(clusters) > 0 {
		objs = append(objs, systemNamespace(opts.namespace()))
	}
	for _, cluster := range clusters {
		objs = append(objs, systemNamespace(executionPrefix+cluster))
		objs = append(objs, opts.rights(cluster)...)
	}
	return workflow.Objects(name, objs...)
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
	interpreters := rule("config.karmada.io", "resourceinterpreterwebhookconfigurations", "get", "list", "watch")
	interpreters.Resources = append(interpreters.Resources, "resourceinterpretercustomizations")
	name := prefix + cluster + ":agent"

	return []agentRole{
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
			only(rule("", "secrets", "get", "patch"), cluster, cluster+impersonatorSuffix),
			rule("", "secrets", "create"),
		}},
		{executionPrefix + cluster, name + "-work", []rbacv1.PolicyRule{
			rule("work.karmada.io", "works", "get", "create", "list", "watch", "update", "delete"),
			rule("work.karmada.io", "works/status", "patch", "update"),
		}},
	}
}

// secretRole is the row of roles that lives in the cluster namespace.
const secretRole = 1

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
	problems := []error{checkNamespace(o.namespace())}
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

func checkNamespace(namespace string) error {
	if problems := validation.IsDNS1123Label(namespace); len(problems) > 0 {
		return fmt.Errorf("cluster namespace %q: %s", namespace, strings.Join(problems, "; "))
	}
	return nil
}

// The label stops Karmada from copying the namespace to every member.
func systemNamespace(name string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{systemLabel: "true"}}}
}
