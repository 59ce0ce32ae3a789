package invite_test

import (
	"context"
	"crypto/x509"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	k8stesting "k8s.io/client-go/testing"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestAnInvitationAdmitsOneClusterOnceInEveryMode(t *testing.T) {
	t.Parallel()
	for _, mode := range []rbac.Mode{rbac.None, rbac.Confined, rbac.Wildcard} {
		t.Run(string(mode), func(t *testing.T) {
			onBoth(t, mode, func(t *testing.T, p plane) {
				p.watch()
				invitation, report := p.create(invite.Options{Cluster: "a"})
				tu.Equal(t, invitation.Register, mode == rbac.Confined)
				tu.Equal(t, report.Warnings, nil)
				tu.Equal(t, *tu.Must(tokens.List(t.Context(), p.client))(t)[0].Expires, invitation.Expires)
				tu.Equal(t, time.Until(invitation.Expires).Round(10*time.Minute), time.Hour)

				if mode != rbac.Confined {
					_, err := tu.Certificate(t, p.withToken(invitation.Command.Token), tu.NewCSR(t, tu.Generator))
					tu.Fails(t, err, "denied: the generator is not confined")
				}
				tu.Equal(t, tu.Must(joinWith(t, invitation.Command))(t).Lacks, nil)
				_, err := joinWith(t, invitation.Command)
				tu.Fails(t, err, "has been used")
			})
		})
	}
}

func TestUnderConfinedRegisterWorksWithAnInvitation(t *testing.T) {
	t.Parallel()
	onBoth(t, rbac.Confined, func(t *testing.T, p plane) {
		p.watch()
		line := tu.Must(p.invite("a").Command.Register())(t)
		tu.Must(tu.Register(t, line, "a"))(t)
		_, err := tu.Register(t, line, "a")
		tu.Fails(t, err, "has been used")
	})
}

func TestOnlyKarmadasExactShapeIsApproved(t *testing.T) {
	t.Parallel()
	onBoth(t, rbac.None, func(t *testing.T, p plane) {
		invitation, agent := p.invite("a"), rbac.AgentUser("a")
		wrongSigner, serving := agentCSR(t, "a"), agentCSR(t, "a")
		wrongSigner.Spec.SignerName = certificatesv1.KubeAPIServerClientKubeletSignerName
		serving.Spec.Usages = append(serving.Spec.Usages, certificatesv1.UsageServerAuth)
		for reason, csr := range map[string]tu.CSR{
			"is for the cluster a": agentCSR(t, "b"),
			"common name does not": tu.NewCSR(t, "admin"),
			"organisation":         tu.NewCSR(t, agent, func(r *x509.CertificateRequest) { r.Subject.Organization = append(r.Subject.Organization, "admins") }),
			"subject is not":       tu.NewCSR(t, agent, func(r *x509.CertificateRequest) { r.Subject.OrganizationalUnit = []string{"x"} }),
			"alternative names":    tu.NewCSR(t, agent, func(r *x509.CertificateRequest) { r.DNSNames = []string{"karmada.example"} }),
			"its signer":           wrongSigner,
			"its usages":           serving,
		} {
			tu.Contains(t, p.decided(invitation, csr), "Denied: ", reason)
		}
		theirs := tu.Must(p.client.CertificatesV1().CertificateSigningRequests().Create(t.Context(), tu.NewCSR(t, "someone").CertificateSigningRequest, metav1.CreateOptions{}))(t)
		tu.Equal(t, p.decided(invitation, agentCSR(t, "a")), "Approved: the agent of a")
		tu.Equal(t, p.verdict(theirs.Name), "Pending")
	})
}

func TestTheGeneratorIsApprovedAFewTimesAndOnlyWhileConfined(t *testing.T) {
	t.Parallel()
	onBoth(t, rbac.Confined, func(t *testing.T, p plane) {
		invitation := p.invite("a")
		generator := func() string { return p.decided(invitation, tu.NewCSR(t, tu.Generator)) }
		tu.Contains(t, generator(), "Approved")

		extra := rbac.Grant("extra", rbacv1.Subject{Kind: "User", Name: tu.Generator}, []workflow.Permission{{Verb: "get", Resource: "secrets"}})
		p.run(extra)
		// One failed audit serves for a flood of CSRs, and so gives one warning.
		flood := []string{p.post(invitation, tu.NewCSR(t, tu.Generator)), p.post(invitation, tu.NewCSR(t, tu.Generator))}
		tu.Equal(t, len(p.run(invite.Approver{}.Task()).Warnings), 1)
		for _, name := range flood {
			tu.Contains(t, p.verdict(name), "Denied", "not intact")
			tu.Omits(t, p.verdict(name), "extra", "karmada-bootstrap")
		}
		tu.Must(workflow.Remove(t.Context(), p.client, []workflow.Task{extra}))(t)

		tu.Check(t, p.client.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings().Delete(t.Context(), "karmada-bootstrap-confine-generator", metav1.DeleteOptions{}))
		tu.Contains(t, generator(), "Denied", "not intact")
		p.run(rbac.Generator(rbac.GeneratorOptions{}))

		tu.Contains(t, generator(), "Approved")
		tu.Contains(t, generator(), "Approved")
		tu.Contains(t, generator(), "Denied", "all its generator certificates")
		tu.Contains(t, p.decided(invitation, agentCSR(t, "a")), "Approved")
	})
}

func TestRacingApproversApproveOneCSR(t *testing.T) {
	tu.Concurrent(t)
	t.Parallel()
	onBoth(t, rbac.None, func(t *testing.T, p plane) {
		invitation := p.invite("a")
		var (
			approvers       errgroup.Group
			names, verdicts []string
			traffic         [4]tu.Traffic
			everyoneHasRead sync.WaitGroup
		)
		everyoneHasRead.Add(len(traffic))
		for i := range traffic {
			// Each approver is shown another CSR, and all read the invitation before any claims it.
			name, arrive := p.post(invitation, agentCSR(t, "a")), sync.OnceFunc(everyoneHasRead.Done)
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
			client := traffic[i].Client(t, p.admin)
			approvers.Go(func() error {
				_, err := workflow.Run(t.Context(), client, []workflow.Task{invite.Approver{}.Task()})
				return err
			})
		}
		tu.Check(t, approvers.Wait())
		for _, name := range names {
			verdicts = append(verdicts, p.verdict(name))
		}
		slices.Sort(verdicts)
		tu.Equal(t, verdicts, append([]string{"Approved: the agent of a"}, slices.Repeat([]string{"Denied: the invitation has been used; if that was this member, invite it again"}, 3)...))
	})
}

// crashAfter runs the approver, which dies just after its first request with this method.
func (p plane) crashAfter(method string) {
	p.t.Helper()
	ctx, crash := context.WithCancel(p.t.Context())
	defer crash()
	traffic := tu.Traffic{Fault: func(_ int, r *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
		if r.Method == method {
			defer crash()
		}
		return send()
	}}
	_, err := workflow.Run(ctx, traffic.Client(p.t, p.admin), []workflow.Task{invite.Approver{}.Task()})
	is(p.t, err, context.Canceled)
}

func TestAnApproverThatCrashesAfterItsClaimLosesNothing(t *testing.T) {
	t.Parallel()
	onBoth(t, rbac.None, func(t *testing.T, p plane) {
		invitation := p.invite("a")
		first := p.post(invitation, agentCSR(t, "a"))
		p.crashAfter(http.MethodPut)
		tu.Equal(t, p.verdict(first), "Pending")

		second := p.post(invitation, agentCSR(t, "a"))
		dry := tu.Must(workflow.Run(t.Context(), p.client, []workflow.Task{invite.Approver{}.Task()}, workflow.DryRun()))(t)
		tu.Equal(t, p.run(invite.Approver{}.Task()).Entries, dry.Entries)
		tu.Contains(t, p.verdict(first), "Approved")
		tu.Contains(t, p.verdict(second), "has been used")
	})
}

func TestACancelledOrExpiredInvitationAdmitsNobody(t *testing.T) {
	t.Parallel()
	onBoth(t, rbac.None, func(t *testing.T, p plane) {
		first := p.invite("a")
		withFirst := p.post(first, agentCSR(t, "a"))
		second, report := p.create(invite.Options{Cluster: "a"})
		tu.Contains(t, report.String(), first.Command.Token.ID()+" deleted")
		withSecond := p.post(second, agentCSR(t, "a"))
		p.patchToken(second, expire)
		p.run(invite.Approver{}.Task())
		for _, name := range []string{withFirst, withSecond} {
			tu.Equal(t, p.verdict(name), "Denied: the invitation has expired or was cancelled")
		}
	})
}

func TestACSRThatNobodyWaitsForDoesNotSpendTheInvitation(t *testing.T) {
	t.Parallel()
	onBoth(t, rbac.None, func(t *testing.T, p plane) {
		invitation := p.invite("a")
		abandoned, _, err := agentcsr.New("a", time.Hour, time.Nanosecond)
		tu.Check(t, err)
		tu.Contains(t, p.decided(invitation, tu.CSR{CertificateSigningRequest: abandoned}), "Denied: its sender has stopped waiting")
		tu.Contains(t, p.decided(invitation, agentCSR(t, "a")), "Approved")
	})
}

func TestASenderThatGivesUpWhileTheClusterAPIHangsKeepsTheInvitation(t *testing.T) {
	t.Parallel()
	p, s := inMemory(t, rbac.None)
	invitation := p.invite("a")
	const patience = 2 * time.Second
	hang := sync.OnceFunc(func() { time.Sleep(patience) })
	s.PrependReactor("get", "clusters", func(k8stesting.Action) (bool, runtime.Object, error) {
		hang()
		return false, nil, nil
	})
	csr, _, err := agentcsr.New("a", time.Hour, patience)
	tu.Check(t, err)
	tu.Contains(t, p.decided(invitation, tu.CSR{CertificateSigningRequest: csr}), "Denied: its sender has stopped waiting")
	tu.Contains(t, p.decided(invitation, agentCSR(t, "a")), "Approved")
}

func TestAGeneratorsSenderThatGivesUpDuringTheAuditIsDenied(t *testing.T) {
	t.Parallel()
	p, s := inMemory(t, rbac.Confined)
	invitation := p.invite("a")
	const patience = 2 * time.Second
	hang := sync.OnceFunc(func() { time.Sleep(patience) })
	s.PrependReactor("list", "clusterroles", func(k8stesting.Action) (bool, runtime.Object, error) {
		hang()
		return false, nil, nil
	})
	csr, _, err := agentcsr.New("rbac-generator", time.Hour, patience)
	tu.Check(t, err)
	tu.Contains(t, p.decided(invitation, tu.CSR{CertificateSigningRequest: csr}), "Denied: its sender has stopped waiting")
}

func TestTheCapOnACertificatesLife(t *testing.T) {
	t.Parallel()
	is(t, invite.Approver{MaxValidity: time.Minute}.Validate(), workflow.ErrInvalid)
	is(t, invite.Approver{MaxValidity: -time.Hour}.Run(t.Context(), nil), workflow.ErrInvalid)
	onBoth(t, rbac.Confined, func(t *testing.T, p plane) {
		var decisions []invite.Decision
		capped := invite.Approver{MaxValidity: time.Hour, OnDecision: func(d invite.Decision) { decisions = append(decisions, d) }}
		invitation := p.invite("a")
		ask := func(user string, seconds int32) invite.Decision {
			csr := tu.NewCSR(t, user)
			if seconds > 0 {
				csr.Spec.ExpirationSeconds = &seconds
			}
			name := p.post(invitation, csr)
			p.run(capped.Task())
			decision := decisions[len(decisions)-1]
			tu.Equal(t, decision.CSR, name)
			decision.CSR = ""
			return decision
		}
		tooLong := invite.Decision{Cluster: "a", Message: "a certificate may be valid for at most 1h0m0s here; the token is still good, so ask again for that long or less"}
		tu.Equal(t, ask(tu.Generator, 3601), tooLong)
		tu.Equal(t, ask(rbac.AgentUser("a"), 3601), tooLong)
		tu.Equal(t, ask(rbac.AgentUser("a"), 0), tooLong)
		tu.Equal(t, ask(rbac.AgentUser("a"), 3600), invite.Decision{Cluster: "a", Approved: true, Message: "the agent of a"})
	})
}
