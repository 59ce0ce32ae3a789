package doctor_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/doctor"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestMain(m *testing.M) { tu.Main(m) }

// patient is a control plane that is ready for members.
type patient struct {
	*tu.ControlPlane
	t     *testing.T
	cfg   bootstrap.Config
	token tokens.Token
}

func prepare(t *testing.T, cp *tu.ControlPlane) patient {
	p := patient{cp, t, bootstrap.Config{Info: clusterinfo.Info{Server: cp.Server, CA: cp.CA.Cert}}, tu.Must(tokens.Generate())(t)}
	p.run(slices.Concat(bootstrap.Tasks(p.cfg), []workflow.Task{tokens.Ensure(tokens.Spec{Token: p.token})}, bootstrap.WaitReady(p.token, time.Minute))...)
	return p
}

func (p patient) run(tasks ...workflow.Task) {
	p.t.Helper()
	tu.Must(workflow.Run(p.t.Context(), p.Client, tasks))(p.t)
}

func (p patient) asAdmin() doctor.Options {
	return doctor.Options{Admin: p.Admin(), Timeout: 30 * time.Second}
}

func (p patient) asMember() doctor.Options {
	return doctor.Options{Endpoint: p.Server, Token: p.token, Timeout: 30 * time.Second}
}

// expect runs doctor until a finding has the check, status and phrases. A fault
// takes a moment to reach the server's caches.
func (p patient) expect(opts doctor.Options, check string, status doctor.Status, phrases ...string) (report doctor.Report) {
	p.t.Helper()
	tu.Eventually(p.t, func() error {
		report = tu.Must(doctor.Run(p.t.Context(), opts))(p.t)
		if !slices.ContainsFunc(report.Findings, func(f doctor.Finding) bool {
			return f.Check == check && f.Status == status && !slices.ContainsFunc(phrases, func(s string) bool { return !strings.Contains(f.Cause+"\n"+f.Fix, s) })
		}) {
			return fmt.Errorf("no %s of %s with %q in:\n%s", status, check, phrases, report)
		}
		return nil
	})
	for _, f := range report.Findings {
		if (f.Status == doctor.Fail || f.Status == doctor.Warn) && f.Fix == "" {
			p.t.Errorf("no fix for %s", f.Cause)
		}
	}
	tu.Omits(p.t, report.String(), p.token.Reveal()[7:])
	return report
}

func TestAHealthyControlPlane(t *testing.T) {
	p := prepare(t, tu.Shared(t))
	var traffic tu.Traffic
	opts := p.asAdmin()
	opts.Admin, opts.Token = traffic.Config(opts.Admin), p.token
	var notOK []string
	for _, f := range p.expect(opts, "generator", doctor.Warn, "wildcard", "--generator confined").Findings {
		if f.Status != doctor.OK {
			notOK = append(notOK, f.Check+" "+string(f.Status))
		}
	}
	tu.Equal(t, notOK, []string{"generator warn", "endpoint warn"})
	tu.Equal(t, traffic.Take().Writes(), 0)
	tu.Equal(t, p.expect(p.asMember(), "endpoint", doctor.Warn, "loopback").Count(doctor.OK), 6)

	for _, mode := range []rbac.Mode{rbac.Confined, rbac.None} {
		p.run(rbac.Generator(rbac.GeneratorOptions{Mode: mode}))
		p.expect(opts, "generator", doctor.OK, string(mode))
		tu.Equal(t, p.expect(opts, "permissions", doctor.OK).Healthy(), true)
	}
}

func TestEachObjectMissingOrDrifted(t *testing.T) {
	p := prepare(t, tu.Shared(t))
	for _, obj := range tu.BootstrapObjects(t, tu.AsChart, "", nil)[1:] {
		p.Patch(t, obj, map[bool]string{true: "rules: []", false: "subjects: []"}[strings.HasSuffix(obj.GetKind(), "Role")])
		p.expect(p.asAdmin(), "objects", doctor.Fail, obj.GetKind()+" ", obj.GetName()+" has drifted", "karmada-bootstrap init")
		p.Delete(t, obj)
		p.expect(p.asAdmin(), "objects", doctor.Fail, obj.GetKind()+" ", obj.GetName()+" is missing")
	}
	p.expect(p.asAdmin(), "permissions", doctor.Fail, "Group "+tokens.Group+" may not ", "create certificatesigningrequests (API group certificates.k8s.io)")
	p.expect(p.asAdmin(), "anonymous", doctor.Fail, "system:anonymous may not get")
	member := p.asMember()
	member.CA = p.CA.Cert
	p.expect(member, "token", doctor.Fail, "may not create certificatesigningrequests/clusteragent")

	p.Delete(t, tu.Named("ConfigMap", "kube-public", "cluster-info"))
	p.expect(p.asAdmin(), "cluster-info", doctor.Fail, "is missing")
	p.Create(t, tu.LegacyObjects(t)...)
	p.expect(p.asAdmin(), "leftovers", doctor.Warn, "1.11", "ClusterRoleBinding karmada:agent-bootstrap", "Role kube-public/karmada:bootstrap-signer-clusterinfo")
}

