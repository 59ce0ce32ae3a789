package doctor_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/doctor"
	"github.com/karmadabootstrap/karmada-bootstrap/fleet"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func (p plane) addRights(names ...string) {
	p.t.Helper()
	p.run(rbac.Agents(rbac.AgentOptions{}, names...))
	p.settle()
}

// addMember leaves what a healthy agent does.
func (p plane) addMember(name string) {
	p.t.Helper()
	p.addRights(name)
	p.CreateCluster(p.t, name)
	p.patchCluster(name, fmt.Sprintf(`{"spec": {"id": "id-of-%[1]s", "secretRef": {"namespace": "karmada-cluster", "name": "%[1]s"},
"impersonatorSecretRef": {"namespace": "karmada-cluster", "name": "%[1]s-impersonator"}}}`, name))
	p.reports(name, metav1.ConditionTrue, 0)
}

func (p plane) patchCluster(name, patch string, subresource ...string) {
	p.t.Helper()
	tu.Must(p.Dynamic.Resource(tu.Clusters).Patch(p.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...))(p.t)
}

// reports sets the Ready condition, and the age of the heartbeat.
func (p plane) reports(name string, ready metav1.ConditionStatus, ago time.Duration) {
	p.t.Helper()
	p.patchCluster(name, fmt.Sprintf(`{"status": {"conditions": [{"type": "Ready", "status": %q, "reason": "Test", "message": "so it is", "lastTransitionTime": "2020-01-01T00:00:00Z"}]}}`, ready), "status")
	p.renewed("karmada-cluster", name, ago)
}

// recordCertificate stores what the approver does when it sees a certificate issued.
func (p plane) recordCertificate(name string, notBefore, notAfter time.Time) {
	p.run(workflow.Objects("record", &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "karmada-es-" + name, Name: "karmada-bootstrap-certificate"},
		Data:       map[string]string{"notBefore": notBefore.Format(time.RFC3339), "notAfter": notAfter.Format(time.RFC3339), "issuer": "CN=test"},
	}))
}

// sick wants a warning from plain doctor, and a failure with the member's name.
func (p plane) sick(name string, phrases ...string) {
	p.t.Helper()
	phrases = append(phrases, "member "+name)
	p.doctor(p.asAdmin()).has("agents", doctor.Warn, phrases...).omits("member healthy").healthy()
	p.doctor(p.naming(name)).has("cluster-name", doctor.Fail, phrases...).omits("is taken")
}

func TestARemovedMemberIsShownAsRemoved(t *testing.T) {
	p := quickPlane(t)
	p.addMember("a")
	p.run(fleet.Remove(fleet.RemoveOptions{}, "a"))
	p.reports("a", metav1.ConditionUnknown, time.Hour)
	p.doctor(p.asAdmin()).has("agents", doctor.Warn, "member a was removed", "--delete-cluster").omits("agent add")
	p.doctor(p.naming("a")).has("cluster-name", doctor.Fail, "member a was removed", "invite a --rejoin").omits("agent add")

	p.run(fleet.Remove(fleet.RemoveOptions{DeleteCluster: true}, "a"))
	p.doctor(p.asAdmin()).has("agents", doctor.OK).has("generator", doctor.OK)
	p.doctor(p.naming("a")).has("cluster-name", doctor.Fail, "member a was removed", "invite a --deploy").omits("agent add")

	// As when YAML that still has the agent is applied.
	p.run(workflow.Objects("yaml", tu.Must(rbac.AgentObjects(rbac.AgentOptions{}, "a"))(t)...))
	p.doctor(p.asAdmin()).has("agents", doctor.Fail, "member a was removed, and has rights again", "agent remove a")
}

func TestTheFixForLostRightsNamesTheAgentsOwnUser(t *testing.T) {
	const user = "system:karmada:agent:a:abc123"
	p := quickPlane(t)
	p.addRights(user)
	p.addMember("a")
	p.doctor(p.naming("a")).has("cluster-name", doctor.OK)
	p.recordCertificate("a", time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0))
	tu.Must(p.Client.CoreV1().ConfigMaps("karmada-es-a").Patch(t.Context(), "karmada-bootstrap-certificate", types.MergePatchType, []byte(`{"data": {"user": "`+user+`"}}`), metav1.PatchOptions{}))(t)
	p.run(rbac.RemoveAgents(rbac.AgentOptions{}, "a"))
	p.doctor(p.naming("a")).has("cluster-name", doctor.Fail, "lacks rights", "agent add "+user)
}

