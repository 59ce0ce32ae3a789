package invite_test

import (
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	k8stesting "k8s.io/client-go/testing"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const oldSpec = `syncMode: Pull, id: old, apiEndpoint: "https://old.example", proxyURL: "http://proxy.example", provider: kept, region: west,
	taints: [{key: gpu, effect: NoSchedule}], secretRef: {namespace: karmada-cluster, name: a}, impersonatorSecretRef: {namespace: karmada-cluster, name: bystander}`

// joined makes what the first agent of the cluster a leaves on the control plane.
func (p plane) joined() {
	p.run(rbac.Agents(rbac.AgentOptions{}, "a"))
	p.cluster("name: a, labels: {tier: gold}", oldSpec)
	p.store("a", "a-impersonator", "bystander")
}

func (p plane) store(names ...string) {
	for _, name := range names {
		tu.Must(p.client.CoreV1().Secrets("karmada-cluster").Create(p.t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}))(p.t)
	}
}

func (p plane) credentials() []string {
	var names []string
	for _, secret := range tu.Must(p.client.CoreV1().Secrets("karmada-cluster").List(p.t.Context(), metav1.ListOptions{}))(p.t).Items {
		names = append(names, secret.Name)
	}
	return names
}

func csrFrom(t testing.TB, id string) tu.CSR {
	csr := agentCSR(t, "a")
	agentcsr.SetCluster(csr.CertificateSigningRequest, agentcsr.Cluster{ID: id, APIEndpoint: "https://new.example", Region: "east"})
	return csr
}

func (p plane) rejoin() invite.Invitation {
	p.t.Helper()
	invitation, _ := p.create(invite.Options{Cluster: "a", Rejoin: true})
	return invitation
}

func TestARebuiltMemberGetsItsClusterWithLabelsAndTaints(t *testing.T) {
	t.Parallel()
	onBoth(t, rbac.Confined, func(t *testing.T, p plane) {
		p.joined()
		before, invitation := p.getCluster("a"), p.rejoin()
		tu.Equal(t, invitation.Register, false)
		tu.Contains(t, p.decided(invitation, tu.NewCSR(t, tu.Generator)), "Denied", "to rejoin gives no generator certificate")

		name := p.post(invitation, csrFrom(t, "new"))
		approver := tu.Client(t, p.granted("approver", invite.ApproverPermissions("karmada-cluster")))
		dry := tu.Must(workflow.Run(t.Context(), approver, []workflow.Task{invite.Approver{}.Task()}, workflow.DryRun()))(t)
		tu.Equal(t, p.getCluster("a"), before)
		report := tu.Must(workflow.Run(t.Context(), approver, []workflow.Task{invite.Approver{}.Task()}))(t)
		tu.Equal(t, report.Entries, dry.Entries)
		tu.Contains(t, report.String(), `~ its ID from "old" to "new"`)
		tu.Equal(t, p.verdict(name), "Approved: the agent of a")

		after := p.getCluster("a")
		tu.Equal(t, after.GetUID(), before.GetUID())
		tu.Equal(t, after.GetLabels(), before.GetLabels())
		tu.Equal(t, after.Object["spec"], tu.Unstructured(t, `{kind: Cluster, spec: {syncMode: Pull, id: new, apiEndpoint: "https://new.example", proxyURL: "", provider: kept, region: east,
			taints: [{key: gpu, effect: NoSchedule}], secretRef: {namespace: karmada-cluster, name: a}, impersonatorSecretRef: {namespace: karmada-cluster, name: a-impersonator}}}`).Object["spec"])
		tu.Equal(t, p.credentials(), []string{"bystander"})
		tu.Contains(t, p.decided(invitation, csrFrom(t, "third")), "has been used")
		tu.Equal(t, p.getCluster("a"), after)
	})
}

