package rbac

import (
	"context"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/roles"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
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
// through Karmada. The tasks only add rules, so that one which a newer Karmada has put
// in a role stays. A role of any installer is left unwritten if it lacks nothing.
func UserRoles(opts UserRoleOptions) []workflow.Task {
	return []workflow.Task{
		workflow.Objects(ViewRoleTask, aggregated("view", opts.View, "get", "list", "watch")).BeforeUpdate(keepRules),
		workflow.Objects(EditRoleTask, aggregated("edit", opts.Edit, "create", "update", "patch", "delete", "deletecollection")).BeforeUpdate(keepRules),
		proxyAdmin(opts.ProxyAdmin),
	}
}

// keepRules has a role gain the declared rules that it lacks, and lose none.
func keepRules(live, next workflow.Object) {
	if had, isRole := live.(*rbacv1.ClusterRole); isRole {
		role := next.(*rbacv1.ClusterRole)
		role.Rules = slices.Concat(had.Rules, rules.Merge(rules.Missing(had.Rules, role.Rules)))
	}
}

// aggregated returns the role that adds these verbs on Karmada's namespaced kinds to a built-in role.
func aggregated(builtIn string, added []rbacv1.PolicyRule, verbs ...string) *rbacv1.ClusterRole {
	on := func(apiGroup string, resources ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{apiGroup}, Resources: resources, Verbs: verbs}
	}
	withStatus := func(a, b string) []string { return []string{a, a + "/status", b, b + "/status"} }
	role := roles.ClusterRole("karmada-"+builtIn, append([]rbacv1.PolicyRule{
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
		granted := append([]rbacv1.PolicyRule{roles.Rule(karmada.ClusterGroup, "clusters/proxy", rbacv1.VerbAll)}, added...)
		return []workflow.Task{workflow.Objects(ProxyAdminTask, roles.Grant("", name, roles.User(karmada.AdminUser), granted...)...).BeforeUpdate(keepRules)}
	}
	own := named(karmada.ProxyAdminRole)
	return workflow.Computed(ProxyAdminTask, func(ctx context.Context, step *workflow.Step) ([]workflow.Task, error) {
		role, err := api.Find[*rbacv1.ClusterRole](ctx, step.Client, "", karmada.ProxyAdminRole)
		if role != nil || err != nil {
			return own, err
		}
		var candidates []string
		err = api.List(ctx, step.Client, "", metav1.ListOptions{}, func(binding *rbacv1.ClusterRoleBinding) {
			if strings.HasSuffix(binding.Name, "-"+karmada.ProxyAdminRole) {
				candidates = append(candidates, binding.Name)
			}
		})
		slices.Sort(candidates)
		for _, name := range candidates {
			preview, err := step.Preview(ctx, named(name))
			if err == nil && !slices.ContainsFunc(preview.Entries, func(e workflow.Entry) bool { return e.Action != workflow.Unchanged }) {
				return named(name), nil
			}
		}
		return own, err
	}, own...).WithPermissions(listBindingsPermission)
}
