package invite_test

import (
	"context"
	"crypto/x509"
	"errors"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestMain(m *testing.M) { tu.Main(m) }

// plane has Karmada's own approver running, which must never approve an invitation's CSR.
func plane(t *testing.T, mode rbac.Mode) *tu.ControlPlane {
	cp := tu.Shared(t)
	cp.StartApprover(t)
	tu.Must(bootstrap.Ensure(t.Context(), cp.Client, bootstrap.Config{Info: clusterinfo.Info{Server: cp.Server, CA: cp.CA.Cert}, Generator: mode}))(t)
	return cp
}

func create(t *testing.T, cp *tu.ControlPlane, opts invite.Options) (invite.Invitation, workflow.Report) {
	t.Helper()
	opts.Wait = time.Minute
	invitation, report, err := invite.Create(t.Context(), cp.Client, opts)
	tu.Check(t, err)
	return invitation, report
}

// post sends a CSR with the invitation's token.
func post(t *testing.T, cp *tu.ControlPlane, invitation invite.Invitation, csr tu.CSR) string {
	csrs := tu.Client(t, cp.WithToken(invitation.Command.Token.Reveal())).CertificatesV1().CertificateSigningRequests()
	return tu.Must(csrs.Create(t.Context(), csr.CertificateSigningRequest, metav1.CreateOptions{}))(t).Name
}

func approve(t *testing.T, client kubernetes.Interface) workflow.Report {
	t.Helper()
	return tu.Must(workflow.Run(t.Context(), client, []workflow.Task{invite.Approve()}))(t)
}

func verdict(t *testing.T, cp *tu.ControlPlane, name string) string {
	for _, c := range tu.Must(cp.Client.CertificatesV1().CertificateSigningRequests().Get(t.Context(), name, metav1.GetOptions{}))(t).Status.Conditions {
		return string(c.Type) + ": " + c.Message
	}
	return "Pending"
}

func decided(t *testing.T, cp *tu.ControlPlane, invitation invite.Invitation, csr tu.CSR) string {
	t.Helper()
	name := post(t, cp, invitation, csr)
	approve(t, cp.Client)
	return verdict(t, cp, name)
}

// watch runs the approver as a caller with just the permissions that it declares.
func watch(t *testing.T, cp *tu.ControlPlane) {
	grant := rbac.Grant("approver", rbacv1.Subject{Kind: "User", Name: "approver"}, tu.Must(workflow.Permissions([]workflow.Task{invite.Approve()}))(t))
	tu.Must(workflow.Run(t.Context(), cp.Client, []workflow.Task{grant, rbac.WaitInForce(time.Minute, grant)}))(t)
	client, stopped := tu.Client(t, cp.As(t, "approver")), make(chan error)
	go func() {
		stopped <- invite.Watch(t.Context(), client, func(_ workflow.Report, err error) {
			if err != nil {
				t.Error(err)
			}
		})
	}()
	t.Cleanup(func() { tu.Equal(t, errors.Is(<-stopped, context.Canceled), true) })
}

func joinWith(t *testing.T, c bootstrap.Command) (join.Credentials, error) {
	return join.Run(t.Context(), join.Options{Endpoint: c.Info.Server, Token: c.Token, Pins: tu.Must(c.Info.Pins())(t), ClusterName: c.ClusterName})
}

func TestAnInvitationAdmitsOneClusterOnceInEveryMode(t *testing.T) {
	for _, mode := range []rbac.Mode{rbac.None, rbac.Confined, rbac.Wildcard} {
		t.Run(string(mode), func(t *testing.T) {
			cp := plane(t, mode)
			watch(t, cp)
			invitation, report := create(t, cp, invite.Options{Cluster: "a"})
			tu.Equal(t, invitation.Register, mode == rbac.Confined)
			tu.Equal(t, len(report.Warnings), 0)
			stored := tu.Must(tokens.List(t.Context(), cp.Client))(t)[0]
			tu.Equal(t, time.Until(*stored.Expires).Round(10*time.Minute), time.Hour)

			if holder := cp.WithToken(invitation.Command.Token.Reveal()); mode != rbac.Confined {
				_, err := tu.Certificate(t, holder, tu.NewCSR(t, tu.Generator))
				tu.Fails(t, err, "denied: the generator is not confined")
			}
			tu.Equal(t, tu.Must(joinWith(t, invitation.Command))(t).Lacks, nil)
			_, err := joinWith(t, invitation.Command)
			tu.Fails(t, err, "has been used")
		})
	}
}

func TestUnderConfinedRegisterWorksWithAnInvitation(t *testing.T) {
	cp := plane(t, rbac.Confined)
	watch(t, cp)
	invitation, _ := create(t, cp, invite.Options{Cluster: "a"})
	line := tu.Must(invitation.Command.Register())(t)
	tu.Must(tu.Register(t, line, "a"))(t)
	_, err := tu.Register(t, line, "a")
	tu.Fails(t, err, "has been used")
}

func TestOnlyKarmadasExactShapeIsApproved(t *testing.T) {
	cp := plane(t, rbac.None)
	invitation, _ := create(t, cp, invite.Options{Cluster: "a"})
	agent := rbac.AgentUser("a")
	wrongSigner, serving := tu.NewCSR(t, agent), tu.NewCSR(t, agent)
	wrongSigner.Spec.SignerName = certificatesv1.KubeAPIServerClientKubeletSignerName
	serving.Spec.Usages = append(serving.Spec.Usages, certificatesv1.UsageServerAuth)
	for reason, csr := range map[string]tu.CSR{
		"is for the cluster a": tu.NewCSR(t, rbac.AgentUser("b")),
		"common name does not": tu.NewCSR(t, "admin"),
		"organisation":         tu.NewCSR(t, agent, func(r *x509.CertificateRequest) { r.Subject.Organization = append(r.Subject.Organization, "admins") }),
		"subject is not":       tu.NewCSR(t, agent, func(r *x509.CertificateRequest) { r.Subject.OrganizationalUnit = []string{"x"} }),
		"alternative names":    tu.NewCSR(t, agent, func(r *x509.CertificateRequest) { r.DNSNames = []string{"karmada.example"} }),
		"its signer":           wrongSigner,
		"its usages":           serving,
	} {
		tu.Contains(t, decided(t, cp, invitation, csr), "Denied: ", reason)
	}
	theirs := tu.Must(tu.Client(t, cp.As(t, "someone", "system:masters")).CertificatesV1().CertificateSigningRequests().Create(t.Context(), tu.NewCSR(t, "someone").CertificateSigningRequest, metav1.CreateOptions{}))(t)
	tu.Equal(t, decided(t, cp, invitation, tu.NewCSR(t, agent)), "Approved: the agent of a")
	tu.Equal(t, verdict(t, cp, theirs.Name), "Pending")
}

func TestTheGeneratorIsApprovedAFewTimesAndOnlyWhileConfined(t *testing.T) {
	cp := plane(t, rbac.Confined)
	invitation, _ := create(t, cp, invite.Options{Cluster: "a"})
	generator := func() string { return decided(t, cp, invitation, tu.NewCSR(t, tu.Generator)) }
	tu.Contains(t, generator(), "Approved")

	extra := []workflow.Task{rbac.Grant("extra", rbacv1.Subject{Kind: "User", Name: tu.Generator}, []workflow.Permission{{Verb: "get", Resource: "secrets"}})}
	tu.Must(workflow.Run(t.Context(), cp.Client, extra))(t)
	tu.Contains(t, generator(), "Denied", "not intact")
	tu.Must(workflow.Remove(t.Context(), cp.Client, extra))(t)

	cp.Delete(t, tu.Named("ValidatingAdmissionPolicyBinding", "", "karmada-bootstrap-confine-generator"))
	tu.Contains(t, generator(), "Denied", "not intact")
	tu.Must(workflow.Run(t.Context(), cp.Client, []workflow.Task{rbac.Generator(rbac.GeneratorOptions{})}))(t)

	tu.Contains(t, generator(), "Approved")
	tu.Contains(t, generator(), "Approved")
	tu.Contains(t, generator(), "Denied", "all its generator certificates")
	tu.Contains(t, decided(t, cp, invitation, tu.NewCSR(t, rbac.AgentUser("a"))), "Approved")
}

func TestRacingApproversApproveOneCSR(t *testing.T) {
	cp := plane(t, rbac.None)
	for range 3 {
		invitation, _ := create(t, cp, invite.Options{Cluster: "a"})
		var approvers errgroup.Group
		var names []string
		var traffic [4]tu.Traffic
		everyoneHasRead := sync.WaitGroup{}
		everyoneHasRead.Add(len(traffic))
		for i := range traffic {
			// Each approver is shown another CSR, and all read the invitation before any claims it.
			name, arrive := post(t, cp, invitation, tu.NewCSR(t, rbac.AgentUser("a"))), sync.OnceFunc(everyoneHasRead.Done)
			names = append(names, name)
			traffic[i].Fault = func(_ int, r *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
				if tu.Verb(r) == "list" {
					r.URL.RawQuery += "&fieldSelector=metadata.name%3D" + name
				} else if r.Method == http.MethodPut {
					arrive()
					everyoneHasRead.Wait()
				}
				return send()
			}
			client := traffic[i].Client(t, cp.Admin())
			approvers.Go(func() error {
				_, err := workflow.Run(t.Context(), client, []workflow.Task{invite.Approve()})
				return err
			})
		}
		tu.Check(t, approvers.Wait())
		var verdicts []string
		for _, name := range names {
			verdicts = append(verdicts, verdict(t, cp, name))
		}
		slices.Sort(verdicts)
		tu.Equal(t, verdicts, append([]string{"Approved: the agent of a"}, slices.Repeat([]string{"Denied: the invitation has been used; if that was this member, invite it again"}, 3)...))
	}
}

func TestAnApproverThatCrashesAfterItsClaimLosesNothing(t *testing.T) {
	cp := plane(t, rbac.None)
	invitation, _ := create(t, cp, invite.Options{Cluster: "a"})
	first, second := tu.NewCSR(t, rbac.AgentUser("a")), tu.NewCSR(t, rbac.AgentUser("a"))
	first.Name, second.Name = "a-first", "z-second"
	post(t, cp, invitation, first)
	ctx, crash := context.WithCancel(t.Context())
	defer crash()
	traffic := tu.Traffic{Fault: func(_ int, r *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
		if r.Method == http.MethodPut {
			defer crash()
		}
		return send()
	}}
	_, err := workflow.Run(ctx, traffic.Client(t, cp.Admin()), []workflow.Task{invite.Approve()})
	tu.Equal(t, errors.Is(err, context.Canceled), true)
	tu.Equal(t, verdict(t, cp, first.Name), "Pending")

	post(t, cp, invitation, second)
	dry := tu.Must(workflow.Run(t.Context(), cp.Client, []workflow.Task{invite.Approve()}, workflow.DryRun()))(t)
	tu.Equal(t, approve(t, cp.Client).Entries, dry.Entries)
	tu.Contains(t, verdict(t, cp, first.Name), "Approved")
	tu.Contains(t, verdict(t, cp, second.Name), "has been used")
}

func TestACancelledOrExpiredInvitationAdmitsNobody(t *testing.T) {
	cp := plane(t, rbac.None)
	first, _ := create(t, cp, invite.Options{Cluster: "a"})
	withFirst := post(t, cp, first, tu.NewCSR(t, rbac.AgentUser("a")))
	plain := tu.Must(tokens.Generate())(t)
	tu.Must(workflow.Run(t.Context(), cp.Client, []workflow.Task{tokens.Ensure(tokens.Spec{Token: plain})}))(t)

	second, report := create(t, cp, invite.Options{Cluster: "a"})
	tu.Contains(t, report.String(), first.Command.Token.ID()+" deleted", "plain tokens bypass invitations", "token delete "+plain.ID())
	withSecond := post(t, cp, second, tu.NewCSR(t, rbac.AgentUser("a")))
	cp.Patch(t, tu.Named("Secret", "kube-system", "bootstrap-token-"+second.Command.Token.ID()), `stringData: {expiration: "2001-01-01T00:00:00Z"}`)
	approve(t, cp.Client)
	for _, name := range []string{withFirst, withSecond} {
		tu.Equal(t, verdict(t, cp, name), "Denied: the invitation has expired or was cancelled")
	}
}

func TestATakenNameNeedsRejoin(t *testing.T) {
	cp := plane(t, rbac.Confined)
	early, _ := create(t, cp, invite.Options{Cluster: "a"})
	cp.CreateCluster(t, "a")
	tu.Contains(t, decided(t, cp, early, tu.NewCSR(t, rbac.AgentUser("a"))), "has taken the name")

	_, report, err := invite.Create(t.Context(), cp.Client, invite.Options{Cluster: "a"})
	tu.Equal(t, errors.Is(err, invite.ErrTaken) && !report.Changed(), true)

	custom := rbac.Agents(rbac.AgentOptions{ClusterNamespace: "members", UpdateCluster: true}, "a")
	tu.Must(workflow.Run(t.Context(), cp.Client, []workflow.Task{rbac.RemoveAgents(rbac.AgentOptions{}, "a"), custom}))(t)
	invitation, report := create(t, cp, invite.Options{Cluster: "a", Rejoin: true})
	tu.Omits(t, report.String(), "updated", "karmada-cluster")
	tu.Equal(t, invitation.Register, false)
	tu.Contains(t, decided(t, cp, invitation, tu.NewCSR(t, tu.Generator)), "Denied", "karmada-bootstrap join")
	tu.Contains(t, decided(t, cp, invitation, tu.NewCSR(t, rbac.AgentUser("a"))), "Approved")
}

func TestAFailedInvitationLeavesNoToken(t *testing.T) {
	client := tu.NewFake()
	tu.Must(bootstrap.Ensure(t.Context(), client, bootstrap.Config{Info: clusterinfo.Info{Server: "a.example", CA: tu.NewCA(t).Cert}}))(t)
	// A fake answers no second review, so the wait fails after the token is stored.
	_, report, err := invite.Create(t.Context(), client, invite.Options{Cluster: "a", Wait: time.Minute})
	tu.Fails(t, err, "subjectaccessreviews")
	tu.Equal(t, report.Entries[len(report.Entries)-1].Action, workflow.Deleted)
	tu.Equal(t, len(tu.Must(tokens.List(t.Context(), client))(t)), 0)
}

func TestACSRThatNobodyWaitsForDoesNotSpendTheInvitation(t *testing.T) {
	cp := plane(t, rbac.None)
	invitation, _ := create(t, cp, invite.Options{Cluster: "a"})
	c := invitation.Command
	_, err := join.Run(t.Context(), join.Options{Endpoint: cp.Server, Token: c.Token, CA: cp.CA.Cert, ClusterName: "a", Timeout: 2 * time.Second})
	tu.Fails(t, err, "approve --watch")
	tu.Contains(t, approve(t, cp.Client).String(), "denied: its sender has stopped waiting")
	watch(t, cp)
	tu.Must(joinWith(t, c))(t)
}

func TestNoInvitationIsMadeThatKarmadaWouldApproveByItself(t *testing.T) {
	cp := plane(t, rbac.None)
	wide := rbac.Grant("wide", rbacv1.Subject{Kind: "Group", Name: "system:bootstrappers"},
		[]workflow.Permission{{Verb: "create", Group: certificatesv1.GroupName, Resource: "certificatesigningrequests/clusteragent"}})
	tu.Must(workflow.Run(t.Context(), cp.Client, []workflow.Task{wide, rbac.WaitInForce(time.Minute, wide)}))(t)
	_, report, err := invite.Create(t.Context(), cp.Client, invite.Options{Cluster: "a", Wait: time.Minute})
	tu.Fails(t, err, "would approve them for any name")
	tu.Equal(t, report.Changed(), false)
}
