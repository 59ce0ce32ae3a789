// Package agentuser knows which user a cluster's agent is. It uses workflow.
//
// Karmada gives every agent of a cluster one user name, and certificates cannot be
// revoked. So an admission by invitation gets a name of its own, the agent's
// bindings say which user has the rights, and a record lists those that are shut out.
package agentuser

import (
	"strings"

	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
)

// Standard returns the user name that Karmada gives a cluster's agent.
func Standard(cluster string) string { return karmada.AgentUserPrefix + cluster }

// Invited returns the user name of the agent that this invitation's token admits.
func Invited(cluster, tokenID string) string { return Standard(cluster) + ":" + tokenID }

// Cluster returns the cluster in either kind of user name. It does not validate the cluster's name.
func Cluster(user string) (cluster string, ok bool) {
	rest, isAgent := strings.CutPrefix(user, karmada.AgentUserPrefix)
	cluster, tokenID, invited := strings.Cut(rest, ":")
	if !isAgent || invited && !bootstraputil.IsValidBootstrapTokenID(tokenID) {
		return "", false
	}
	return cluster, true
}

// Split takes a name that may be a cluster's or an agent's user name. For a cluster's, user is empty.
func Split(name string) (cluster, user string) {
	if cluster, ok := Cluster(name); ok {
		return cluster, name
	}
	return name, ""
}
