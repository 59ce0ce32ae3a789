package rbac_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// installersRoles returns the user roles with an installer's metadata and its name for the proxy's role.
func installersRoles(label, annotations, proxyName, proxyUser string) string {
	const header = "---\n{apiVersion: rbac.authorization.k8s.io/v1, "
	var text strings.Builder
	for role, verbs := range map[string]string{"view": "get, list, watch", "edit": "create, delete, deletecollection, patch, update"} {
		fmt.Fprintf(&text, header+`kind: ClusterRole, metadata: {name: karmada-%[1]s, annotations: {%[3]s}, labels: {rbac.authorization.k8s.io/aggregate-to-%[1]s: "true", %[2]s}}, rules: [
{verbs: [%[4]s], apiGroups: [work.karmada.io], resources: [works, resourcebindings, works/status, resourcebindings/status]},
{verbs: [%[4]s], apiGroups: [policy.karmada.io], resources: [propagationpolicies, overridepolicies]},
{verbs: [%[4]s], apiGroups: [networking.karmada.io], resources: [multiclusterservices, multiclusteringresses, multiclusterservices/status, multiclusteringresses/status]},
{verbs: [%[4]s], apiGroups: [multicluster.x-k8s.io], resources: [serviceimports, serviceexports, serviceimports/status, serviceexports/status]},
{verbs: [%[4]s], apiGroups: [autoscaling.karmada.io], resources: [federatedhpas, cronfederatedhpas, federatedhpas/status, cronfederatedhpas/status]}]}
`, role, label, annotations, verbs)
	}
	fmt.Fprintf(&text, header+`kind: ClusterRole, metadata: {name: %[1]s}, rules: [{verbs: ["*"], apiGroups: [cluster.karmada.io], resources: [clusters/proxy]}]}
`+header+`kind: ClusterRoleBinding, metadata: {name: %[1]s}, roleRef: {kind: ClusterRole, name: %[1]s}, subjects: [{kind: User, name: "%[2]s"}]}
`, proxyName, proxyUser)
	return text.String()
}

func TestEachInstallersUserRolesAreAdoptedWithoutAWrite(t *testing.T) {
	t.Parallel()
	const autoupdate = `rbac.authorization.kubernetes.io/autoupdate: "true"`
	for installer, text := range map[string]string{
		"karmadactl and the operator": installersRoles(`kubernetes.io/bootstrapping: rbac-defaults, karmada.io/system: "true"`, autoupdate, "cluster-proxy-admin", "system:admin"),
		"the chart":                   installersRoles("kubernetes.io/bootstrapping: rbac-defaults", autoupdate, "release-cluster-proxy-admin", "system:admin"),
		"the scripts":                 installersRoles("karmada.io/bootstrapping: rbac-defaults", "", "cluster-proxy-admin", "system:admin"),
	} {
		t.Run(installer, func(t *testing.T) {
			cp := tu.Shared(t)
			cp.Create(t, tu.ParseObjects(t, text)...)
			var traffic tu.Traffic
			tu.Equal(t, len(run(t, traffic.Client(t, cp.Admin()), rbac.UserRoles(rbac.UserRoleOptions{})...).Entries), 4)
			tu.Equal(t, traffic.Take().Writes(), 0)
		})
	}
}

func TestSomeoneElsesProxyRoleIsLeftAlone(t *testing.T) {
	t.Parallel()
	cp := tu.Shared(t)
	cp.Create(t, tu.ParseObjects(t, installersRoles("a: b", "", "team-cluster-proxy-admin", "team"))...)
	report := run(t, cp.Client, rbac.UserRoles(rbac.UserRoleOptions{})...).String()
	tu.Contains(t, report, "ClusterRoleBinding cluster-proxy-admin created")
	tu.Omits(t, report, "team")
}

func TestUserRolesCanBeExtendedAndReachTheBuiltInOnes(t *testing.T) {
	t.Parallel()
	cp := tu.Shared(t)
	widgets := func(verb string) []rbacv1.PolicyRule {
		return []rbacv1.PolicyRule{{APIGroups: []string{"example.karmada.io"}, Resources: []string{"widgets"}, Verbs: []string{verb}}}
	}
	run(t, cp.Client, rbac.UserRoles(rbac.UserRoleOptions{})...)
	extended := rbac.UserRoles(rbac.UserRoleOptions{View: widgets("get"), Edit: widgets("patch"), ProxyAdmin: widgets("list")})
	tu.Contains(t, run(t, cp.Client, extended...).String(), "karmada-view updated\n    + allow get on widgets", "karmada-edit updated\n    + allow patch on widgets", "cluster-proxy-admin updated\n    + allow list on widgets")
	tu.Equal(t, run(t, cp.Client, extended...).Changed(), false)

	editor := rbacv1.Subject{Kind: rbacv1.UserKind, Name: "editor"}
	run(t, cp.Client, workflow.Objects("editor", &rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: "editor"}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "edit"}, Subjects: []rbacv1.Subject{editor}}),
		rbac.WaitInForce(time.Minute, rbac.Grant("expected", editor, []workflow.Permission{
			{Verb: "get", Group: "example.karmada.io", Resource: "widgets"}, {Verb: "create", Group: "policy.karmada.io", Resource: "propagationpolicies"},
		})))
}

func TestARuleThatANewerKarmadaAddsStays(t *testing.T) {
	t.Parallel()
	const newer = "rules: [{verbs: [get], apiGroups: [apps.karmada.io], resources: [novelties]}, "
	for _, proxyName := range []string{"cluster-proxy-admin", "karmada-cluster-proxy-admin"} {
		cp := tu.Shared(t)
		cp.Create(t, tu.ParseObjects(t, strings.ReplaceAll(installersRoles("a: b", "", proxyName, "system:admin"), "rules: [", newer))...)
		tu.Equal(t, run(t, cp.Client, rbac.UserRoles(rbac.UserRoleOptions{})...).Changed(), false)

		// It also stays when the role gains a rule that it lacks.
		widgets := []rbacv1.PolicyRule{{APIGroups: []string{"example.karmada.io"}, Resources: []string{"widgets"}, Verbs: []string{"get"}}}
		report := run(t, cp.Client, rbac.UserRoles(rbac.UserRoleOptions{View: widgets, Edit: widgets, ProxyAdmin: widgets})...).String()
		tu.Contains(t, report, "karmada-view updated\n    + allow get on widgets", "karmada-edit updated\n    + allow get on widgets")
		for _, name := range []string{"karmada-view", "karmada-edit", proxyName} {
			role := tu.Must(cp.Client.RbacV1().ClusterRoles().Get(t.Context(), name, metav1.GetOptions{}))(t)
			tu.Equal(t, role.Rules[0].Resources, []string{"novelties"})
		}
	}
}
