package rbac

import (
	"context"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// The names of the tasks of [UserRoles].
const (
	ViewRoleTask   = "view-role"
	EditRoleTask   = "edit-role"
	ProxyAdminTask = "cluster-proxy-admin"
)

// UserRoleOptions hold rules to add to each of the [UserRoles]. The zero value gives
// the roles of Karmada 1.12 to 1.19.
type UserRoleOptions struct {
	View, Edit, ProxyAdmin []rbacv1.PolicyRule
}

// UserRoles returns three tasks that, once run, keep the roles which Karmada's
// installers make for its users. karmada-view and karmada-edit add Karmada's kinds to
// the built-in view and edit, and cluster-proxy-admin lets system:admin reach members
// through Karmada. Those of any installer are left unwritten if their rules are the same.
func UserRoles(opts UserRoleOptions) []workflow.Task {
	return []workflow.Task{
		workflow.Objects(ViewRoleTask, aggregated("view", opts.View, "get", "list", "watch")),
		workflow.Objects(EditRoleTask, aggregated("edit", opts.Edit, "create", "update", "patch", "delete", "deletecollection")),
		proxyAdmin(opts.ProxyAdmin),
	}
}

// aggregated returns the role that adds these verbs on Karmada's namespaced kinds to a built-in role.
func aggregated(builtIn string, added []rbacv1.PolicyRule, verbs ...string) *rbacv1.ClusterRole {
	on := func(apiGroup string, resources ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{apiGroup}, Resources: resources, Verbs: verbs}
	}
	withStatus := func(a, b string) []string { return []string{a, a + "/status", b, b + "/status"} }
	role := clusterRole("karmada-"+builtIn, append([]rbacv1.PolicyRule{
		on(karmada.AutoscalingGroup, withStatus("cronfederatedhpas", "federatedhpas")...),
		on("multicluster.x-k8s.io", withStatus("serviceexports", "serviceimports")...),
		on(karmada.NetworkingGroup, withStatus("multiclusteringresses", "multiclusterservices")...),
		on(karmada.PolicyGroup, "overridepolicies", "propagationpolicies"),
		on(karmada.WorkGroup, withStatus("resourcebindings", "works")...),
	}, added...)...)
	role.Labels = map[string]string{rbacv1.GroupName + "/aggregate-to-" + builtIn: "true"}
	return role
}

// proxyAdmin makes do with the role of Karmada's chart, whose name starts with the
// release's. It never writes to that one, since only its content says whose it is.
func proxyAdmin(added []rbacv1.PolicyRule) workflow.Task {
	named := func(name string) []workflow.Task {
		granted := append([]rbacv1.PolicyRule{rule(karmada.ClusterGroup, "clusters/proxy", rbacv1.VerbAll)}, added...)
		return []workflow.Task{workflow.Objects(ProxyAdminTask, grant("", name, user(karmada.AdminUser), granted...)...)}
	}
	own := named(karmada.ProxyAdminRole)
	return workflow.Computed(ProxyAdminTask, func(ctx context.Context, step *workflow.Step) ([]workflow.Task, error) {
		api := request.Once(step.Client).RbacV1()
		inv := newInventory()
		if found, err := getInto(ctx, inv, rbacRef("ClusterRole", "", karmada.ProxyAdminRole), api.ClusterRoles().Get); found || err != nil {
			return own, err
		}
		if err := collect(ctx, inv, "ClusterRoleBinding", api.ClusterRoleBindings().List); err != nil && !apierrors.IsForbidden(err) {
			return nil, err
		}
		for _, ref := range sortedRefs(inv.bindings) {
			if !strings.HasSuffix(ref.Name, "-"+karmada.ProxyAdminRole) {
				continue
			}
			preview, err := step.Preview(ctx, named(ref.Name))
			if err == nil && !slices.ContainsFunc(preview.Entries, func(e workflow.Entry) bool { return e.Action != workflow.Unchanged }) {
				return named(ref.Name), nil
			}
		}
		return own, nil
	}, own...)
}
