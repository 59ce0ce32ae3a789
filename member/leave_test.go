package member_test

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// propagate has the agent put a ConfigMap on the member.
func (w *world) propagate(name string) {
	w.Helper()
	tu.CreateWork(w, w.karmada, "a", name)
	tu.Eventually(w, func() error { return w.workload(name) })
}

func (w *world) workload(name string) error {
	_, err := w.member.CoreV1().ConfigMaps("default").Get(w.Context(), name, metav1.GetOptions{})
	return err
}

// leftovers names what the member has of Karmada.
func (w *world) leftovers() []string {
	var names []string
	client := tu.Must(dynamic.NewForConfig(w.memberConfig))(w)
	for _, resource := range []string{"secrets.v1.", "serviceaccounts.v1.", "deployments.v1.apps", "clusterroles.v1.rbac.authorization.k8s.io", "clusterrolebindings.v1.rbac.authorization.k8s.io"} {
		gvr, _ := schema.ParseResourceArg(resource)
		for _, obj := range tu.Must(client.Resource(*gvr).List(w.Context(), metav1.ListOptions{}))(w).Items {
			if strings.Contains(obj.GetName(), "karmada") {
				names = append(names, obj.GetKind()+" "+obj.GetName())
			}
		}
	}
	return names
}

func (w *world) leaves(namespace string) {
	w.propagate("web")
	w.propagate("kept")
	works := w.karmada.Resource(tu.Works).Namespace("karmada-es-a")
	tu.Must(works.Patch(w.Context(), "kept", types.MergePatchType, []byte(`{"spec": {"preserveResourcesOnDeletion": true}}`), metav1.PatchOptions{}))(w)
	before := w.leftovers()

	opts := member.LeaveOptions{Namespace: namespace}
	unchanged(w, w.fails(member.Leave(opts), member.ErrWorkloads, "a has 1:\n", "ConfigMap default/web"))
	opts.DeleteWorkloads = true
	dry := w.run(member.Leave(opts), workflow.DryRun())
	tu.Check(w, w.workload("web"))
	tu.Equal(w, w.leftovers(), before)

	report := w.run(member.Leave(opts))
	tu.Equal(w, report.Entries, dry.Entries)
	var order []string
	for _, entry := range report.Entries {
		order = append(order, entry.Kind)
	}
	tu.Equal(w, append(order[:3:3], order[len(order)-1]), []string{"Work", "Work", "Cluster", "Secret"})
	tu.Fails(w, w.workload("web"), "not found")
	tu.Check(w, w.workload("kept"))
	tu.Equal(w, w.leftovers(), nil)
	tu.Equal(w, len(tu.Must(w.karmada.Resource(tu.Clusters).List(w.Context(), metav1.ListOptions{}))(w).Items), 0)
	unchanged(w, w.run(member.Leave(opts)))
}

func TestLeave(t *testing.T) {
	w := inMemory(t)
	w.joined(member.Options{Namespace: "agents"})
	w.fails(member.Leave(member.LeaveOptions{}), member.ErrOtherNamespace)
	w.fails(member.Leave(member.LeaveOptions{MemberOnly: true, DeleteWorkloads: true, Timeout: -1, Namespace: "A"}), workflow.ErrInvalid, "member only", "negative", `"A"`)
	w.leaves("agents")
}

func TestLeaveGoesOnWhereItStopped(t *testing.T) {
	tu.Slow(t)
	w := inMemory(t)
	stop := w.joined(member.Options{})
	w.propagate("web")
	stop()
	clusters := w.karmada.Resource(tu.Clusters)
	patch := func(patch string, subresources ...string) {
		tu.Must(clusters.Patch(t.Context(), "a", types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresources...))(t)
	}
	leave := func(progress func(string)) workflow.Task {
		return member.Leave(member.LeaveOptions{DeleteWorkloads: true, Progress: progress})
	}
	tu.Fails(t, w.stuck("waiting for the agent", leave), "has not finished the deletion of 1 Works")
	patch(`{"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}`, "status")
	w.fails(leave(nil), member.ErrNotReady, "only a working agent")

	tu.RunAgents(t, w.memberConfig, tu.StandInAgent)
	w.run(deploy(member.Options{}))
	patch(`{"metadata": {"finalizers": ["karmada.io/cluster-controller"]}}`)
	tu.Fails(t, w.stuck("waiting for Karmada", leave), "still has the finalizers")
	patch(`{"metadata": {"finalizers": null}}`)
	w.run(member.Leave(member.LeaveOptions{}))
	tu.Equal(t, w.leftovers(), nil)
}

func TestLeaveWithoutTheControlPlane(t *testing.T) {
	t.Run("the admin has removed the agent", func(t *testing.T) {
		w := inMemory(t)
		w.joined(member.Options{})
		w.admin(rbac.RemoveAgents(rbac.AgentOptions{}, "a"))
		tu.Contains(t, w.run(member.Leave(member.LeaveOptions{})).String(), "rights were removed")
		tu.Equal(t, w.leftovers(), nil)
	})
	t.Run("it cannot be reached", func(t *testing.T) {
		w := inMemory(t)
		w.joined(member.Options{})
		w.propagate("web")
		creds := w.read("").Credentials
		creds.ProxyURL = tu.NewProxy(t).URL.String()
		w.run(creds.SecretTask("karmada-system"))
		unchanged(t, w.fails(member.Leave(member.LeaveOptions{DeleteWorkloads: true}), join.ErrUnproven))
		tu.Check(t, w.member.CoreV1().Secrets("karmada-system").Delete(t.Context(), join.SecretName, metav1.DeleteOptions{}))
		w.fails(member.Leave(member.LeaveOptions{}), member.ErrNoCredentials)
		w.run(member.Leave(member.LeaveOptions{MemberOnly: true}))
		tu.Equal(t, w.leftovers(), nil)
		tu.Check(t, w.workload("web"))
		w.cluster()
	})
}

func TestLeaveSparesTheAccountsOfAClusterInPushMode(t *testing.T) {
	w := inMemory(t)
	w.joined(member.Options{})()
	tu.Must(w.karmada.Resource(tu.Clusters).Patch(t.Context(), "a", types.MergePatchType, []byte(`{"spec": {"syncMode": "Push"}}`), metav1.PatchOptions{}))(t)
	report := w.run(member.Leave(member.LeaveOptions{})).String()
	tu.Contains(t, report, "Cluster a kept (it is in Push mode", "Deployment karmada-system/karmada-agent deleted")
	tu.Omits(t, report, "karmada-impersonator", "karmada-cluster/karmada-a")
}

func TestOtherArgumentsKeepWhatAnAgentReports(t *testing.T) {
	w := inMemory(t)
	w.joined(member.Options{})()
	for _, arg := range []string{"--report-secrets=KubeCredentials,KubeImpersonator", "--v=4"} {
		w.run(member.Deploy(member.DeployOptions{Agent: member.Options{ExtraArgs: []string{arg}}}))
	}
	tu.Contains(t, strings.Join(w.read("").Deployment.Spec.Template.Spec.Containers[0].Command, " "), "--v=4", "--report-secrets=KubeCredentials,KubeImpersonator")

	tu.Fails(t, member.Options{APIProxy: "http://user:password@proxy.example"}.Validate(), "holds credentials")
}