func TestMembersThatAreDown(t *testing.T) {
	p := quickPlane(t)
	p.addMember("healthy")
	p.addMember("a")
	well := func() {
		t.Helper()
		p.doctor(p.naming("a")).clean().has("cluster-name", doctor.OK, "is Ready")
	}
	well()
	now := time.Now()
	down := func() { p.reports("a", metav1.ConditionUnknown, time.Hour) }
	up := func() {
		p.reports("healthy", metav1.ConditionTrue, 0)
		p.reports("a", metav1.ConditionTrue, 0)
	}

	// A rebuilt cluster and a changed region leave no other trace.
	down()
	p.sick("a", "is down, with its last heartbeat 60m ago", "not running", "certificate has expired", "rebuilt", "region", "doctor --member")
	p.doctor(p.naming("a")).omits("--update-cluster", "--rejoin")
	p.reports("a", metav1.ConditionTrue, time.Hour)
	p.sick("a", "the member's clock")
	p.reports("a", metav1.ConditionFalse, 0)
	p.sick("a", "is not Ready", "so it is")

	up()
	p.Delete(t, tu.Named("RoleBinding", "karmada-es-a", "system:karmada:a:agent-work"))
	p.sick("a", "lacks rights", "agent-work", "agent add a")
	p.addRights("a")
	well()

	down()
	p.removeNamespace("karmada-system")
	p.sick("a", "karmada-system, which holds its leader election Lease, is missing", "kubectl create namespace karmada-system")
	p.Create(t, tu.Named("Namespace", "", "karmada-system"))
	p.doctor(p.naming("a")).omits("karmada-system")

	up()
	p.terminateNamespace("karmada-es-a")
	p.sick("a", "karmada-es-a, which holds its Works, is terminating", "once it is gone, karmada-bootstrap agent add a")
	p.removeNamespace("karmada-es-a")
	p.sick("a", "karmada-es-a, which holds its Works, is missing")
	p.addRights("a")
	well()

	// An agent that outlives its recorded certificate has renewed it.
	up()
	p.recordCertificate("a", now.AddDate(-1, 0, 0), now.Add(-30*time.Minute))
	well()
	p.recordCertificate("a", now.AddDate(-1, 0, 0), now.AddDate(0, 0, 20))
	p.doctor(p.naming("a")).has("cluster-name", doctor.Warn, "expires in 19d", "member renew").healthy()
	p.doctor(p.asAdmin()).has("agents", doctor.Warn, "member a", "expires in 19d")
	down()
	p.recordCertificate("a", now.AddDate(-1, 0, 0), time.Now().Add(-time.Hour))
	p.sick("a", "its certificate expired on", "invite a --rejoin")
	p.approveInvitations()
	p.joins(p.invite(invite.Options{Cluster: "a", Rejoin: true}))
	up()
	well()

	p.removeNamespace("karmada-cluster")
	p.doctor(p.asAdmin()).has("agents", doctor.Warn, "member a is down", "karmada-cluster, which holds its heartbeat Lease, is missing", "agent add a")
	p.addRights("a", "healthy")
	up()
	well()
}

func TestARebuiltMemberThatJoinedWithAPlainToken(t *testing.T) {
	p := quickPlane(t)
	p.StartApprover(t)
	p.addMember("a")
	p.reports("a", metav1.ConditionUnknown, time.Hour)
	csr := tu.NewCSR(t, rbac.AgentUser("a"))
	agentcsr.SetCluster(csr.CertificateSigningRequest, agentcsr.Cluster{ID: "new-id"})
	tu.Must(tu.Certificate(t, p.withToken(p.token), csr))(t)
	p.sick("a", "the cluster was rebuilt", "invite a --rejoin")
	p.doctor(p.asAdmin()).omits("region")

	p.addRights("never")
	p.recordCertificate("never", time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0))
	p.sick("never", "has no Cluster", "never deployed")
}

