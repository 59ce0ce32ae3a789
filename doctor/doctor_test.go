package doctor_test

import (
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/doctor"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestAHealthyControlPlane(t *testing.T) {
	tu.Concurrent(t)
	tu.Versioned(t)
	p := confinedPlane(t)
	p.addMember("a")
	var traffic tu.Traffic
	opts := p.asAdmin()
	opts.Admin, opts.Token = traffic.Config(opts.Admin), p.token
	p.doctor(opts).clean().has("generator", doctor.OK, "confined").has("agents", doctor.OK, "(of 1)").has("agents", doctor.Unknown, "not been seen: a")
	p.doctor(p.asMember()).clean().has("endpoint", doctor.Warn, "loopback")

	p.ensure(bootstrap.Config{TokenApprover: rbac.ControllerApprover})
	p.doctor(opts).clean()
	p.doctor(p.asMember()).has("token", doctor.Unknown, "Karmada will not approve it", "doctor --probe")
	tu.Omits(t, p.trial(), "Karmada will not approve it")

	p.ensure(bootstrap.Config{Generator: rbac.Wildcard, TokenApprover: rbac.KarmadaApprover})
	p.doctor(opts).clean().has("generator", doctor.Warn, "wildcard", "--reset generator")
	p.ensure(bootstrap.Config{Generator: rbac.None})
	p.doctor(opts).has("token", doctor.Fail, "is a plain token", "invite NAME")
	opts.Token = tokens.Token{}
	p.doctor(opts).clean().has("generator", doctor.OK, "none")
	tu.Equal(t, traffic.Take().Writes(), 0)
}

func TestACallerWithTheLeastPermissions(t *testing.T) {
	p := confinedPlane(t)
	p.StartApprover(t)
	p.approveInvitations()
	p.addMember("a")
	for user, probe := range map[string]bool{"reader": false, "prober": true} {
		p.run(rbac.Grant(user, rbacv1.Subject{Kind: rbacv1.UserKind, Name: user}, doctor.Permissions(probe)))
	}
	reader, prober := p.naming("a"), p.probing(ample)
	reader.Admin, prober.Admin = p.as("reader"), p.as("prober")
	for _, cfg := range []bootstrap.Config{{}, {Generator: rbac.None, NoAnonymousRead: &yes}, {Generator: rbac.Confined, RestrictAgents: &yes}} {
		p.ensure(cfg)
		p.reports("a", "True", 0)
		p.doctor(reader).clean()
		p.doctor(prober).clean()
	}
	reader.Token = p.invite(invite.Options{Cluster: "a", Rejoin: true}).Token
	p.doctor(reader).clean()

	reader.Probe = true
	p.doctor(reader).has("probe", doctor.Unknown, "forbidden").omits("may be left")
}

func TestACheckThatHangsOrIsRefusedHidesNoOther(t *testing.T) {
	p := quickPlane(t)
	opts := p.asAdmin()
	opts.Timeout = brief
	opts.Endpoint = tu.ServeTLS(t, p.CA, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	traffic := tu.Traffic{Fault: func(_ int, r *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
		if strings.Contains(r.URL.Path, "certificatesigningrequests") {
			<-r.Context().Done()
		}
		return send()
	}}
	opts.Admin = traffic.Config(opts.Admin)
	p.doctor(opts).has("csr", doctor.Unknown, "deadline exceeded").has("endpoint", doctor.Fail, "no answer in time").has("objects", doctor.OK).has("agents", doctor.OK)

	opts = doctor.Options{Admin: p.as("nobody"), Endpoint: p.Server, Timeout: ample}
	p.doctor(opts).has("objects", doctor.Unknown, "forbidden").has("anonymous", doctor.OK)
	_, err := doctor.Wait(t.Context(), opts, time.Millisecond)
	tu.Fails(t, err, "not healthy")
}

func TestWaitOutlastsARepair(t *testing.T) {
	p := quickPlane(t)
	p.Delete(t, tu.Named("ClusterRoleBinding", "", "system:karmada:agent-bootstrap"))
	var passes atomic.Int32
	traffic := tu.Traffic{Fault: func(_ int, r *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
		if r.URL.Path == "/apis" && passes.Add(1) == 2 {
			p.run(rbac.PostCSRs())
		}
		return send()
	}}
	report := tu.Must(doctor.Wait(t.Context(), doctor.Options{Admin: traffic.Config(p.admin)}, 2*time.Minute))(t)
	tu.Equal(t, report.Count(doctor.Fail), 0)
	tu.Equal(t, min(passes.Load(), 2), 2)
}

func TestBadOptions(t *testing.T) {
	p := inMemory(t)
	for want, opts := range map[string]doctor.Options{
		"give an admin's":      {},
		"need an admin's":      {Endpoint: p.Server, Token: p.token, Probe: true},
		"not https":            {Admin: p.admin, Endpoint: "http://a.example"},
		"no PEM":               {Admin: p.admin, CA: []byte("text")},
		"negative":             {Admin: p.admin, Timeout: -1},
		"goes with no other":   {Member: p.admin, Probe: true},
		"needs a member's":     {Admin: p.admin, Namespace: "a"},
		`namespace "Not here"`: {Member: p.admin, Namespace: "Not here"},
	} {
		_, err := doctor.Run(t.Context(), opts)
		tu.Fails(t, err, want)
		if !errors.Is(err, workflow.ErrInvalid) {
			t.Errorf("%v does not match ErrInvalid", err)
		}
	}
}

func BenchmarkDoctor(b *testing.B) {
	cp, token := tu.Start(b, tu.Options{Durable: true}), tu.Must(tokens.Generate())(b)
	cfg := bootstrap.Config{Info: clusterinfo.Info{Server: cp.Server, CA: cp.CA.Cert}, Tokens: []tokens.Spec{{Token: token}}}
	tu.Must(workflow.Run(b.Context(), cp.Client, append(bootstrap.Tasks(cfg), bootstrap.WaitReady(token, time.Minute)...)))(b)
	for b.Loop() {
		tu.Equal(b, tu.Must(doctor.Run(b.Context(), doctor.Options{Admin: cp.Admin()}))(b).Healthy(), true)
	}
}
