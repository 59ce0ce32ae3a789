package doctor_test

import (
	"context"
	"crypto/rand"
	"errors"
	"path"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/doctor"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestMain(m *testing.M) { tu.Main(m) }

const (
	// ample is for a pass that waits for nothing, and brief for one that must run into its limit.
	ample = 30 * time.Second
	brief = 4 * time.Second
)

// plane is a control plane that is ready for members.
type plane struct {
	// In memory, only its clients work, and its CA signs nothing but mock gateways.
	*tu.ControlPlane
	t     *testing.T
	admin *rest.Config
	as    func(user string, groups ...string) *rest.Config
	info  clusterinfo.Info
	token tokens.Token
}

// newPlane is a real control plane, or under -short one in memory. Neither runs an approver.
// Its generator is wildcard, which saves the wait for an admission policy.
func newPlane(t *testing.T) plane { return barePlane(t).prepare(rbac.Wildcard) }

// confinedPlane is newPlane for a test that depends on the default mode.
func confinedPlane(t *testing.T) plane { return barePlane(t).prepare("") }

// quickPlane is for a test of many passes that is about the doctor's own reasoning. It is in
// memory, and a real control plane only when TestLongOnARealControlPlane repeats the test.
func quickPlane(t *testing.T) plane {
	if strings.HasPrefix(t.Name(), "TestLong") {
		return confinedPlane(t)
	}
	tu.Slow(t)
	takeTurn(t)
	return inMemory(t).prepare("")
}

// Every test that uses quickPlane belongs here.
func TestLongOnARealControlPlane(t *testing.T) {
	tu.Long(t)
	for _, test := range []func(*testing.T){
		TestACheckThatHangsOrIsRefusedHidesNoOther, TestWaitOutlastsARepair, TestARemovedMemberIsShownAsRemoved,
		TestTheFixForLostRightsNamesTheAgentsOwnUser, TestMembersThatAreDown, TestARebuiltMemberThatJoinedWithAPlainToken,
		TestClustersThatAnAgentHasRewritten, TestClusterNames, TestARemovedAgentIsToldSoAndALostOneGetsItsOwnUserBack,
		TestADeployedAgentsStanding, TestTheWrongKubeconfig, TestAnAgentOfKarmadasChartIsExaminedThroughItsOwnSecret,
		TestAnAgentThatWouldUploadCredentialsIsNotWell, TestHalfStates, TestClusterInfo,
		TestAGatewayThatAnswersItself, TestOneBackendOfThree, TestTheAdminsGatewayPlaysNoPart,
		TestProxiesAndAddresses,
	} {
		t.Run(strings.TrimPrefix(path.Ext(runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name()), "."), test)
	}
}

var turns = make(chan struct{}, 3)

// takeTurn is t.Parallel with a lower limit. A pass is mostly TLS handshakes and has
// only seconds, so more tests at once would run into that limit and end no sooner.
func takeTurn(t *testing.T) {
	t.Parallel()
	turns <- struct{}{}
	t.Cleanup(func() { <-turns })
}

func barePlane(t *testing.T) plane {
	takeTurn(t)
	if tu.Real(t) {
		return onReal(t, tu.Shared(t))
	}
	return inMemory(t)
}

func onReal(t *testing.T, cp *tu.ControlPlane) plane {
	as := func(user string, groups ...string) *rest.Config { return cp.As(t, user, groups...) }
	return plane{cp, t, cp.Admin(), as, clusterinfo.Info{Server: cp.Server, CA: cp.CA.Cert}, tu.Must(tokens.Generate())(t)}
}

func inMemory(t *testing.T, opts ...bootstraptest.Option) plane {
	server := bootstraptest.NewServer(append(opts, bootstraptest.NoApprover)...)
	t.Cleanup(server.Close)
	cp := &tu.ControlPlane{Server: server.Info.Server, CA: tu.NewCA(t), Client: server, Dynamic: server.Dynamic()}
	info := clusterinfo.Info{Server: cp.Server, CA: slices.Concat(server.Info.CA, cp.CA.Cert)}
	return plane{cp, t, server.Config(), server.ConfigFor, info, tu.Must(tokens.Generate())(t)}
}

func (p plane) prepare(mode rbac.Mode) plane {
	p.t.Helper()
	p.ensure(bootstrap.Config{Generator: mode})
	p.run(append([]workflow.Task{tokens.Ensure(tokens.Spec{Token: p.token})}, bootstrap.WaitReady(p.token, time.Minute)...)...)
	return p
}

// in returns the plane for a subtest.
func (p plane) in(t *testing.T) plane {
	p.t = t
	return p
}

func (p plane) run(tasks ...workflow.Task) {
	p.t.Helper()
	tu.Must(workflow.Run(p.t.Context(), p.Client, tasks))(p.t)
}

// ensure is init --any-cluster. With an empty Config, it names nothing.
func (p plane) ensure(cfg bootstrap.Config) {
	p.t.Helper()
	cfg.ClusterInfo = &clusterinfo.Options{Default: p.info}
	tu.Must(bootstrap.Ensure(p.t.Context(), p.Client, cfg, workflow.Skip(bootstrap.CheckServerTask)))(p.t)
	p.settle()
}

// publish is init --endpoint, with --ca-file if there are CAs.
func (p plane) publish(endpoint string, cas ...[]byte) {
	p.t.Helper()
	p.ensure(bootstrap.Config{Info: clusterinfo.Info{Server: endpoint, CA: slices.Concat(cas...)}})
	p.run(clusterinfo.WaitForSignature(p.token, time.Minute))
}

// settle returns once the authorizer has seen every earlier change to RBAC. Its
// cache takes the changes to each kind in order, so one more of each marks the end.
func (p plane) settle() {
	p.t.Helper()
	user := rand.Text()
	marks := []workflow.Permission{{Verb: "get", Resource: "marks", Name: user}, {Verb: "list", Resource: "marks", Name: user, Namespace: "default"}}
	p.run(rbac.Grant("settle", rbacv1.Subject{Kind: rbacv1.UserKind, Name: user}, marks))
	for _, mark := range marks {
		tu.Eventually(p.t, func() error {
			attributes := &authorizationv1.ResourceAttributes{Verb: mark.Verb, Resource: mark.Resource, Name: mark.Name, Namespace: mark.Namespace}
			if allowed, err := request.Allowed(p.t.Context(), p.Client, user, nil, attributes); !allowed {
				return errors.Join(errors.New("the mark is not in force"), err)
			}
			return nil
		})
	}
}

func (p plane) anonymous() *rest.Config { return rest.AnonymousClientConfig(p.admin) }

func (p plane) withToken(token tokens.Token) *rest.Config {
	config := p.anonymous()
	config.BearerToken = token.Reveal()
	return config
}

func (p plane) post(as *rest.Config, csr tu.CSR) *certificatesv1.CertificateSigningRequest {
	p.t.Helper()
	csrs := tu.Client(p.t, as).CertificatesV1().CertificateSigningRequests()
	return tu.Must(csrs.Create(p.t.Context(), csr.CertificateSigningRequest, metav1.CreateOptions{}))(p.t)
}

// approveInvitations is approve --watch, until the end of the test.
func (p plane) approveInvitations() {
	p.OnCSR(p.t, func(ctx context.Context, _ *certificatesv1.CertificateSigningRequest) {
		_, _ = workflow.Run(ctx, p.Client, []workflow.Task{invite.Approver{}.Task()})
	})
}

func (p plane) invite(opts invite.Options) bootstrap.Command {
	p.t.Helper()
	opts.Wait = time.Minute
	made, _, err := invite.Create(p.t.Context(), p.Client, opts)
	tu.Check(p.t, err)
	return made.Command
}

func (p plane) command() bootstrap.Command {
	p.t.Helper()
	return tu.Must(bootstrap.CommandFor(p.t.Context(), p.Client, p.token))(p.t)
}

// memberJoins sees a new member join with the plane's token, by what is published.
func (p plane) memberJoins() {
	p.t.Helper()
	command := p.command()
	command.ClusterName = strings.ToLower(rand.Text()[:8])
	p.run(rbac.Agents(rbac.AgentOptions{}, command.ClusterName))
	p.settle()
	p.joins(command)
}

// joins runs the command, and lists Clusters as the agent would first.
func (p plane) joins(command bootstrap.Command) join.Credentials {
	p.t.Helper()
	opts := join.Options{Endpoint: command.Info.Server, Token: command.Token, ClusterName: command.ClusterName, CA: command.Info.CA}
	if !command.NoDiscovery {
		opts.CA, opts.Pins = nil, tu.Must(command.Info.Pins())(p.t)
	}
	creds := tu.Must(join.Run(p.t.Context(), opts))(p.t)
	config := tu.Must(clientcmd.RESTConfigFromKubeConfig(tu.Must(creds.Kubeconfig())(p.t)))(p.t)
	tu.Check(p.t, tu.Client(p.t, config).Discovery().RESTClient().Get().AbsPath("/apis/cluster.karmada.io/v1alpha1/clusters").Do(p.t.Context()).Error())
	return creds
}

func (p plane) asAdmin() doctor.Options { return doctor.Options{Admin: p.admin, Timeout: ample} }

func (p plane) asMember() doctor.Options {
	return doctor.Options{Endpoint: p.Server, Token: p.token, Timeout: ample}
}

func (p plane) probing(timeout time.Duration) doctor.Options {
	return doctor.Options{Admin: p.admin, Timeout: timeout, Probe: true}
}

func (p plane) naming(cluster string) doctor.Options {
	return doctor.Options{Admin: p.admin, Timeout: ample, ClusterName: cluster}
}

// answer is a report to make assertions on.
type answer struct {
	doctor.Report
	t *testing.T
}

// doctor makes one pass, and takes its answer.
func (p plane) doctor(opts doctor.Options) answer {
	p.t.Helper()
	report := tu.Must(doctor.Run(p.t.Context(), opts))(p.t)
	for _, f := range report.Findings {
		if (f.Status == doctor.Fail || f.Status == doctor.Warn) && f.Fix == "" {
			p.t.Errorf("no fix for %s", f.Cause)
		}
	}
	tu.Omits(p.t, report.String(), p.token.Reveal()[7:])
	return answer{report, p.t}
}

// has wants a finding with the check and status, and every phrase in its cause or fix.
func (a answer) has(check string, status doctor.Status, phrases ...string) answer {
	a.t.Helper()
	if !slices.ContainsFunc(a.Findings, func(f doctor.Finding) bool {
		return f.Check == check && f.Status == status && !slices.ContainsFunc(phrases, func(s string) bool { return !strings.Contains(f.Cause+"\n"+f.Fix, s) })
	}) {
		a.t.Fatalf("no %s of %s with %q in:\n%s", status, check, phrases, a.Report)
	}
	return a
}

func (a answer) omits(phrases ...string) answer {
	a.t.Helper()
	tu.Omits(a.t, a.String(), phrases...)
	return a
}

func (a answer) healthy() {
	a.t.Helper()
	if !a.Healthy() {
		a.t.Fatalf("want no failure in:\n%s", a.Report)
	}
}

// clean wants every finding ok, but for the two warnings that any test control plane draws, and for agents that nothing has recorded.
func (a answer) clean() answer {
	a.t.Helper()
	for _, f := range a.Findings {
		if f.Status != doctor.OK && !strings.Contains(f.Cause, "is a loopback address") && !strings.Contains(f.Cause, "mode is wildcard") && !strings.Contains(f.Cause, "have not been seen") {
			a.t.Fatalf("want no %s of %s in:\n%s", f.Status, f.Check, a.Report)
		}
	}
	return a
}
