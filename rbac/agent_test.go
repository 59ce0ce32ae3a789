package rbac_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	k8stesting "k8s.io/client-go/testing"

	"github.com/karmadabootstrap/karmada-bootstrap/fleet"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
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
	t.Parallel()
	cp := tu.Shared(t)
	cp.Create(t, tu.AgentObjects(t, "a")...)
	tu.Equal(t, run(t, cp.Client, rbac.Agents(rbac.AgentOptions{}, "a", "a")).Changed(), false)

	task := rbac.Agents(rbac.AgentOptions{UpdateCluster: true}, "a")
	tu.Contains(t, fmt.Sprint(tu.Must(rbac.NotInForce(t.Context(), cp.Client, task))(t)), `may not update clusters "a"`)
	tu.Contains(t, run(t, cp.Client, task, rbac.WaitInForce(time.Minute, task)).String(), "ClusterRole system:karmada:a:agent updated\n    + allow update on clusters.cluster.karmada.io named a\n")
}

func TestAgentsFollowTheRecordUnlessTheirOptionsNameSomething(t *testing.T) {
	t.Parallel()
	cp := tu.Shared(t)
	added := &rbac.AgentRules{WorkRole: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"get"}}}}
	run(t, cp.Client, rbac.Generator(rbac.GeneratorOptions{Mode: rbac.None, ClusterNamespace: "members", AgentRules: added}))
	follows := rbac.Agents(rbac.AgentOptions{}, "follows")
	run(t, cp.Client, follows, rbac.Agents(rbac.AgentOptions{ClusterNamespace: "elsewhere", Rules: &rbac.AgentRules{}}, "names"))
	var traffic tu.Traffic
	run(t, traffic.Client(t, cp.Admin()), rbac.Agents(rbac.AgentOptions{}, "creates").CreateOnly())
	requests := traffic.Take()
	tu.Equal(t, requests.Writes(), len(requests))

	lacksAdded := func(name string) []string {
		return []string{"Role karmada-es-" + name + "/system:karmada:" + name + ":agent-work: get on configmaps"}
	}
	tu.Equal(t, agentsOn(t, cp.Client), []agentStatus{
		{Name: "creates", User: rbac.AgentUser("creates"), ClusterNamespace: "karmada-cluster", Lacks: lacksAdded("creates")},
		{Name: "follows", User: rbac.AgentUser("follows"), ClusterNamespace: "members"},
		{Name: "names", User: rbac.AgentUser("names"), ClusterNamespace: "elsewhere", Lacks: lacksAdded("names")},
	})
	removal := tu.Must(workflow.Remove(t.Context(), cp.Client, []workflow.Task{follows}))(t)
	tu.Contains(t, removal.String(), "Role members/system:karmada:follows:agent-secret deleted")
}

func TestOnlyARunForNewAgentsLooksForKarmadaSystem(t *testing.T) {
	t.Parallel()
	client := fake.NewClientset()
	tu.Contains(t, run(t, client, rbac.Agents(rbac.AgentOptions{}, "a")).String(), "Namespace karmada-system created")
	tu.Omits(t, run(t, client, rbac.Agents(rbac.AgentOptions{}, "b")).String(), "karmada-system")
	client.ClearActions()
	run(t, client, rbac.Agents(rbac.AgentOptions{}, "a", "b"))
	tu.Omits(t, fmt.Sprint(client.Actions()), "karmada-system")

	// Another run, or one that was cut off, may have made only the agent's own namespace.
	client = fake.NewClientset(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "karmada-es-a"}})
	tu.Contains(t, run(t, client, rbac.Agents(rbac.AgentOptions{}, "a")).String(), "Namespace karmada-system created")
}

