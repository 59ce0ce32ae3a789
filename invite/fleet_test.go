// The tests of the fleet package that need invitations are here, where they share the control planes.

package invite_test

import (
	"context"
	"slices"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	k8stesting "k8s.io/client-go/testing"

	"github.com/karmadabootstrap/karmada-bootstrap/fleet"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func (p plane) lease(namespace, name string, renewed time.Time) {
	p.namespaces(namespace)
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: coordinationv1.LeaseSpec{RenewTime: &metav1.MicroTime{Time: renewed}}}
	leases := p.client.CoordinationV1().Leases(namespace)
	tu.Must(leases.Create(p.t.Context(), lease, metav1.CreateOptions{}))(p.t)
	p.t.Cleanup(func() { _ = leases.Delete(context.WithoutCancel(p.t.Context()), name, metav1.DeleteOptions{}) })
}

func (p plane) agents() []string {
	var names []string
	for _, agent := range agentsOn(p.t, p.client) {
		if agent.ClusterNamespace != "" {
			names = append(names, agent.Name)
		}
	}
	return names
}

// runAsDeclared runs the task as a caller with just the permissions that it declares.
func (p plane) runAsDeclared(task workflow.Task, opts ...workflow.Option) (workflow.Report, error) {
	p.namespaces("karmada-cluster", "karmada-system")
	caller := p.granted("caller", tu.Must(workflow.Permissions([]workflow.Task{task}))(p.t))
	return workflow.Run(p.t.Context(), tu.Client(p.t, caller), []workflow.Task{task}, opts...)
}

func TestRemoveCancelsTheInvitationAndKeepsTheCluster(t *testing.T) {
	t.Parallel()
	onBoth(t, rbac.None, func(t *testing.T, p plane) {
		a, b := p.invite("a"), p.invite("b")
		pending := p.post(a, agentCSR(t, "a"))
		p.cluster("name: a", "syncMode: Pull")
		report := tu.Must(p.runAsDeclared(fleet.Remove(fleet.RemoveOptions{}, "a", "a")))(t)
		tu.Contains(t, report.String(), a.Command.Token.ID()+" deleted (the open invitation of a)")
		tu.Equal(t, p.tokenIDs(), []string{b.Command.Token.ID()})
		tu.Equal(t, p.agents(), []string{"b"})
		p.getCluster("a")
		p.run(invite.Approver{}.Task())
		tu.Contains(t, p.verdict(pending), "was cancelled")
	})
}

func TestRightsAreRemovedByACallerWhoMayNotReadTokens(t *testing.T) {
	t.Parallel()
	p, _ := inMemory(t, rbac.None)
	p.invite("a")
	caller := p.granted("caller", tu.Must(workflow.Permissions([]workflow.Task{rbac.RemoveAgents(rbac.AgentOptions{}, "a")}))(t))
	_, err := workflow.Run(t.Context(), tu.Client(t, caller), []workflow.Task{fleet.Remove(fleet.RemoveOptions{}, "a")})
	tu.Fails(t, err, "any invitation of these names is still good")
	tu.Equal(t, p.agents(), nil)
}

func TestACallerWhoMayNotListRoleBindingsRemovesWhatItFindsAndFails(t *testing.T) {
	t.Parallel()
	p, _ := inMemory(t, rbac.None)
	p.run(rbac.Agents(rbac.AgentOptions{ClusterNamespace: "elsewhere"}, "a"))
	remove := []workflow.Task{rbac.RemoveAgents(rbac.AgentOptions{}, "a")}
	needs := slices.DeleteFunc(tu.Must(workflow.Permissions(remove))(t), func(p workflow.Permission) bool { return p.Verb == "list" })
	report, err := workflow.Run(t.Context(), tu.Client(t, p.granted("caller", needs)), remove)
	tu.Fails(t, err, "may still read their Secrets")
	tu.Contains(t, report.String(), "ClusterRoleBinding system:karmada:a:agent deleted")
}

func TestAMemberThatIsGoneIsRemovedWithItsCluster(t *testing.T) {
	t.Parallel()
	is(t, workflow.Validate([]workflow.Task{fleet.Remove(fleet.RemoveOptions{DeleteWorkloads: true}, "a")}), workflow.ErrInvalid)
	is(t, workflow.Validate([]workflow.Task{fleet.Remove(fleet.RemoveOptions{}, "A")}), workflow.ErrInvalid)
	onBoth(t, rbac.None, func(t *testing.T, p plane) {
		p.run(rbac.Agents(rbac.AgentOptions{}, "gone", "alive"))
		p.cluster("name: gone", "syncMode: Pull")
		p.cluster("name: alive", "syncMode: Pull")
		p.cluster("name: pushed", "syncMode: Push")
		p.setReady("alive")
		p.lease("karmada-cluster", "gone", time.Now())
		p.lease("karmada-cluster", "alive", time.Now())
		p.lease("karmada-system", "karmada-agent-gone", time.Now())
		works := p.dynamic.Resource(tu.Works).Namespace("karmada-es-gone")
		tu.Must(works.Create(t.Context(), tu.Unstructured(t, `{apiVersion: work.karmada.io/v1alpha1, kind: Work, metadata: {name: web},
			spec: {workload: {manifests: [{kind: Deployment, metadata: {namespace: shop, name: web}}]}}}`), metav1.CreateOptions{}))(t)
		defer func() { tu.Check(t, works.Delete(t.Context(), "web", metav1.DeleteOptions{})) }()

		opts := fleet.RemoveOptions{DeleteCluster: true, Wait: time.Minute}
		report, err := p.runAsDeclared(fleet.Remove(opts, "gone", "alive", "pushed"))
		is(t, err, fleet.ErrWorkloads)
		is(t, err, fleet.ErrStillReady)
		tu.Fails(t, err, "Deployment shop/web", "cluster pushed: it is not in Pull mode")
		tu.Equal(t, report.Entries, []workflow.Entry{})

		opts.DeleteWorkloads = true
		dry := tu.Must(p.runAsDeclared(fleet.Remove(opts, "gone"), workflow.DryRun()))(t)
		report = tu.Must(p.runAsDeclared(fleet.Remove(opts, "gone")))(t)
		tu.Equal(t, report.Entries, dry.Entries)
		tu.Contains(t, report.String(), "Cluster gone deleted (", "nothing is deleted on the member)\n    - Deployment shop/web", "Lease karmada-cluster/gone deleted", "Lease karmada-system/karmada-agent-gone deleted")
		tu.Omits(t, report.String(), "alive")
		tu.Equal(t, p.agents(), []string{"alive"})
		tu.Equal(t, p.run(fleet.Remove(opts, "gone")).Changed(), false)
	})
}