func TestClusterInfo(t *testing.T) {
	p := prepare(t, tu.Shared(t))
	configMap := tu.Named("ConfigMap", "kube-public", "cluster-info")
	p.Patch(t, configMap, `data: {kubeconfig: "{{"}`)
	p.expect(p.asAdmin(), "cluster-info", doctor.Fail, "malformed")
	p.Patch(t, configMap, "data: {kubeconfig: "+strconv.Quote(string(tu.Kubeconfig(t, p.WithToken(p.token.Reveal()))))+"}")
	p.expect(p.asMember(), "cluster-info", doctor.Fail, "holds credentials", "replace those credentials")

	expired := tu.NewCAUntil(t, time.Now().Add(-time.Hour)).Cert
	p.run(clusterinfo.Publish(clusterinfo.Info{Server: p.Server, CA: slices.Concat(expired, p.CA.Cert)}))
	p.expect(p.asAdmin(), "cluster-info", doctor.Warn, "expired")
	p.run(clusterinfo.Publish(clusterinfo.Info{Server: p.Server, CA: expired}))
	p.expect(p.asAdmin(), "cluster-info", doctor.Fail, "expired")

	p.run(clusterinfo.Publish(clusterinfo.Info{Server: p.Server, CA: tu.NewCA(t).Cert}))
	p.expect(p.asAdmin(), "endpoint", doctor.Fail, "the CA does not verify the server", "--ca-file")
	p.expect(p.asMember(), "token", doctor.Unknown, "does not verify")
	member := p.asMember()
	member.Pins = tu.Must(p.cfg.Info.Pins())(t)
	p.expect(member, "cluster-info", doctor.Fail, "no pin matches")

	retired := tu.NewCA(t).Cert
	p.run(clusterinfo.Publish(clusterinfo.Info{Server: p.Server, CA: slices.Concat(retired, p.CA.Cert)}))
	member.Pins = tu.Must(clusterinfo.Info{CA: retired}.Pins())(t)
	p.expect(member, "endpoint", doctor.Fail, "did not sign")
	member.Pins, member.CA = nil, retired
	p.expect(member, "endpoint", doctor.Fail, "the given CA")
}

func TestEndpoints(t *testing.T) {
	p := prepare(t, tu.Shared(t))
	at := func(endpoint string) doctor.Options {
		opts := p.asAdmin()
		opts.Endpoint = endpoint
		return opts
	}
	p.expect(at(tu.FreeAddress(t)), "endpoint", doctor.Fail, "is unreachable")
	p.expect(at(strings.Replace(p.Server, "127.0.0.1", "localhost", 1)), "endpoint", doctor.Fail,
		"localhost is not among the certificate's names: karmada-apiserver.karmada-system.svc, 127.0.0.1")

	// Through the proxy, the in-cluster name is never looked up.
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	opts := at("karmada-apiserver.karmada-system.svc:5443")
	opts.Proxy = http.ProxyURL(tu.Must(url.Parse(proxy.URL))(t))
	p.expect(opts, "endpoint", doctor.Warn, "in-cluster")
	p.expect(opts, "endpoint", doctor.Fail, "the proxy", "refuses: 403", "NO_PROXY")
	proxy.Close()
	p.expect(opts, "endpoint", doctor.Fail, "the proxy", "connection refused")

	ahead := tu.ServeTLS(t, p.CA, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Date", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat))
	})
	p.expect(at(ahead), "clock", doctor.Fail, "apart", "NTP")
}

