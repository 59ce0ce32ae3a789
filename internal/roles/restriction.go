package roles

import (
	"fmt"
	"strings"
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
)

// Restriction returns the policy that holds each agent to its own objects. It knows an agent by its
// user name, so it holds however the agent got its rights.
var Restriction = sync.OnceValue(func() Policy {
	is := func(resource string) string { return "request.resource.resource == " + celString(resource) }
	resources := []admissionv1.NamedRuleWithOperations{
		match(coordinationv1.GroupName, []string{"leases"}, admissionv1.Create, admissionv1.Update),
		// The server converts an event of events.k8s.io to this form.
		match("", []string{"secrets", "events"}, admissionv1.Create, admissionv1.Update),
		// This one is for the probe alone.
		match(rbacv1.GroupName, []string{"clusterroles"}, admissionv1.Create),
	}
	when := fmt.Sprintf(`request.userInfo.?username.orValue("").startsWith(%s) && !(%s)`, celString(karmada.AgentUserPrefix), is("clusterroles"))
	leaderLease := celString(karmada.LeaderLeasePrefix + anyCluster)
	variables := []admissionv1.Variable{
		{Name: "_cluster", Expression: fmt.Sprintf(`request.userInfo.?username.orValue("").replace(%s, "", 1).split(":")[0]`, celString(karmada.AgentUserPrefix))},
		{Name: "_name", Expression: `string(object.metadata.name)`},
	}
	return newPolicy("karmada-bootstrap-restrict-agents", resources, when, variables,
		// Among the heartbeats, the name of a leader's Lease could be another cluster's.
		check("an agent may only write its own heartbeat and its own leader election Lease", fmt.Sprintf(
			`!(%s) || _name == (request.namespace == %s ? _cluster : %s)`, is("leases"), celString(karmada.ClusterNamespace), leaderLease)),
		// With another type, Kubernetes would fill in a service account's token.
		check("an agent may only write the two Opaque Secrets that are named after its cluster", fmt.Sprintf(
			`!(%s) || (_name in [_cluster, %s] && object.type == %s)`,
			is("secrets"), celString(anyCluster+karmada.ImpersonatorSuffix), celString(string(corev1.SecretTypeOpaque)))),
		check("an agent may only write events about its own Cluster, Works, Lease and workloads", fmt.Sprintf(
			`!(%s) || (%s && (oldObject == null || %s))`, is("events"), celOwnEvent("object", leaderLease), celOwnEvent("oldObject", leaderLease))),
	)
})

// celOwnEvent is true of an event that the agent sends. One about a workload is
// filed with the workload, and only its message says which cluster it is from.
func celOwnEvent(event, leaderLease string) string {
	return strings.NewReplacer("$kind", event+`.involvedObject.?kind.orValue("")`, "$name", event+`.involvedObject.?name.orValue("")`, "$message", event+`.?message.orValue("")`).Replace(fmt.Sprintf(
		`(request.namespace.startsWith(%s) ? request.namespace == %s : `+
			`$kind == "Cluster" && %s.involvedObject.?apiVersion.orValue("").startsWith(%s) ? $name == _cluster : `+
			`($kind == "Lease" && $name == %s) || $message.endsWith(%s) || $message.contains(%s))`,
		celString(karmada.ExecutionPrefix), celString(karmada.ExecutionPrefix+anyCluster), event, celString(karmada.ClusterGroup+"/"),
		leaderLease, celString(" to cluster "+anyCluster), celString(" in member cluster("+anyCluster+"): ")))
}
