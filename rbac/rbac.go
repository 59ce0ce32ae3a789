// Package rbac declares the rights that registration needs: those of anonymous
// members, of tokens, of the generator and of each agent.
//
// Each function that returns a task can be used alone, and does nothing until the
// task is run. The bootstrap package puts them in order.
package rbac

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	prefix = karmada.RBACPrefix

	// AgentGroup is the organisation in the certificate of every agent, and of the generator.
	AgentGroup = karmada.AgentGroup
	// GeneratorUser is the identity under which `karmadactl register` makes an agent's rights.
	GeneratorUser = karmada.GeneratorUser

	agentUserPrefix = karmada.AgentUserPrefix

	// csrPosterRole is built into Kubernetes. It is bound, and never written.
	csrPosterRole = "system:node-bootstrapper"
)

// The names of this package's tasks.
const (
	GeneratorTask           = "generator"
	AnonymousReadTask       = "anonymous-read"
	PostCSRsTask            = "post-csrs"
	PostInvitedCSRsTask     = "post-invited-csrs"
	AutoApproveTask         = "auto-approve"
	CertificateRotationTask = "certificate-rotation"
	RestrictAgentsTask      = "restrict-agents"
	AgentsTask              = "agents"
	GrantTask               = "grant"
	WaitInForceTask         = "wait-permissions"
)

// AgentUser returns the user name that Karmada gives a cluster's agent. An agent that joined
// with an invitation has a colon and that token's id after it; see [AgentStatus.User].
func AgentUser(cluster string) string { return agentuser.Standard(cluster) }

// PostCSRs returns a task that, once run, lets tokens in [tokens.Group] ask for certificates.
func PostCSRs() workflow.Task {
	return workflow.Objects(PostCSRsTask, clusterBinding(prefix+"agent-bootstrap", csrPosterRole, group(tokens.Group)))
}

// PostInvitedCSRs returns a task that, once run, is [PostCSRs] for [tokens.InvitedGroup].
func PostInvitedCSRs() workflow.Task {
	return workflow.Objects(PostInvitedCSRsTask, clusterBinding(prefix+"agent-bootstrap-invited", csrPosterRole, group(tokens.InvitedGroup)))
}

// grant returns a role and a binding of one name; with no namespace, cluster-wide ones.
func grant(namespace, name string, to rbacv1.Subject, rules ...rbacv1.PolicyRule) []workflow.Object {
	if namespace == "" {
		return []workflow.Object{clusterRole(name, rules...), clusterBinding(name, name, to)}
	}
	meta := metav1.ObjectMeta{Namespace: namespace, Name: name}
	return []workflow.Object{
		&rbacv1.Role{ObjectMeta: meta, Rules: rules},
		&rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: roleRef("Role", name), Subjects: []rbacv1.Subject{to}},
	}
}

func clusterRole(name string, rules ...rbacv1.PolicyRule) *rbacv1.ClusterRole {
	return &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name}, Rules: rules}
}

func clusterBinding(name, role string, to rbacv1.Subject) *rbacv1.ClusterRoleBinding {
	return &rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: name}, RoleRef: roleRef("ClusterRole", role), Subjects: []rbacv1.Subject{to}}
}

func roleRef(kind, name string) rbacv1.RoleRef {
	return rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: name}
}

func rule(apiGroup, resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{apiGroup}, Resources: []string{resource}, Verbs: verbs}
}

func user(name string) rbacv1.Subject {
	return rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: name}
}

func group(name string) rbacv1.Subject {
	return rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: name}
}
