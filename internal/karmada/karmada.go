// Package karmada holds the names and constants that Karmada fixes.
package karmada

// API groups.
const (
	ClusterGroup     = "cluster.karmada.io"
	WorkGroup        = "work.karmada.io"
	ConfigGroup      = "config.karmada.io"
	PolicyGroup      = "policy.karmada.io"
	AutoscalingGroup = "autoscaling.karmada.io"
	NetworkingGroup  = "networking.karmada.io"
	// OperatorGroup is served by the host cluster, not by a control plane.
	OperatorGroup = "operator.karmada.io"
)

// Identities.
const (
	// RBACPrefix starts the name of every role and binding that Karmada's installers make.
	RBACPrefix = "system:karmada:"
	// AgentGroup is the organisation in the certificate of every agent, and of the generator.
	AgentGroup = RBACPrefix + "agents"
	// AgentUserPrefix and a cluster's name make its agent's user name.
	AgentUserPrefix = RBACPrefix + "agent:"
	// GeneratorName takes the place of a cluster's name in the generator's user name.
	GeneratorName = "rbac-generator"
	GeneratorUser = AgentUserPrefix + GeneratorName
	// GeneratorRole names the generator's ClusterRole and its binding.
	GeneratorRole = RBACPrefix + "agent-" + GeneratorName

	// AdminUser is in the certificate of the admin's kubeconfig. ProxyAdminRole names the role and binding with which it reaches members.
	AdminUser      = "system:admin"
	ProxyAdminRole = "cluster-proxy-admin"

	// TokenGroupPrefix starts the group of every bootstrap token that is meant for Karmada.
	TokenGroupPrefix = "system:bootstrappers:karmada:"
	// TokenGroup is the group whose CSRs Karmada's own RBAC has it approve.
	TokenGroup = TokenGroupPrefix + "default-cluster-token"
)

// AgentRole names the ClusterRole of a cluster's agent, and its binding. The suffixes name its two Roles and theirs.
func AgentRole(cluster string) string { return RBACPrefix + cluster + ":agent" }

// The suffixes of [AgentRole].
const (
	SecretRoleSuffix = "-secret"
	WorkRoleSuffix   = "-work"
)

// Karmada approves a CSR whose requester may create one of these subresources of CSRs.
const (
	ApprovalSubresource = "clusteragent"
	RenewalSubresource  = "selfclusteragent"
)

// Namespaces.
const (
	// SystemNamespace holds the agent on a member, and its leader election Lease on the control plane.
	SystemNamespace = "karmada-system"
	// ClusterNamespace is the default place of members' credentials. The
	// heartbeat Leases are there whatever the cluster namespace is.
	ClusterNamespace = "karmada-cluster"
	// ExecutionPrefix and a cluster's name make the namespace of its Works.
	ExecutionPrefix = "karmada-es-"
)

// Labels.
const (
	SystemLabel = "karmada.io/system"
	// SkipPropagationLabel, set to "true", stops Karmada from copying a namespace to every member.
	SkipPropagationLabel = "namespace.karmada.io/skip-auto-propagation"
)

// Clusters.
const (
	MaxClusterName = 48
	// PullMode is the spec.syncMode of a Cluster that has an agent.
	PullMode = "Pull"
	// ImpersonatorSuffix ends the name of the second Secret that an agent stores.
	ImpersonatorSuffix = "-impersonator"
	// LeaderLeasePrefix and a cluster's name make the name of its agent's leader election Lease.
	LeaderLeasePrefix = "karmada-agent-"
)

// The objects that `karmadactl register` makes on a member.
const (
	// AgentName names the Deployment, the ClusterRole and its binding.
	AgentName           = "karmada-agent"
	AgentServiceAccount = "karmada-agent-sa"
	// AgentSecret names the Secret that holds the agent's kubeconfig, and its key.
	AgentSecret = "karmada-kubeconfig"
)