func TestOnlyAnInvitationToRejoinTouchesACluster(t *testing.T) {
	t.Parallel()
	onBoth(t, rbac.None, func(t *testing.T, p plane) {
		early := p.invite("a")
		p.joined()
		before := p.getCluster("a")
		tu.Contains(t, p.decided(early, csrFrom(t, "new")), "has taken the name")
		_, report, err := invite.Create(t.Context(), p.client, invite.Options{Cluster: "a"})
		is(t, err, invite.ErrTaken)
		tu.Omits(t, err.Error(), "--")
		tu.Equal(t, report.Entries, nil)

		// A CSR that does not say where it is from only replaces an expired certificate.
		tu.Contains(t, p.decided(p.rejoin(), agentCSR(t, "a")), "Approved")
		// So does one from the same cluster, unless it starts an agent.
		tu.Contains(t, p.decided(p.rejoin(), csrFrom(t, "old")), "Approved")
		tu.Equal(t, p.getCluster("a"), before)
		tu.Equal(t, p.credentials(), []string{"a", "a-impersonator", "bystander"})
	})
}

func TestAHandoverThatCannotWorkLeavesTheInvitationGood(t *testing.T) {
	t.Parallel()
	p, s := inMemory(t, rbac.None)
	p.cluster("name: b", "syncMode: Pull, id: of-b")
	p.cluster("name: a, finalizers: [example.com/hold]", "syncMode: Push")
	invitation, report := p.create(invite.Options{Cluster: "a", Rejoin: true})
	tu.Contains(t, report.String(), "not in Pull mode")
	tu.Contains(t, p.decided(invitation, csrFrom(t, "not a UID")), "Denied", "its annotation")
	tu.Contains(t, p.decided(invitation, csrFrom(t, "of-b")), "Denied", `a member already, as "b"`)
	tu.Contains(t, p.decided(invitation, csrFrom(t, "new")), "Denied", "not in Pull mode")
	tu.Check(t, p.dynamic.Resource(tu.Clusters).Delete(t.Context(), "a", metav1.DeleteOptions{}))
	tu.Contains(t, p.decided(invitation, csrFrom(t, "new")), "Denied", "being deleted")
	tu.Must(p.dynamic.Resource(tu.Clusters).Patch(t.Context(), "a", types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`), metav1.PatchOptions{}))(t)

	down := true
	s.PrependReactor("list", "clusters", func(k8stesting.Action) (bool, runtime.Object, error) {
		return down, nil, apierrors.NewServiceUnavailable("the aggregated server is down")
	})
	name := p.post(invitation, csrFrom(t, "new"))
	_, err := workflow.Run(t.Context(), p.client, []workflow.Task{invite.Approver{}.Task()}, workflow.RetryFor(0))
	tu.Fails(t, err, "aggregated server is down")
	tu.Equal(t, p.verdict(name), "Pending")
	down = false
	p.run(invite.Approver{}.Task())
	tu.Contains(t, p.verdict(name), "Approved")
}

func TestARepeatedHandoverSparesTheNewCredentials(t *testing.T) {
	t.Parallel()
	onBoth(t, rbac.None, func(t *testing.T, p plane) {
		p.joined()
		p.setReady("a")
		invitation, report := p.create(invite.Options{Cluster: "a", Rejoin: true})
		tu.Contains(t, report.String(), "still Ready")
		name := p.post(invitation, csrFrom(t, "new"))
		p.crashAfter(http.MethodPatch)
		tu.Equal(t, p.verdict(name), "Pending")

		tu.Check(t, p.client.CoreV1().Secrets("karmada-cluster").Delete(t.Context(), "a", metav1.DeleteOptions{}))
		p.store("a")
		p.run(invite.Approver{}.Task())
		tu.Contains(t, p.verdict(name), "Approved")
		tu.Equal(t, p.credentials(), []string{"a", "bystander"})
	})
}

func TestAnInvitationWithoutTheNewerAnnotationsStillWorks(t *testing.T) {
	t.Parallel()
	p, _ := inMemory(t, rbac.None)
	p.joined()
	old := p.rejoin()
	p.patchToken(old, `{"metadata": {"annotations": null}}`)
	tu.Contains(t, p.decided(old, csrFrom(t, "new")), "Approved")
	tu.Equal(t, p.credentials(), []string{"bystander"})
	next := p.rejoin()
	tu.Equal(t, p.tokenIDs(), []string{next.Command.Token.ID()})
}
