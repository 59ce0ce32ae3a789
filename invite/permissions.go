package invite

import (
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/identify"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/roles"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// ApproverPermissions returns what an [Approver] asks of the server. It deletes a
// rebuilt member's old credentials in clusterNamespace; with "", in any namespace.
// Whoever can approve CSRs and edit tokens can become almost anyone, so guard the
// approver's credentials as an admin's.
func ApproverPermissions(clusterNamespace string) []workflow.Permission {
	return slices.Concat(
		api.Needs[*csr]("", "", "get", "list", "watch"),
		roles.Needs("update", certificatesv1.GroupName, "certificatesigningrequests/approval"),
		// Denying a CSR needs this too, whatever signer it names.
		roles.Needs("approve", certificatesv1.GroupName, "signers"),
		api.Needs[*corev1.Secret](metav1.NamespaceSystem, "", "get", "list", "update"),
		[]workflow.Permission{identify.Permission, choices.ReadPermission},
		// A rebuilt member needs all but the get.
		roles.Needs("get list patch", karmada.ClusterGroup, "clusters"),
		api.Needs[*corev1.Secret](clusterNamespace, "", "delete"),
		// These give an agent's rights to the user who is admitted, and shut an earlier one out.
		roles.Needs("get patch", rbacv1.GroupName, "clusterrolebindings rolebindings"),
		roles.Needs("bind", rbacv1.GroupName, "clusterroles roles"),
		agentuser.WritePermissions(),
		// These record certificates. A create is authorized before its name is known.
		api.Needs[*corev1.ConfigMap]("", invitation.RecordName, "get", "list", "update"),
		roles.Needs("create", "", "configmaps"),
		// The rest is for the audit of the generator, whose probe is a dry-run create.
		roles.Needs("get list", rbacv1.GroupName, "clusterroles clusterrolebindings"),
		roles.Needs("list", rbacv1.GroupName, "roles rolebindings"),
		roles.Needs("create", rbacv1.GroupName, "clusterroles"),
		roles.Needs("get", admissionv1.GroupName, "validatingadmissionpolicies validatingadmissionpolicybindings"))
}

// CreatePermissions returns what [Create] and [CreateAll] ask of the server. To
// invite a member to rejoin, they read its credentials' UIDs in clusterNamespace;
// with "", in any namespace. They include escalate and bind, so guard the
// caller's credentials as an admin's.
func CreatePermissions(clusterNamespace string) []workflow.Permission {
	return slices.Concat(
		api.Needs[*corev1.ConfigMap](metav1.NamespacePublic, bootstrapapi.ConfigMapClusterInfo, "get"),
		roles.Needs("get list", karmada.ClusterGroup, "clusters"),
		roles.Needs("get list create update", "", "namespaces"),
		roles.Needs("get list create update escalate bind", rbacv1.GroupName, "clusterroles roles"),
		// A binding to the wrong role can only be replaced.
		roles.Needs("get list create update delete", rbacv1.GroupName, "clusterrolebindings rolebindings"),
		api.Needs[*corev1.Secret](metav1.NamespaceSystem, "", "get", "list", "create", "delete"),
		[]workflow.Permission{identify.Permission, choices.ReadPermission},
		api.Needs[*corev1.Secret](clusterNamespace, "", "get"),
		roles.Needs("create", authorizationv1.GroupName, "subjectaccessreviews"),
		roles.Needs("create", authenticationv1.GroupName, "tokenreviews"))
}
