package invite_test

import (
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	k8stesting "k8s.io/client-go/testing"
	certutil "k8s.io/client-go/util/cert"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/fleet"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// flood posts n CSRs that the invitation does not allow.
func (p plane) flood(invitation invite.Invitation, n int) {
	p.t.Helper()
	csrs, template := tu.Client(p.t, p.withToken(invitation.Command.Token)).CertificatesV1().CertificateSigningRequests(), agentCSR(p.t, "other")
	var posts errgroup.Group
	posts.SetLimit(16)
	for i := range n {
		posts.Go(func() error {
			csr := template.DeepCopy()
			csr.Name = fmt.Sprint(csr.Name, "-", i)
			_, err := csrs.Create(p.t.Context(), csr, metav1.CreateOptions{})
			return err
		})
	}
	tu.Check(p.t, posts.Wait())
}

func TestAFloodOfCSRsHoldsUpNoOtherInvitation(t *testing.T) {
	t.Parallel()
	joinDuringFlood(t, 200)
}

func TestLongFloodOfThousandsOfCSRs(t *testing.T) {
	tu.Long(t)
	joinDuringFlood(t, 5000)
}

func joinDuringFlood(t *testing.T, pending int) {
	p, _ := inMemory(t, rbac.None, bootstraptest.NoApprover)
	noisy, quiet := p.invite("noisy"), p.invite("quiet")
	p.flood(noisy, pending)

	// The flood's tenth request hangs for good, so the join can pass only by not queueing behind it.
	var forNoisy atomic.Int32
	traffic := tu.Traffic{Fault: func(_ int, r *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
		if strings.HasSuffix(r.URL.Path, noisy.Command.Token.ID()) && forNoisy.Add(1) >= 10 {
			<-r.Context().Done()
		}
		return send()
	}}
	start(t, invite.Approver{}, traffic.Client(t, p.admin))
	tu.Must(joinWith(t, quiet.Command))(t)
	const all = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
	onCollection := slices.DeleteFunc(traffic.Take(), func(line string) bool { return !strings.HasSuffix(line, all) })
	// A long list comes in pages.
	tu.Equal(t, slices.Compact(onCollection), tu.Requests{"list " + all, "watch " + all})
}

func TestAnInvitationsNewestCSRWins(t *testing.T) {
	t.Parallel()
	onBoth(t, rbac.None, func(t *testing.T, p plane) {
		invitation := p.invite("a")
		older, newer := agentCSR(t, "a"), agentCSR(t, "a")
		older.Name, newer.Name = "z-older", "a-newer"
		p.post(invitation, older)
		// Creation times are in whole seconds.
		time.Sleep(1100 * time.Millisecond)
		p.post(invitation, newer)
		decisions := make(chan invite.Decision, 2)
		start(t, invite.Approver{OnDecision: func(d invite.Decision) { decisions <- d }}, p.client)
		tu.Equal(t, <-decisions, invite.Decision{CSR: "a-newer", Cluster: "a", Approved: true, Message: "the agent of a"})
		tu.Contains(t, (<-decisions).Message, "has been used")
	})
}

// awaitRecords waits until each of the names has a recorded certificate that accept likes.
func (p plane) awaitRecords(names []string, accept func(fleet.Certificate) bool) {
	p.t.Helper()
	tu.Eventually(p.t, func() error {
		members := tu.Must(fleet.List(p.t.Context(), p.client, fleet.CertificatePart))(p.t)
		missing := sets.New(names...)
		for _, m := range members {
			if m.Certificate != nil && accept(*m.Certificate) {
				missing.Delete(m.Name)
			}
		}
		if missing.Len() > 0 {
			return fmt.Errorf("no such record for %v", sets.List(missing))
		}
		return nil
	})
}

func anyCertificate(fleet.Certificate) bool { return true }

func TestAMemberCostsTheApproverAtMostElevenRequests(t *testing.T) {
	tu.Concurrent(t)
	t.Parallel()
	onBoth(t, rbac.None, func(t *testing.T, p plane) {
		names := numbered(16)
		invitations := tu.Must(createAll(t.Context(), p.client, invite.Options{}, names))(t)
		var traffic tu.Traffic
		start(t, invite.Approver{}, traffic.Client(t, p.admin))
		tu.Equal(t, len(traffic.Take()), 2)
		var joins errgroup.Group
		for _, invitation := range invitations {
			joins.Go(func() error {
				_, err := joinWith(t, invitation.Command)
				return err
			})
		}
		tu.Check(t, joins.Wait())
		p.awaitRecords(names, anyCertificate)
		traffic.Take().Within(t, 11*len(names), 6*len(names))
	})
}

func TestCertificatesAreRecordedWhoeverApprovedThem(t *testing.T) {
	t.Parallel()
	onBoth(t, rbac.Wildcard, func(t *testing.T, p plane) {
		plain := tu.Must(tokens.Generate())(t)
		p.run(append([]workflow.Task{rbac.Agents(rbac.AgentOptions{}, "a"), tokens.Ensure(tokens.Spec{Token: plain})}, bootstrap.WaitReady(plain, time.Minute)...)...)
		issue := func(requester *rest.Config, cluster string, seconds int32) *rest.Config {
			csr := agentCSR(t, cluster)
			csr.Spec.ExpirationSeconds = &seconds
			return tu.Must(tu.Certificate(t, requester, csr))(t)
		}
		agent := issue(p.withToken(plain), "a", 3600)
		issue(p.withToken(plain), "stranger", 3600)
		issue(p.withToken(plain), "rbac-generator", 3600)
		tu.Equal(t, len(p.run(invite.Approver{}.Task()).Entries), 1)
		tu.Equal(t, p.run(invite.Approver{}.Task()).Entries, []workflow.Entry{})
		leaf := tu.Must(certutil.ParseCertsPEM(agent.CertData))(t)[0]
		tu.Equal(t, tu.Must(fleet.List(t.Context(), p.client, fleet.CertificatePart))(t), []fleet.Member{{Name: "a", Certificate: &fleet.Certificate{
			User: standard, NotBefore: leaf.NotBefore, NotAfter: leaf.NotAfter, Issuer: leaf.Issuer.String(), IssuerKeyID: hex.EncodeToString(leaf.AuthorityKeyId), Requester: "system:bootstrap:" + plain.ID(),
		}}})

		p.watch()
		issue(agent, "a", 7200)
		p.awaitRecords([]string{"a"}, func(c fleet.Certificate) bool {
			return c.Requester == rbac.AgentUser("a") && c.NotAfter.After(leaf.NotAfter)
		})
		// An approver that sees only the older CSR leaves the record alone.
		csrs := p.client.CertificatesV1().CertificateSigningRequests()
		for _, csr := range tu.Must(csrs.List(t.Context(), metav1.ListOptions{}))(t).Items {
			if csr.Spec.Username == rbac.AgentUser("a") {
				tu.Check(t, csrs.Delete(t.Context(), csr.Name, metav1.DeleteOptions{}))
			}
		}
		tu.Equal(t, p.run(invite.Approver{}.Task()).Entries, []workflow.Entry{})
		read := make(chan struct{}, 1)
		traffic := tu.Traffic{Fault: func(_ int, r *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
			if r.Method == http.MethodGet && strings.Contains(r.URL.Path, "karmada-es-a/") {
				defer func() { read <- struct{}{} }()
			}
			return send()
		}}
		start(t, invite.Approver{}, traffic.Client(t, p.admin))
		<-read
		p.run(rbac.Agents(rbac.AgentOptions{}, "b"))
		issue(p.withToken(plain), "b", 3600)
		p.awaitRecords([]string{"b"}, anyCertificate)
		tu.Equal(t, tu.Must(fleet.List(t.Context(), p.client, fleet.CertificatePart))(t)[0].Certificate.Requester, rbac.AgentUser("a"))
	})
}

func TestAnApproverThatMayNotRecordStillApproves(t *testing.T) {
	t.Parallel()
	p, _ := inMemory(t, rbac.None)
	needs := slices.DeleteFunc(invite.ApproverPermissions(""), func(p workflow.Permission) bool { return p.Resource == "configmaps" && p.Namespace == "" })
	client, failures := tu.Client(t, p.granted("approver", needs)), make(chan error, 100)
	start(t, invite.Approver{OnReport: func(_ workflow.Report, err error) {
		if err != nil {
			failures <- err
		}
	}}, client)
	tu.Must(joinWith(t, p.invite("a").Command))(t)
	tu.Fails(t, <-failures, "the certificate of a is not recorded yet", "configmaps")
	_, err := workflow.Run(t.Context(), client, []workflow.Task{invite.Approver{}.Task()})
	tu.Fails(t, err, "list configmaps")

	p.granted("approver", invite.ApproverPermissions(""))
	p.awaitRecords([]string{"a"}, anyCertificate)
}

func TestWhatAnInvitationAndItsApproverCreateHasTheOwner(t *testing.T) {
	t.Parallel()
	p, _ := inMemory(t, rbac.None)
	cfg := bootstrap.Config{Owner: "installer"}
	invitation, _ := p.create(invite.Options{Cluster: "a", Config: cfg})
	start(t, invite.Approver{Config: cfg}, p.client)
	tu.Must(joinWith(t, invitation.Command))(t)
	p.awaitRecords([]string{"a"}, anyCertificate)
	for _, obj := range []metav1.Object{
		tu.Must(p.client.CoreV1().Secrets("kube-system").Get(t.Context(), "bootstrap-token-"+invitation.Command.Token.ID(), metav1.GetOptions{}))(t),
		tu.Must(p.client.RbacV1().ClusterRoles().Get(t.Context(), "system:karmada:a:agent", metav1.GetOptions{}))(t),
		tu.Must(p.client.CoreV1().ConfigMaps("karmada-es-a").Get(t.Context(), "karmada-bootstrap-certificate", metav1.GetOptions{}))(t),
	} {
		tu.Equal(t, obj.GetLabels()[workflow.OwnerLabel], "installer")
	}
}

func TestAnApproverThatMayNeverWatchGivesUp(t *testing.T) {
	t.Parallel()
	p, _ := inMemory(t, rbac.None)
	err := invite.Approver{}.Run(t.Context(), tu.Client(t, p.as("nobody")))
	tu.Fails(t, err, "list certificatesigningrequests", "grant the caller")
}

func TestAFailedDecisionIsTriedAgain(t *testing.T) {
	t.Parallel()
	p, s := inMemory(t, rbac.None)
	var refusals, reported atomic.Int32
	s.PrependReactor("update", "certificatesigningrequests", func(k8stesting.Action) (bool, runtime.Object, error) {
		return refusals.Add(1) <= 2, nil, apierrors.NewForbidden(certificatesv1.Resource("certificatesigningrequests"), "", errors.New("starting"))
	})
	start(t, invite.Approver{OnReport: func(_ workflow.Report, err error) {
		if apierrors.IsForbidden(err) {
			reported.Add(1)
		}
	}}, p.client)
	tu.Must(joinWith(t, p.invite("a").Command))(t)
	tu.Equal(t, reported.Load(), 2)
}

func TestAnApproverThatHasWatchedOutlivesRefusals(t *testing.T) {
	tu.Slow(t)
	t.Parallel()
	p, _ := inMemory(t, rbac.None)
	// The first watch ends at once, and the next three lists are refused.
	traffic := tu.Traffic{Fault: func(n int, _ *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
		response, err := send()
		if err == nil && n >= 2 && n <= 5 {
			_ = response.Body.Close()
			response.Body = http.NoBody
			if n > 2 {
				response.StatusCode = http.StatusForbidden
			}
		}
		return response, err
	}}
	var refusals atomic.Int32
	start(t, invite.Approver{OnReport: func(_ workflow.Report, err error) {
		if apierrors.IsForbidden(err) {
			refusals.Add(1)
		}
	}}, traffic.Client(t, p.admin))
	tu.Must(joinWith(t, p.invite("a").Command))(t)
	tu.Equal(t, refusals.Load(), 3)
}

func TestANonAdminApproverOutlivesARestartOfTheAPIServer(t *testing.T) {
	t.Parallel()
	cp := tu.Shared(t)
	p := onServer(t, cp, rbac.None)
	invitation := p.invite("a")
	start(t, invite.Approver{OnReport: func(workflow.Report, error) {}}, tu.Client(t, p.granted("approver", invite.ApproverPermissions(""))))
	cp.RestartAPIServer(t)
	cp.ResumeControllers(t)
	tu.Must(joinWith(t, invitation.Command))(t)
}
