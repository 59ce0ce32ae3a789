package doctor_test

import (
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/doctor"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// This takes minutes, since it waits for real heartbeats to stop. Run it with -v to read the reports.
func TestWithKarmadasOwnPrograms(t *testing.T) {
	karmada, ctx := tu.StartKarmada(t), t.Context()
	p := onReal(t, karmada.ControlPlane).prepare("")
	var approver sync.WaitGroup
	approver.Go(func() { _ = invite.Approver{}.Run(ctx, p.Client) })
	t.Cleanup(approver.Wait)

	start := func() (*tu.ControlPlane, func()) {
		cluster := tu.Start(t, tu.Options{NotKarmada: true, Controllers: "serviceaccount-token"})
		return cluster, tu.RunAgents(t, cluster.Admin(), tu.NewRealAgent(t).Run)
	}
	cluster, stop := start()
	onMember := func(task workflow.Task) { tu.Must(workflow.Run(ctx, cluster.Client, []workflow.Task{task}))(t) }
	joinBy := func(command bootstrap.Command, wait time.Duration) workflow.Task {
		return member.Join(member.JoinOptions{
			Join:  join.Options{Endpoint: command.Info.Server, Token: command.Token, ClusterName: "a", CA: command.Info.CA},
			Agent: member.Options{Image: agentImage, Region: "north"}, Outputs: join.Outputs{Overwrite: true}, Wait: wait,
		})
	}
	show := func(opts doctor.Options) answer {
		t.Helper()
		found := p.doctor(opts)
		t.Log("\n", found.Report)
		return found
	}
	examine := func() answer { return show(doctor.Options{Member: cluster.Admin(), Timeout: ample}) }
	healthy := func() {
		t.Helper()
		onMember(member.Deploy(member.DeployOptions{Wait: 3 * time.Minute}))
		p.awaitHeartbeat("a", func(age time.Duration) bool { return age < 15*time.Second })
		examine().clean()
		show(p.naming("a")).clean()
	}
	silent := func() { p.awaitHeartbeat("a", func(age time.Duration) bool { return age > 65*time.Second }) }

	// The invitation only prepares the control plane. A plain token gives the user name that a later one gets too.
	p.invite(invite.Options{Cluster: "a"})
	onMember(joinBy(p.command(), 3*time.Minute))
	healthy()
	show(p.probing(ample)).clean().has("probe", doctor.OK, "a new token").has("probe", doctor.OK, "a new invitation")

	p.Delete(t, tu.Named("RoleBinding", "karmada-es-a", "system:karmada:a:agent-work"))
	p.settle()
	examine().has("rights", doctor.Fail, "agent add system:karmada:agent:a")
	p.sick("a", "lacks rights", "agent add a")
	p.addRights("a")

	deployments := cluster.Client.AppsV1().Deployments("karmada-system")
	moved := strings.ReplaceAll(cluster.Kubectl(t, "", "-n", "karmada-system", "get", "deployment", "karmada-agent", "-o", "jsonpath={.spec}"), "=north", "=south")
	tu.Must(deployments.Patch(ctx, "karmada-agent", types.MergePatchType, []byte(`{"spec": `+moved+"}"), metav1.PatchOptions{}))(t)
	silent()
	show(p.asAdmin()).has("agents", doctor.Warn, "member a is down", "another region", "doctor --member")
	examine().has("identity", doctor.Fail, `"north" to "south"`, "agent add system:karmada:agent:a --update-cluster").has("heartbeat", doctor.Fail)
	p.run(rbac.Agents(rbac.AgentOptions{UpdateCluster: true}, "a"))
	p.settle()
	healthy()

	// The rebuilt cluster first joins with a plain token, which cannot take the Cluster over.
	stop()
	cluster.Stop()
	cluster, _ = start()
	_, err := workflow.Run(ctx, cluster.Client, []workflow.Task{joinBy(p.command(), 0)})
	if !errors.Is(err, member.ErrRebuilt) {
		t.Fatalf("got %v, want ErrRebuilt", err)
	}
	silent()
	show(p.naming("a")).has("cluster-name", doctor.Fail, "the cluster was rebuilt", "invite a --rejoin").omits("region")
	examine().has("identity", doctor.Fail, "rebuilt", "invite a --rejoin")
	onMember(joinBy(p.invite(invite.Options{Cluster: "a", Rejoin: true}), 3*time.Minute))
	healthy()

	p.invite(invite.Options{Cluster: "b"})
	karmada.StopAggregatedServer()
	p.awaitClusterAPI("")
	show(p.probing(brief)).has("cluster-api", doctor.Fail).has("probe", doctor.Fail, "invitation", "karmada-aggregated-apiserver").omits("approve --watch")
	examine().has("identity", doctor.Fail, "karmada-aggregated-apiserver")
	karmada.StartAggregatedServer(t)
	show(p.probing(ample)).has("probe", doctor.OK, "a new invitation")
	p.memberJoins()
}

func (p plane) awaitHeartbeat(name string, done func(age time.Duration) bool) {
	p.t.Helper()
	tu.Eventually(p.t, func() error {
		lease, err := p.Client.CoordinationV1().Leases("karmada-cluster").Get(p.t.Context(), name, metav1.GetOptions{})
		if err == nil && !done(time.Since(lease.Spec.RenewTime.Time)) {
			time.Sleep(time.Second)
			return errors.New("the heartbeat is from " + lease.Spec.RenewTime.String())
		}
		return err
	})
}