func TestRemoveSaysWhatHoldsACluster(t *testing.T) {
	t.Parallel()
	p, _ := inMemory(t, rbac.None)
	p.cluster("name: a, finalizers: [karmada.io/cluster-controller]", "syncMode: Pull")
	_, err := workflow.Run(t.Context(), p.client, []workflow.Task{fleet.Remove(fleet.RemoveOptions{DeleteCluster: true, Wait: time.Second}, "a")})
	tu.Fails(t, err, "cluster a is still being deleted", "karmada-controller-manager")
}

func TestPruneTakesOnlyWhatDepartedMembersLeft(t *testing.T) {
	t.Parallel()
	onBoth(t, rbac.None, func(t *testing.T, p plane) {
		p.run(rbac.Agents(rbac.AgentOptions{}, "joined", "left", "waiting"))
		p.cluster("name: joined", "syncMode: Pull")
		p.lease("karmada-system", "karmada-agent-left", time.Now())
		for _, name := range []string{"karmada-es-left", "karmada-es-joined"} {
			tu.Check(t, p.client.CoreV1().Namespaces().Delete(t.Context(), name, metav1.DeleteOptions{}))
		}
		report := tu.Must(p.runAsDeclared(fleet.Prune()))(t)
		tu.Contains(t, report.String(), "ClusterRoleBinding system:karmada:left:agent deleted", "Lease karmada-system/karmada-agent-left deleted")
		tu.Equal(t, p.agents(), []string{"joined", "waiting"})
		tu.Equal(t, p.run(fleet.Prune()).Changed(), false)
	})
}

func TestPruneDeletesNothingWhileClustersCannotBeListed(t *testing.T) {
	t.Parallel()
	p, s := inMemory(t, rbac.None)
	p.run(rbac.Agents(rbac.AgentOptions{}, "a"))
	tu.Check(t, p.client.CoreV1().Namespaces().Delete(t.Context(), "karmada-es-a", metav1.DeleteOptions{}))
	s.PrependReactor("list", "clusters", func(k8stesting.Action) (bool, runtime.Object, error) {
		return true, nil, apierrors.NewServiceUnavailable("the aggregated server is down")
	})
	report, err := workflow.Run(t.Context(), p.client, []workflow.Task{fleet.Prune()}, workflow.RetryFor(0))
	tu.Fails(t, err, "cannot tell who has left", "aggregated server is down")
	tu.Equal(t, report.Entries, []workflow.Entry{})
}

func TestFleet(t *testing.T) {
	t.Parallel()
	onBoth(t, rbac.None, func(t *testing.T, p plane) {
		expired, open, used := p.invite("expired"), p.invite("open"), p.invite("used")
		p.patchToken(expired, expire)
		p.decided(used, agentCSR(t, "used"))
		p.cluster("name: used", "syncMode: Pull, id: x")
		p.setReady("used")
		beat := time.Now().Truncate(time.Second)
		p.lease("karmada-cluster", "used", beat)
		p.lease("karmada-cluster", "no-member", beat)

		var traffic tu.Traffic
		members := tu.Must(fleet.List(t.Context(), traffic.Client(t, p.granted("viewer", fleet.ListPermissions()))))(t)
		traffic.Take().Within(t, 9, 0)
		unbound := &fleet.Rights{ClusterNamespace: "karmada-cluster"}
		status := func(invitation invite.Invitation, state fleet.State) *fleet.Invitation {
			return &fleet.Invitation{TokenID: invitation.Command.Token.ID(), State: state, Expires: invitation.Expires}
		}
		expired.Expires = time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC)
		tu.Equal(t, members, []fleet.Member{
			{Name: "expired", Rights: unbound, Invitation: status(expired, fleet.Expired)},
			{Name: "open", Rights: unbound, Invitation: status(open, fleet.Open)},
			{Name: "used", Rights: &fleet.Rights{User: rbac.AgentUser("used"), ClusterNamespace: "karmada-cluster"}, Invitation: status(used, fleet.Used), Heartbeat: &beat, Cluster: &fleet.Cluster{
				ID: "x", SyncMode: "Pull", Created: p.getCluster("used").GetCreationTimestamp().Time, Ready: metav1.Condition{Type: "Ready", Status: metav1.ConditionTrue},
			}},
		})

		members, err := fleet.List(t.Context(), tu.Client(t, p.granted("outsider", fleet.ListPermissions(fleet.ClusterPart))))
		tu.Fails(t, err, "list clusterrole", "list leases", "list secrets", "list configmaps")
		tu.Equal(t, members[0].Cluster.ID, "x")
	})
}