// terminateNamespace leaves it terminating, held by a finalizer.
func (p plane) terminateNamespace(name string) {
	p.t.Helper()
	p.Patch(p.t, tu.Named("Namespace", "", name), "metadata: {finalizers: [example.com/hold]}")
	p.Delete(p.t, tu.Named("Namespace", "", name))
}

// removeNamespace does the work of the namespace controller, which the shared control plane lacks.
func (p plane) removeNamespace(name string) {
	p.t.Helper()
	ctx, options, all := p.t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}
	tu.Check(p.t, p.Client.RbacV1().Roles(name).DeleteCollection(ctx, options, all))
	tu.Check(p.t, p.Client.RbacV1().RoleBindings(name).DeleteCollection(ctx, options, all))
	tu.Check(p.t, p.Client.CoordinationV1().Leases(name).DeleteCollection(ctx, options, all))
	p.Patch(p.t, tu.Named("Namespace", "", name), "metadata: {finalizers: null}")
	_ = p.Client.CoreV1().Namespaces().Delete(ctx, name, options)
	p.FinalizeNamespace(p.t, name)
}

func TestClustersThatAnAgentHasRewritten(t *testing.T) {
	p := quickPlane(t)
	p.addMember("a")
	p.addMember("b")
	// A push-mode member has no agent, and any Secret.
	p.CreateCluster(t, "pushed")
	p.patchCluster("pushed", `{"spec": {"syncMode": "Push", "secretRef": {"namespace": "elsewhere", "name": "any"}}}`)
	p.doctor(p.asAdmin()).clean()
	p.doctor(p.naming("pushed")).has("cluster-name", doctor.Warn, "is taken")

	p.patchCluster("a", `{"spec": {"syncMode": "Push", "secretRef": {"name": "b"}}}`)
	p.patchCluster("b", `{"spec": {"impersonatorSecretRef": {"namespace": "kube-system"}}}`)
	p.doctor(p.asAdmin()).has("agents", doctor.Fail, "not in Pull mode", `a has syncMode "Push"`).
		has("agents", doctor.Fail, "not its own", "a has secretRef karmada-cluster/b").has("agents", doctor.Fail, "b has impersonatorSecretRef kube-system/b-impersonator")
}

func TestClusterNames(t *testing.T) {
	p := quickPlane(t)
	opts := p.naming("a")
	p.doctor(opts).has("cluster-name", doctor.Warn, "no rights yet")
	p.addRights("a")
	p.doctor(opts).has("cluster-name", doctor.OK, "is free")
	p.Delete(t, tu.Named("RoleBinding", "karmada-es-a", "system:karmada:a:agent-work"))
	p.doctor(opts).has("cluster-name", doctor.Fail, "lacks rights", "agent-work", "agent add a")

	p.addMember("a")
	opts.Token = p.token
	p.doctor(opts).has("cluster-name", doctor.Warn, "is taken").omits("strip")
	p.ensure(bootstrap.Config{Generator: rbac.Wildcard})
	p.doctor(opts).has("cluster-name", doctor.Warn, "is taken", "strip the live agent's rights")
	opts.Token = p.invite(invite.Options{Cluster: "a", Rejoin: true}).Token
	p.doctor(opts).clean()

	p.ensure(bootstrap.Config{Generator: rbac.None})
	p.doctor(p.naming("b")).has("cluster-name", doctor.Fail, "no generator", "agent add b")
}

func TestAFleetTakesNoMoreRequestsAndABoundedReport(t *testing.T) {
	tu.Slow(t)
	takeTurn(t)
	p := inMemory(t).prepare("")
	var traffic tu.Traffic
	opts := doctor.Options{Admin: traffic.Config(p.admin), Timeout: ample}
	p.addMember("first")
	p.doctor(opts)
	few := len(traffic.Take())

	var names []string
	for i := range 100 {
		names = append(names, fmt.Sprintf("m%03d", i))
		p.CreateCluster(t, names[i])
	}
	p.addRights(names...)
	p.doctor(opts).has("agents", doctor.Warn, "member m019 is down").has("agents", doctor.Warn, "80 more members").omits("member m020")
	tu.Equal(t, len(traffic.Take()), few)
}
