package doctor_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/doctor"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// awaitAge waits until doctor no longer takes the CSR for one that is on its way.
func (p plane) awaitAge(csr *certificatesv1.CertificateSigningRequest) {
	time.Sleep(time.Until(csr.CreationTimestamp.Add(3 * time.Second)))
}

// renewed stores a Lease that was last renewed so long ago, until the end of the test.
func (p plane) renewed(namespace, name string, ago time.Duration) {
	p.t.Helper()
	p.run(workflow.Objects("namespace", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}))
	leases, holder, seconds := p.Client.CoordinationV1().Leases(namespace), "holder", int32(40)
	remove := func() {
		if err := leases.Delete(context.WithoutCancel(p.t.Context()), name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
			tu.Check(p.t, err)
		}
	}
	remove()
	p.t.Cleanup(remove)
	tu.Must(leases.Create(p.t.Context(), &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &holder, LeaseDurationSeconds: &seconds, RenewTime: &metav1.MicroTime{Time: time.Now().Add(-ago)}},
	}, metav1.CreateOptions{}))(p.t)
}

func TestStuckCSRs(t *testing.T) {
	p := newPlane(t)
	p.addMember("old")
	token, invited := p.withToken(p.token), p.withToken(p.invite(invite.Options{Cluster: "b"}).Token)
	forKubelet := func(user string) tu.CSR {
		csr := tu.NewCSR(t, user)
		csr.Spec.SignerName = certificatesv1.KubeAPIServerClientKubeletSignerName
		return csr
	}
	agent, old := rbac.AgentUser("a"), p.as(rbac.AgentUser("old"), rbac.AgentGroup)
	pending, node := p.post(token, tu.NewCSR(t, agent)), p.post(token, forKubelet("system:node:a"))
	renewal, invitation := p.post(old, forKubelet(rbac.AgentUser("old"))), p.post(invited, tu.NewCSR(t, rbac.AgentUser("b")))
	denied := p.post(token, tu.NewCSR(t, agent))
	p.Decide(t.Context(), denied, certificatesv1.CertificateDenied, "not today\x1b[2J\u202e")
	p.awaitAge(denied)
	p.doctor(p.naming("old")).
		has("csr", doctor.Fail, pending.Name, "no approver", "has exited, or runs without", "agentcsrapproving").
		has("csr", doctor.Fail, node.Name, "its signer is").
		has("csr", doctor.Fail, invitation.Name, "approve --watch").
		has("csr", doctor.Warn, "Denied", "not today").omits("\x1b", "\u202e").
		has("csr", doctor.Warn, renewal.Name, "the agent of old is too old", "upgrade the agent", "1.17.1").
		has("cluster-name", doctor.Fail, "too old to renew", "member deploy --agent-image")

	p.renewed("karmada-system", "karmada-controller-manager", time.Hour)
	p.doctor(p.asAdmin()).has("controllers", doctor.Fail, "karmada-controller-manager is not running").has("csr", doctor.Fail, pending.Name, "is not running").omits("agentcsrapproving")
	p.renewed("karmada-system", "karmada-controller-manager", 0)
	p.doctor(p.asAdmin()).has("csr", doctor.Fail, pending.Name, "is running, but not its agentcsrapproving")

	tu.Must(workflow.Remove(t.Context(), p.Client, []workflow.Task{rbac.AutoApprove()}))(t)
	p.settle()
	p.doctor(p.asAdmin()).has("csr", doctor.Fail, "its review is denied")
	p.ensure(bootstrap.Config{})

	// A later success shows that the cause is cured, though not for another approver.
	// An upgraded agent's renewal cures its own.
	p.StartApprover(t)
	tu.Must(tu.Certificate(t, old, tu.NewCSR(t, rbac.AgentUser("old"))))(t)
	p.doctor(p.naming("old")).has("csr", doctor.Warn, node.Name).has("csr", doctor.Fail, invitation.Name).has("cluster-name", doctor.OK).omits(renewal.Name)
	p.memberJoins()
}

