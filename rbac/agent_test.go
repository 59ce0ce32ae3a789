package rbac_test

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	k8stesting "k8s.io/client-go/testing"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestMain(m *testing.M) { tu.Main(m) }

func run(t *testing.T, client kubernetes.Interface, tasks ...workflow.Task) workflow.Report {
	t.Helper()
	return tu.Must(workflow.Run(t.Context(), client, tasks))(t)
}

func TestAddBringsAStaleRoleUpToDate(t *testing.T) {
	cp := tu.Shared(t)
	cp.Create(t, tu.AgentObjects(t, "a")...)
	tu.Equal(t, run(t, cp.Client, rbac.Agents(rbac.AgentOptions{}, "a", "a")).Changed(), false)

	task := rbac.Agents(rbac.AgentOptions{UpdateCluster: true}, "a")
	tu.Equal(t, len(tu.Must(rbac.NotInForce(t.Context(), cp.Client, task))(t)) > 0, true)
	tu.Contains(t, run(t, cp.Client, task, rbac.WaitInForce(time.Minute, task)).String(), "ClusterRole system:karmada:a:agent updated\n    + allow update on clusters.cluster.karmada.io named a\n")
}

func TestRemoveTakesSixObjectsWhoeverMadeThemAndWherever(t *testing.T) {
	cp := tu.Shared(t)
	cp.Create(t, tu.AgentObjects(t, "a")...)
	run(t, cp.Client, rbac.Agents(rbac.AgentOptions{ClusterNamespace: "elsewhere"}, "b"), rbac.Agents(rbac.AgentOptions{}, "c"))

	report := run(t, cp.Client, rbac.RemoveAgents(rbac.AgentOptions{}, "a", "b"))
	tu.Equal(t, strings.Count(report.String(), " deleted\n"), 12)
	tu.Contains(t, report.String(), "RoleBinding elsewhere/system:karmada:b:agent-secret deleted")
	tu.Equal(t, tu.Must(rbac.ListAgents(t.Context(), cp.Client))(t), []rbac.AgentStatus{{Name: "c", User: rbac.AgentUser("c"), ClusterNamespace: "karmada-cluster", Cluster: rbac.ClusterAbsent}})
	tu.Must(cp.Client.CoreV1().Namespaces().Get(t.Context(), "karmada-es-a", metav1.GetOptions{}))(t)
	tu.Equal(t, run(t, cp.Client, rbac.RemoveAgents(rbac.AgentOptions{}, "a", "b")).Changed(), false)
	// It is for members that leave in good order, and shuts nobody out.
	tu.Equal(t, run(t, cp.Client, rbac.Agents(rbac.AgentOptions{}, "a")).Changed(), true)
}

func TestRemoveNoticesRightsThatComeBack(t *testing.T) {
	client := tu.NewFake()
	run(t, client, rbac.Agents(rbac.AgentOptions{}, "a"))
	client.PrependReactor("delete", "clusterroles", func(k8stesting.Action) (bool, runtime.Object, error) { return true, nil, nil })
	_, err := workflow.Run(t.Context(), client, []workflow.Task{rbac.RemoveAgents(rbac.AgentOptions{}, "a")})
	tu.Fails(t, err, "ClusterRole system:karmada:a:agent is back already")
}

func TestListAgents(t *testing.T) {
	cp := tu.Shared(t)
	run(t, cp.Client, rbac.AutoApprove(), rbac.Generator(rbac.GeneratorOptions{}), rbac.Agents(rbac.AgentOptions{}, "gone", "lacking", "wide"),
		rbac.Agents(rbac.AgentOptions{ClusterNamespace: "elsewhere", UpdateCluster: true}, "fine"))
	for _, name := range []string{"fine", "lacking", "none", "wide"} {
		cp.CreateCluster(t, name)
	}
	cp.Delete(t, tu.Named("RoleBinding", "karmada-es-lacking", "system:karmada:lacking:agent-work"))
	cp.Patch(t, tu.Named("Role", "karmada-cluster", "system:karmada:lacking:agent-secret"), `rules: [{apiGroups: [""], resources: [secrets], verbs: [get, patch], resourceNames: [lacking, lacking-impersonator]}]`)
	cp.Patch(t, tu.Named("Role", "karmada-cluster", "system:karmada:wide:agent-secret"), `rules: [{apiGroups: [""], resources: [secrets], verbs: ["*"]}]`)
	cp.Patch(t, tu.Named("ClusterRoleBinding", "", "system:karmada:wide:agent"), `subjects: [{kind: User, name: "system:karmada:agent:wide"}, {kind: Group, name: guests}]`)

	got := tu.Must(rbac.ListAgents(t.Context(), cp.Client))(t)
	tu.Equal(t, len(got[3].Lacks), 6)
	got[3].Lacks = nil
	const standard = "karmada-cluster"
	tu.Equal(t, got, []rbac.AgentStatus{
		{Name: "fine", User: rbac.AgentUser("fine"), ClusterNamespace: "elsewhere", Cluster: rbac.ClusterPresent, UpdateCluster: true},
		{Name: "gone", User: rbac.AgentUser("gone"), ClusterNamespace: standard, Cluster: rbac.ClusterAbsent},
		{Name: "lacking", User: rbac.AgentUser("lacking"), ClusterNamespace: standard, Cluster: rbac.ClusterPresent, Lacks: []string{
			"Role karmada-cluster/system:karmada:lacking:agent-secret: create on secrets", "RoleBinding karmada-es-lacking/system:karmada:lacking:agent-work: missing",
		}},
		{Name: "none", Cluster: rbac.ClusterPresent},
		{Name: "wide", User: rbac.AgentUser("wide"), ClusterNamespace: standard, Cluster: rbac.ClusterPresent, Excess: []string{
			"ClusterRoleBinding system:karmada:wide:agent: also names Group guests", "Role karmada-cluster/system:karmada:wide:agent-secret: * on secrets",
		}},
	})

	client := tu.NewFake()
	run(t, client, rbac.Agents(rbac.AgentOptions{}, "a"))
	run(t, client, rbac.Agents(rbac.AgentOptions{ClusterNamespace: "elsewhere"}, "a"))
	tu.Equal(t, tu.Must(rbac.ListAgents(t.Context(), client))(t), []rbac.AgentStatus{{Name: "a", User: rbac.AgentUser("a"), ClusterNamespace: standard, Cluster: rbac.ClusterUnknown,
		Excess: []string{"Role elsewhere/system:karmada:a:agent-secret: a second Secret role, beside that in karmada-cluster"}}})
}
