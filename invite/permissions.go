package invite

import (
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

var (
	tokenSecrets = secretRef(metav1.NamespaceSystem, "")
	namespaces   = workflow.Ref{Resource: "namespaces", Kind: "Namespace"}
)

// ApproverPermissions returns what an [Approver] asks of the server. It deletes a
// rebuilt member's old credentials in clusterNamespace; with "", in any namespace.
// Whoever can approve CSRs and edit tokens can become almost anyone, so guard the
// approver's credentials as an admin's.
func ApproverPermissions(clusterNamespace string) []workflow.Permission {
	return slices.Concat(
		allow("get list watch", agentcsr.Ref("")),
		allow("update", approvalRef("")),
		// Denying a CSR needs this too, whatever signer it names.
		allowOn("approve", certificatesv1.GroupName, "signers"),
		allow("get list update", tokenSecrets),
		[]workflow.Permission{clusters.NodesPermission},
		// A rebuilt member needs all but the get.
		allow("get list patch", clusters.Ref("")),
		allow("delete", secretRef(clusterNamespace, "")),
		// These give an agent's rights to the user who is admitted, and shut an earlier one out.
		allowOn("get patch", rbacv1.GroupName, "clusterrolebindings rolebindings"),
		allowOn("bind", rbacv1.GroupName, "clusterroles roles"),
		agentuser.WritePermissions(),
		// These record certificates. A create is authorized before its name is known.
		allow("get list update", recordRef(metav1.NamespaceAll)),
		allowOn("create", "", "configmaps"),
		// The rest is for the audit of the generator, whose probe is a dry-run create.
		allow("get", choices.Ref),
		allowOn("get list", rbacv1.GroupName, "clusterroles clusterrolebindings"),
		allowOn("list", rbacv1.GroupName, "roles rolebindings"),
		allowOn("create", rbacv1.GroupName, "clusterroles"),
		allowOn("get", admissionv1.GroupName, "validatingadmissionpolicies validatingadmissionpolicybindings"))
}

// CreatePermissions returns what [Create] and [CreateAll] ask of the server. To
// invite a member to rejoin, they read its credentials' UIDs in clusterNamespace;
// with "", in any namespace. They include escalate and bind, so guard the
// caller's credentials as an admin's.
func CreatePermissions(clusterNamespace string) []workflow.Permission {
	return slices.Concat(
		allow("get", workflow.Ref{Resource: "configmaps", Namespace: metav1.NamespacePublic, Name: bootstrapapi.ConfigMapClusterInfo}),
		allow("get list", clusters.Ref("")),
		rightsPermissions(),
		allow("get list create delete", tokenSecrets),
		[]workflow.Permission{clusters.NodesPermission},
		allow("get", secretRef(clusterNamespace, "")),
		allowOn("create", authorizationv1.GroupName, "subjectaccessreviews"),
		allowOn("create", authenticationv1.GroupName, "tokenreviews"))
}

// rightsPermissions returns what bootstrap.Agents needs, whatever the names are.
func rightsPermissions() []workflow.Permission {
	return slices.Concat(
		allow("get", choices.Ref),
		allow("get list create update", namespaces),
		allowOn("get list create update escalate bind", rbacv1.GroupName, "clusterroles roles"),
		// A binding to the wrong role can only be replaced.
		allowOn("get list create update delete", rbacv1.GroupName, "clusterrolebindings rolebindings"))
}

// FleetPermissions returns what [Fleet] asks of the server.
func FleetPermissions() []workflow.Permission {
	return slices.Concat(
		allow("list", clusters.Ref("")),
		allow("list", leaseRef(karmada.ClusterNamespace, "")),
		allow("list", tokenSecrets),
		allow("list", recordRef(metav1.NamespaceAll)))
}

// allow returns a permission for each of the verbs, which have spaces between them.
func allow(verbs string, ref workflow.Ref) []workflow.Permission {
	var all []workflow.Permission
	for verb := range strings.FieldsSeq(verbs) {
		all = append(all, workflow.Permission{Verb: verb, Group: ref.Group, Resource: ref.Resource, Namespace: ref.Namespace, Name: ref.Name})
	}
	return all
}

// allowOn is allow for several resources, in every namespace.
func allowOn(verbs, group, resources string) []workflow.Permission {
	var all []workflow.Permission
	for resource := range strings.FieldsSeq(resources) {
		all = append(all, allow(verbs, workflow.Ref{Group: group, Resource: resource})...)
	}
	return all
}