func TestKubeControllerManagerHasExited(t *testing.T) {
	var p plane
	if !tu.Real(t) {
		takeTurn(t)
		p = inMemory(t, bootstraptest.NoBootstrapSigner, bootstraptest.NoCSRSigner)
		p.ensure(bootstrap.Config{Tokens: []tokens.Spec{{Token: p.token}}})
	} else {
		p = newPlane(t)
		p.StopControllers()
		defer p.ResumeControllers(t)
		// The same content in another spelling.
		p.Patch(t, tu.Named("ConfigMap", "kube-public", "cluster-info"), string(tu.Must(tu.BootstrapObjects(t, tu.AsChart, p.Server, p.CA.Cert)[0].MarshalJSON())(t)))
		p.doctor(p.asMember()).has("signature", doctor.Fail, "wrong signature")
	}
	p.StartApprover(t)
	unsigned := tu.Must(tokens.Generate())(t)
	p.run(tokens.Ensure(tokens.Spec{Token: unsigned}))
	csr := p.post(p.withToken(p.token), tu.NewCSR(t, rbac.AgentUser("a")))

	// With no Lease, the causes cannot be told apart.
	p.doctor(p.asAdmin()).has("signature", doctor.Fail, "missing for", unsigned.ID(), "has exited, or runs without its bootstrapsigner")
	p.renewed("kube-system", "kube-controller-manager", time.Hour)
	p.awaitAge(csr)
	const exited = "kube-controller-manager is not running"
	found := p.doctor(p.probing(brief)).has("controllers", doctor.Fail, exited).has("signature", doctor.Fail, exited).has("csr", doctor.Fail, "never signed", exited).
		has("probe", doctor.Fail, "signature is missing", exited).has("probe", doctor.Fail, "never signed", exited).omits("--controllers")
	if !tu.Real(t) {
		return
	}
	found.has("signature", doctor.Fail, "stale for "+p.token.ID())

	p.ResumeControllers(t)
	p.renewed("kube-system", "kube-controller-manager", 0)
	p.run(clusterinfo.WaitForSignature(p.token, time.Minute))
	p.memberJoins()
	p.cured()
}

func (p plane) objectNames() []string {
	var names []string
	for _, resource := range []string{"/api/v1/secrets", "/api/v1/configmaps", "/api/v1/namespaces", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", "/apis/certificates.k8s.io/v1/certificatesigningrequests"} {
		list := tu.Must(request.GetJSON[metav1.PartialObjectMetadataList](p.t.Context(), p.Client, func(r *rest.Request) { r.AbsPath(resource) }))(p.t)
		for _, item := range list.Items {
			names = append(names, resource+" "+item.Namespace+"/"+item.Name)
		}
	}
	return slices.Sorted(slices.Values(names))
}

func TestTheProbeUsesAnInvitationWhereMembersDo(t *testing.T) {
	p := confinedPlane(t)
	p.StartApprover(t)
	command := p.invite(invite.Options{Cluster: "a"})
	before := p.objectNames()
	p.doctor(p.probing(brief)).has("probe", doctor.OK, "a new token").has("probe", doctor.Fail, "a new invitation's CSR", "no approver", "approve --watch")
	tu.Equal(t, p.objectNames(), before)

	p.approveInvitations()
	p.doctor(p.probing(ample)).clean().has("probe", doctor.OK, "a new invitation")
	p.joins(command)
	// The approver records that certificate on its next pass.
	p.run(invite.Approver{}.Task())

	// Under none, before the first invitation has made its binding.
	p.ensure(bootstrap.Config{Generator: rbac.None})
	p.run(tokens.Delete(p.token.ID(), command.Token.ID()))
	tu.Must(workflow.Remove(t.Context(), p.Client, []workflow.Task{rbac.PostInvitedCSRs()}))(t)
	p.settle()
	before = p.objectNames()
	p.doctor(p.probing(ample)).clean().has("probe", doctor.OK, "a new invitation").omits("a new token")
	tu.Equal(t, p.objectNames(), before)
}

func TestAnInterruptedProbeCleansUp(t *testing.T) {
	tu.Concurrent(t)
	p := newPlane(t)
	before := p.objectNames()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	p.OnCSR(t, func(context.Context, *certificatesv1.CertificateSigningRequest) { interrupt() })
	if _, err := doctor.Run(ctx, p.probing(ample)); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want the context's error", err)
	}
	tu.Equal(t, p.objectNames(), before)
}
