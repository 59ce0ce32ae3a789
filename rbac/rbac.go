// Package rbac declares the rights that registration needs: those of anonymous
// members, of tokens, of the generator and of each agent.
//
// Each function that returns a task can be used alone. The bootstrap package
// puts them in order.
package rbac

import (
	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	prefix = "system:karmada:"

	// AgentGroup is the organisation in the certificate of every agent, and of the generator.
	AgentGroup = prefix + "agents"
	// GeneratorUser is the identity under which `karmadactl register` makes an agent's rights.
	GeneratorUser = agentUserPrefix + generatorName

	agentUserPrefix = prefix + "agent:"
	generatorName   = "rbac-generator"

	anonymousUser = "system:anonymous"
	// csrPosterRole is built into Kubernetes. It is bound, and never written.
	csrPosterRole = "system:node-bootstrapper"
)

// AgentUser returns the user name of a cluster's agent.
func AgentUser(cluster string) string { return agentUserPrefix + cluster }

// AnonymousRead returns the task "anonymous-read", which lets anyone get cluster-info.
func AnonymousRead() workflow.Task {
	const name = prefix + "bootstrap-signer-clusterinfo"
	read := rule("", "configmaps", "get")
	read.ResourceNames = []string{bootstrapapi.ConfigMapClusterInfo}
	return workflow.Objects("anonymous-read", grant(metav1.NamespacePublic, name, user(anonymousUser), read)...)
}

// PostCSRs returns the task "post-csrs", which lets tokens in [tokens.Group] ask for certificates.
func PostCSRs() workflow.Task {
	return workflow.Objects("post-csrs", clusterBinding(prefix+"agent-bootstrap", csrPosterRole, group(tokens.Group)))
}

// PostInvitedCSRs returns the task "post-invited-csrs", which is [PostCSRs] for [tokens.InvitedGroup].
func PostInvitedCSRs() workflow.Task {
	return workflow.Objects("post-invited-csrs", clusterBinding(prefix+"agent-bootstrap-invited", csrPosterRole, group(tokens.InvitedGroup)))
}

// AutoApprove returns the task "auto-approve", which has Karmada approve the
// agent CSRs of tokens in [tokens.Group].
func AutoApprove() workflow.Task {
	return approval("auto-approve", "autoapprover", "agent-autoapprove-bootstrap", "clusteragent", tokens.Group)
}

// CertificateRotation returns the task "certificate-rotation", which has Karmada
// approve an agent's renewal of its own certificate.
func CertificateRotation() workflow.Task {
	return approval("certificate-rotation", "selfautoapprover", "agent-autoapprove-certificate-rotation", "selfclusteragent", AgentGroup)
}

func approval(task, role, binding, subresource, to string) workflow.Task {
	role = prefix + "certificatesigningrequest:" + role
	return workflow.Objects(task,
		clusterRole(role, rule(certificatesv1.GroupName, "certificatesigningrequests/"+subresource, "create")),
		clusterBinding(prefix+binding, role, group(to)))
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