func TestRemoveTakesSixObjectsWhoeverMadeThemAndWherever(t *testing.T) {
	t.Parallel()
	cp := tu.Shared(t)
	cp.Create(t, tu.AgentObjects(t, "a")...)
	run(t, cp.Client, rbac.Agents(rbac.AgentOptions{ClusterNamespace: "elsewhere"}, "b"), rbac.Agents(rbac.AgentOptions{}, "c"))

	report := run(t, cp.Client, rbac.RemoveAgents(rbac.AgentOptions{}, "a", "b"))
	tu.Equal(t, strings.Count(report.String(), " deleted\n"), 12)
	tu.Contains(t, report.String(), "RoleBinding elsewhere/system:karmada:b:agent-secret deleted")
	tu.Equal(t, agentsOn(t, cp.Client), []agentStatus{{Name: "c", User: rbac.AgentUser("c"), ClusterNamespace: "karmada-cluster"}})
	tu.Must(cp.Client.CoreV1().Namespaces().Get(t.Context(), "karmada-es-a", metav1.GetOptions{}))(t)
	tu.Equal(t, run(t, cp.Client, rbac.RemoveAgents(rbac.AgentOptions{}, "a", "b")).Changed(), false)
	// It is for members that leave in good order, and shuts nobody out.
	tu.Equal(t, run(t, cp.Client, rbac.Agents(rbac.AgentOptions{}, "a")).Changed(), true)
}

func TestRemoveNoticesRightsThatComeBack(t *testing.T) {
	t.Parallel()
	client := tu.NewFake()
	run(t, client, rbac.Agents(rbac.AgentOptions{}, "a"))
	client.PrependReactor("delete", "clusterroles", func(k8stesting.Action) (bool, runtime.Object, error) { return true, nil, nil })
	_, err := workflow.Run(t.Context(), client, []workflow.Task{rbac.RemoveAgents(rbac.AgentOptions{}, "a")})
	tu.Fails(t, err, "ClusterRole system:karmada:a:agent is back already")
}

func TestListAgents(t *testing.T) {
	t.Parallel()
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

	got := agentsOn(t, cp.Client)
	tu.Equal(t, len(got[3].Lacks), 6)
	got[3].Lacks = nil
	const standard = "karmada-cluster"
	tu.Equal(t, got, []agentStatus{
		{Name: "fine", User: rbac.AgentUser("fine"), ClusterNamespace: "elsewhere", Present: true, UpdateCluster: true},
		{Name: "gone", User: rbac.AgentUser("gone"), ClusterNamespace: standard},
		{Name: "lacking", User: rbac.AgentUser("lacking"), ClusterNamespace: standard, Present: true, Lacks: []string{
			"Role karmada-cluster/system:karmada:lacking:agent-secret: create on secrets", "RoleBinding karmada-es-lacking/system:karmada:lacking:agent-work: missing",
		}},
		{Name: "none", Present: true},
		{Name: "wide", User: rbac.AgentUser("wide"), ClusterNamespace: standard, Present: true, Excess: []string{
			"ClusterRoleBinding system:karmada:wide:agent: also names Group guests", "Role karmada-cluster/system:karmada:wide:agent-secret: * on secrets",
		}},
	})

	client := tu.NewFake()
	run(t, client, rbac.Agents(rbac.AgentOptions{}, "a"))
	run(t, client, rbac.Agents(rbac.AgentOptions{ClusterNamespace: "elsewhere"}, "a"))
	tu.Equal(t, agentsOn(t, client), []agentStatus{{Name: "a", User: rbac.AgentUser("a"), ClusterNamespace: standard,
		Excess: []string{"Role elsewhere/system:karmada:a:agent-secret: a second Secret role, beside that in karmada-cluster"}}})
}

// agentStatus is a member's rights, with its name and whether it has a Cluster.
type agentStatus struct {
	Name, User, ClusterNamespace    string
	Present, Removed, UpdateCluster bool
	Lacks, Excess                   []string
}

func agentsOn(t testing.TB, client kubernetes.Interface) []agentStatus {
	t.Helper()
	members, err := fleet.List(t.Context(), client, fleet.RightsPart, fleet.ClusterPart)
	if !request.IsFake(client) {
		tu.Check(t, err)
	}
	agents := []agentStatus{}
	for _, m := range members {
		if r := m.Rights; r != nil {
			agents = append(agents, agentStatus{m.Name, r.User, r.ClusterNamespace, m.Cluster != nil, r.Removed, r.UpdateCluster, r.Lacks, r.Excess})
		}
	}
	return agents
}
