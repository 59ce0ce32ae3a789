package invite_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	k8stesting "k8s.io/client-go/testing"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestRequestsForAHundredInvitations(t *testing.T) {
	tu.Slow(t)
	t.Parallel()
	countRequests(t, 100)
}

func TestLongRequestsForAThousandInvitations(t *testing.T) {
	tu.Long(t)
	countRequests(t, 1000)
}

func countRequests(t *testing.T, invited int) {
	p, _ := inMemory(t, rbac.None, bootstraptest.NoBootstrapSigner)
	var traffic tu.Traffic
	client, names := traffic.Client(t, p.admin), numbered(invited)
	for _, round := range []string{"first", "again"} {
		var invitations []invite.Invitation
		tu.Must(invite.CreateAll(t.Context(), client, invite.Options{}, names, func(made []invite.Invitation, _ workflow.Report) error {
			invitations = made
			return nil
		}))(t)
		requests := traffic.Take()
		t.Logf("%s: %d requests, %d lists", round, len(requests), requests.Count("list"))
		if lists, others := requests.Count("list"), len(requests)-requests.Writes(); lists > 20 || others > 60 {
			t.Errorf("%s: %d lists, and %d reads in all", round, lists, others)
		}
		tu.Equal(t, len(p.tokenIDs()), len(names))
		for i, invitation := range invitations {
			tu.Equal(t, invitation.Command.ClusterName, names[i])
		}
	}
}

func TestEveryInvitationOfABatchWorksAtOnce(t *testing.T) {
	t.Parallel()
	onBoth(t, rbac.None, func(t *testing.T, p plane) {
		var traffic tu.Traffic
		invitations := tu.Must(createAll(t.Context(), traffic.Client(t, p.admin), invite.Options{}, numbered(40)))(t)
		clusterInfo := tu.Must(clusterinfo.Get(t.Context(), p.client))(t)
		for _, invitation := range invitations {
			tu.Check(t, clusterinfo.VerifySignature(clusterInfo, invitation.Command.Token))
			p.post(invitation, agentCSR(t, invitation.Command.ClusterName))
		}
		if lists := traffic.Take().Count("list"); lists > 14 {
			t.Errorf("%d lists", lists)
		}
	})
}

// What is requested does not depend on the fleet's size, so a small one shows it.
func TestOneInvitationListsNoRBAC(t *testing.T) {
	t.Parallel()
	onBoth(t, rbac.None, func(t *testing.T, p plane) {
		p.run(rbac.Agents(rbac.AgentOptions{}, numbered(5)...), rbac.Agents(rbac.AgentOptions{ClusterNamespace: "members"}, "moved"))
		p.cluster("name: moved", "syncMode: Pull, secretRef: {namespace: members, name: moved}")
		var traffic tu.Traffic
		client := traffic.Client(t, p.admin)
		for name, namespace := range map[string]string{"newcomer": "karmada-cluster", "member-3": "karmada-cluster", "moved": "members"} {
			invitations := tu.Must(createAll(t.Context(), client, invite.Options{Rejoin: name == "moved"}, []string{name}))(t)
			tu.Equal(t, invitations[0].Command.ClusterNamespace, namespace)
			tu.Omits(t, strings.Join(traffic.Take(), "\n"), "list /apis/rbac", "list /apis/cluster")
		}
	})
}

// withPlainTokens has the server list n live plain tokens, without the cost of storing them.
func withPlainTokens(t *testing.T, s *bootstraptest.Server, n int) {
	var list corev1.SecretList
	for i := range n {
		token := tu.Must(tokens.Parse(fmt.Sprintf("%06d.0123456789abcdef", i)))(t)
		list.Items = append(list.Items, *tu.Must(tokens.Ensure(tokens.Spec{Token: token}).Objects())(t)[0].(*corev1.Secret))
	}
	s.PrependReactor("list", "secrets", func(action k8stesting.Action) (bool, runtime.Object, error) {
		return action.(k8stesting.ListAction).GetListRestrictions().Labels.Empty(), &list, nil
	})
}

// tokenLimit is the one that docs/reference/command-line.md states.
const tokenLimit = 10_000

func TestTokensAreRefusedPastTheLimitAndTheWarningStaysShort(t *testing.T) {
	t.Parallel()
	p, s := inMemory(t, rbac.Confined)
	withPlainTokens(t, s, tokenLimit-1)
	_, err := createAll(t.Context(), p.client, invite.Options{}, []string{"a", "b"})
	is(t, err, invite.ErrTooManyTokens)
	tu.Fails(t, err, "9999 are live, 2 more", "limit is 10000")
	tu.Equal(t, agentsOn(t, p.client), []agentStatus{})

	_, report := p.create(invite.Options{Cluster: "a"})
	tu.Equal(t, report.Warnings, []string{"plain tokens bypass invitations, since they can claim any name; delete " +
		"000000, 000001, 000002, 000003, 000004, 000005, 000006, 000007, 000008, 000009 and 9989 more"})
}

func TestClusterInfoHoldsTheSignaturesOfTheLimit(t *testing.T) {
	t.Parallel()
	p := onServer(t, tu.Shared(t), rbac.None)
	id := p.invite("a").Command.Token.ID()
	// The signer would take strange signatures out of the real one.
	full := tu.Must(clusterinfo.Get(t.Context(), p.client))(t)
	full.ObjectMeta = metav1.ObjectMeta{Name: "full"}
	signature := full.Data["jws-kubeconfig-"+id]
	tu.Equal(t, len(signature), 85)
	configMaps := p.client.CoreV1().ConfigMaps("default")
	full = tu.Must(configMaps.Create(t.Context(), full, metav1.CreateOptions{}))(t)
	sign := func(n int) (*corev1.ConfigMap, error) {
		for i := range n {
			full.Data[fmt.Sprintf("jws-kubeconfig-%06d", i)] = signature
		}
		return configMaps.Update(t.Context(), full, metav1.UpdateOptions{})
	}
	full.Data["kubeconfig"] += strings.Repeat("#", 140_000*4/3)
	full = tu.Must(sign(tokenLimit))(t)
	_, err := sign(tokenLimit + 200)
	tu.Fails(t, err, "1048576")
}
