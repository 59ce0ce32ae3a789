package doctor

import (
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Permissions returns what [Options.Admin] needs outside system:masters, whatever
// the control plane has chosen; rbac.Grant turns that into RBAC. Listing the
// tokens shows every Secret in kube-system, so guard that caller as an admin.
func Permissions(probe bool) []workflow.Permission {
	// It takes no input from a caller, so it cannot fail.
	recipe, _ := bootstrap.Permissions(bootstrap.Config{})
	// A dry run only reads, and all RBAC is listed below.
	all := slices.DeleteFunc(recipe, func(p workflow.Permission) bool {
		return p.Verb != "get" && p.Verb != "list" || p.Group == rbacv1.GroupName
	})
	all = append(all, invite.FleetPermissions()...)
	allow := func(verb, group, resource, namespace, name string) {
		all = append(all, workflow.Permission{Verb: verb, Group: group, Resource: resource, Namespace: namespace, Name: name})
	}
	csrs := agentcsr.Ref("").Resource

	for _, resource := range []string{"clusterroles", "clusterrolebindings", "roles", "rolebindings"} {
		allow("get", rbacv1.GroupName, resource, "", "")
		allow("list", rbacv1.GroupName, resource, "", "")
	}
	for _, m := range []manager{kubeManager, karmadaManager} {
		// No Role can be put in karmada-system before it exists.
		allow("get", leaseRef("", "").Group, "leases", "", m.name)
	}
	allow("list", "", "namespaces", "", "")
	allow("list", certificatesv1.GroupName, csrs, "", "")
	allow("get", "", "secrets", metav1.NamespaceSystem, "")
	allow("create", authorizationv1.GroupName, "subjectaccessreviews", "", "")
	allow("create", authenticationv1.GroupName, "tokenreviews", "", "")
	// A dry-run create of a role with no rules shows whether a policy is in force.
	allow("create", rbacv1.GroupName, "clusterroles", "", "")
	if probe {
		for _, verb := range []string{"create", "delete"} {
			allow(verb, "", "secrets", metav1.NamespaceSystem, "")
			allow(verb, rbacv1.GroupName, "clusterrolebindings", "", "")
		}
		allow("bind", rbacv1.GroupName, "clusterroles", "", invitedRole().Name)
		allow("delete", certificatesv1.GroupName, csrs, "", "")
	}
	return all
}