func TestACheckThatHangsOrIsRefusedHidesNoOther(t *testing.T) {
	p := prepare(t, tu.Shared(t))
	opts := p.asAdmin()
	opts.Timeout = 2 * time.Second
	opts.Endpoint = tu.ServeTLS(t, p.CA, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	traffic := tu.Traffic{Fault: func(_ int, r *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
		if strings.Contains(r.URL.Path, "certificatesigningrequests") {
			<-r.Context().Done()
		}
		return send()
	}}
	opts.Admin = traffic.Config(opts.Admin)
	p.expect(opts, "csr", doctor.Unknown, "deadline exceeded")
	p.expect(opts, "objects", doctor.OK)

	opts = doctor.Options{Admin: p.As(t, "nobody")}
	p.expect(opts, "objects", doctor.Unknown, "forbidden")
	p.expect(opts, "anonymous", doctor.OK)
	opts.Probe = true
	report, err := doctor.Wait(t.Context(), opts, time.Millisecond)
	tu.Fails(t, err, "not healthy")
	tu.Omits(t, report.String(), "may be left")
}

func TestTokens(t *testing.T) {
	p := prepare(t, tu.Shared(t))
	for problem, c := range map[string]struct{ patch, asMember string }{
		"expired":                        {`expiration: "2001-01-01T00:00:00Z"`, "absent, expired or mistyped"},
		"is mistyped":                    {`token-secret: "0000000000000000"`, "absent, expired or mistyped"},
		"is malformed":                   {`auth-extra-groups: admins`, "rejects"},
		"is in the wrong group":          {`auth-extra-groups: "system:bootstrappers:kubeadm"`, "wrong group"},
		"lacks the usage authentication": {`usage-bootstrap-authentication: "True"`, "lacks that usage"},
		"lacks the usage signing":        {`usage-bootstrap-signing: "false"`, ""},
	} {
		admin, member := p.asAdmin(), p.asMember()
		admin.Token = tu.Must(tokens.Generate())(t)
		member.Token, member.Pins = admin.Token, tu.Must(p.cfg.Info.Pins())(t)
		p.expect(admin, "token", doctor.Fail, "is absent")

		p.run(tokens.Ensure(tokens.Spec{Token: admin.Token}))
		p.Patch(t, tu.Named("Secret", "kube-system", "bootstrap-token-"+admin.Token.ID()), "stringData: {"+c.patch+"}")
		p.expect(admin, "token", doctor.Fail, problem, "token create")
		if c.asMember != "" {
			p.expect(member, "token", doctor.Fail, c.asMember)
		} else {
			p.expect(member, "signature", doctor.Fail, "no signature")
		}
	}
	p.run(tokens.Ensure(tokens.Spec{Token: p.token, NeverExpire: true}))
	p.expect(p.asAdmin(), "token", doctor.Warn, "never expire: "+p.token.ID())

	member := p.asMember()
	member.Token = tu.Must(tokens.Generate())(t)
	p.expect(member, "token", doctor.Unknown, "not sent")
}

func TestSignatures(t *testing.T) {
	p := prepare(t, tu.Shared(t))
	p.StopControllers()
	defer p.ResumeControllers(t)
	p.Patch(t, tu.Named("ConfigMap", "kube-public", "cluster-info"), string(tu.Must(tu.BootstrapObjects(t, tu.AsChart, p.Server, p.CA.Cert)[0].MarshalJSON())(t)))
	unsigned := tu.Must(tokens.Generate())(t)
	p.run(tokens.Ensure(tokens.Spec{Token: unsigned}))
	p.expect(p.asAdmin(), "signature", doctor.Fail, "stale for "+p.token.ID())
	p.expect(p.asAdmin(), "signature", doctor.Fail, "missing for "+unsigned.ID(), "bootstrapsigner")
	p.expect(p.asMember(), "signature", doctor.Fail, "wrong signature")
}

func TestServerFlags(t *testing.T) {
	p := prepare(t, tu.Start(t, tu.Options{NotKarmada: true}))
	probing := p.asAdmin()
	probing.Probe = true
	tu.Contains(t, p.expect(probing, "server", doctor.Fail, "not Karmada").String(), "nothing is written")
	p.expect(p.asMember(), "server", doctor.Fail, "not Karmada")
	p.expect(p.asAdmin(), "cluster-api", doctor.Fail, "not served")
	// An aggregated API whose Service does not exist is unavailable, and nothing is dialled.
	p.Create(t, tu.Unstructured(t, `{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1alpha1.cluster.karmada.io}, spec: {group: cluster.karmada.io,
version: v1alpha1, groupPriorityMinimum: 1, versionPriority: 1, insecureSkipTLSVerify: true, service: {namespace: default, name: absent}}}`))
	p.expect(p.asAdmin(), "cluster-api", doctor.Fail, "unavailable", "unable to handle", "karmada-aggregated-apiserver")

	p.RestartAPIServer(t, "--enable-bootstrap-token-auth=false")
	p.expect(p.asAdmin(), "token-auth", doctor.Fail, "authentication is off", "--enable-bootstrap-token-auth")
	p.expect(p.asMember(), "token", doctor.Fail, "authentication is off")
	p.RestartAPIServer(t, "--anonymous-auth=false")
	p.expect(p.asAdmin(), "anonymous", doctor.Fail, "anonymous access is off")
	p.expect(p.asMember(), "anonymous", doctor.Fail, "--ca-file")

	p.StopAPIServer()
	report, err := doctor.Wait(t.Context(), doctor.Options{Admin: p.Admin(), Timeout: time.Second}, time.Second)
	tu.Fails(t, err, "not healthy after 1s")
	tu.Contains(t, report.String(), "does not answer")
}

func TestClusterNames(t *testing.T) {
	p := prepare(t, tu.Shared(t))
	opts := p.asAdmin()
	opts.ClusterName = "a"
	p.expect(opts, "cluster-name", doctor.Warn, "no rights yet")
	p.run(rbac.Agents(rbac.AgentOptions{}, "a"))
	p.expect(opts, "cluster-name", doctor.OK, "is free")
	p.CreateCluster(t, "a")
	p.expect(opts, "cluster-name", doctor.Warn, "is taken", "strip the live agent's rights")
	p.Delete(t, tu.Named("RoleBinding", "karmada-es-a", "system:karmada:a:agent-work"))
	p.expect(opts, "cluster-name", doctor.Fail, "lacks rights", "agent-work", "agent add a")
}

func TestGrantsWiderThanTheMode(t *testing.T) {
	p := prepare(t, tu.Shared(t))
	p.run(rbac.Generator(rbac.GeneratorOptions{Mode: rbac.None}), rbac.Agents(rbac.AgentOptions{}, "a"))
	p.Create(t, tu.BootstrapObjects(t, tu.AsChart, "", nil)[8:]...)
	p.expect(p.asAdmin(), "generator", doctor.Fail, "more than mode none")
	p.Patch(t, tu.Named("ClusterRole", "", "system:karmada:a:agent"), `rules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}]`)
	p.expect(p.asAdmin(), "agents", doctor.Fail, "too wide", "system:karmada:a:agent")
	p.Patch(t, tu.Named("ConfigMap", "kube-system", "karmada-bootstrap-generator"), "data: {mode: confined}")
	p.expect(p.asAdmin(), "generator", doctor.Fail, "is not in force")
}

func TestInvitations(t *testing.T) {
	p := prepare(t, tu.Shared(t))
	made, _, err := invite.Create(t.Context(), p.Client, invite.Options{Cluster: "a", Wait: time.Minute})
	tu.Check(t, err)
	p.token = made.Command.Token
	opts := p.asAdmin()
	opts.Token = p.token
	p.expect(opts, "invitations", doctor.OK)

	p.post(tu.NewCSR(t, rbac.AgentUser("a")))
	p.expect(opts, "csr", doctor.Fail, "approve --watch")
	p.run(invite.Approve())
	p.expect(opts, "invitations", doctor.Fail, "has been used")
	opts.ClusterName = "b"
	p.expect(opts, "invitations", doctor.Fail, "invites a, not b")

	p.Delete(t, tu.Named("ClusterRoleBinding", "", "system:karmada:agent-bootstrap-invited"))
	p.expect(opts, "invitations", doctor.Fail, tokens.InvitedGroup+" may not create")
	p.expect(p.asMember(), "token", doctor.Fail, "may not create", "invite NAME")
	p.Patch(t, tu.Named("ClusterRoleBinding", "", "system:karmada:agent-autoapprove-bootstrap"), `subjects: [{kind: Group, name: "system:bootstrappers"}]`)
	p.expect(opts, "invitations", doctor.Fail, "for any name")
}

func TestWaitOutlastsARepair(t *testing.T) {
	p := prepare(t, tu.Shared(t))
	p.Delete(t, tu.Named("ClusterRoleBinding", "", "system:karmada:agent-bootstrap"))
	var passes atomic.Int32
	traffic := tu.Traffic{Fault: func(_ int, r *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
		if r.URL.Path == "/apis" && passes.Add(1) == 2 {
			p.run(rbac.PostCSRs())
		}
		return send()
	}}
	report := tu.Must(doctor.Wait(t.Context(), doctor.Options{Admin: traffic.Config(p.Admin())}, 2*time.Minute))(t)
	tu.Equal(t, report.Healthy() && passes.Load() >= 2, true)
}

func BenchmarkDoctor(b *testing.B) {
	cp, token := tu.Start(b, tu.Options{Durable: true}), tu.Must(tokens.Generate())(b)
	cfg := bootstrap.Config{Info: clusterinfo.Info{Server: cp.Server, CA: cp.CA.Cert}, Tokens: []tokens.Spec{{Token: token}}}
	tu.Must(workflow.Run(b.Context(), cp.Client, append(bootstrap.Tasks(cfg), bootstrap.WaitReady(token, time.Minute)...)))(b)
	for b.Loop() {
		tu.Equal(b, tu.Must(doctor.Run(b.Context(), doctor.Options{Admin: cp.Admin()}))(b).Healthy(), true)
	}
}
