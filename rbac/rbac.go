// Package rbac declares the rights that registration needs: those of anonymous
// members, of tokens, of the generator and of each agent.
//
// Each function that returns a task can be used alone, and does nothing until the
// task is run. The bootstrap package puts them in order.
package rbac

import (
	"errors"
	"maps"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/roles"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	prefix = karmada.RBACPrefix

	// AgentGroup is the organisation in the certificate of every agent, and of the generator.
	AgentGroup = karmada.AgentGroup
	// GeneratorUser is the identity under which `karmadactl register` makes an agent's rights.
	GeneratorUser = karmada.GeneratorUser
	// DefaultClusterNamespace is where Karmada keeps its members' credentials.
	DefaultClusterNamespace = karmada.ClusterNamespace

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
// with an invitation has a colon and that token's id after it; fleet.List shows which user has the rights.
func AgentUser(cluster string) string { return agentuser.Standard(cluster) }

// PostCSRs returns a task that, once run, lets tokens in [tokens.Group] ask for certificates.
func PostCSRs() workflow.Task {
	return workflow.Objects(PostCSRsTask, roles.ClusterBinding(prefix+"agent-bootstrap", csrPosterRole, roles.Group(tokens.Group)))
}

// PostInvitedCSRs returns a task that, once run, is [PostCSRs] for [tokens.InvitedGroup].
func PostInvitedCSRs() workflow.Task {
	return workflow.Objects(PostInvitedCSRsTask, roles.ClusterBinding(prefix+"agent-bootstrap-invited", csrPosterRole, roles.Group(tokens.InvitedGroup)))
}

// Grant returns a task that, once run, gives the subject exactly these
// permissions: through a ClusterRole, a Role for each namespace, and their
// bindings, all with this name. With [workflow.Permissions] and
// [workflow.Render] it prints the RBAC that an installer needs.
func Grant(name string, to rbacv1.Subject, permissions []workflow.Permission) workflow.Task {
	if to.Name == "" || to.Kind == "" {
		return workflow.Invalid(GrantTask, errors.New("subject: it needs a kind and a name"))
	}
	byNamespace := map[string][]rbacv1.PolicyRule{}
	for _, p := range permissions {
		byNamespace[p.Namespace] = append(byNamespace[p.Namespace], rules.One(p.Verb, p.Group, p.Resource, p.Name))
	}
	var objs []workflow.Object
	for _, namespace := range slices.Sorted(maps.Keys(byNamespace)) {
		objs = append(objs, roles.Grant(namespace, name, to, rules.Merge(byNamespace[namespace])...)...)
	}
	return workflow.Objects(GrantTask, objs...)
}
