package invite_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/fleet"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestMain(m *testing.M) { tu.Main(m) }

// plane is a bootstrapped control plane, real or in memory. Karmada's own approver
// runs on it, and must never approve an invitation's CSR.
type plane struct {
	t       testing.TB
	client  kubernetes.Interface
	dynamic dynamic.Interface
	admin   *rest.Config
	as      func(user string, groups ...string) *rest.Config
}

func inMemory(t testing.TB, mode rbac.Mode, opts ...bootstraptest.Option) (plane, *bootstraptest.Server) {
	s := bootstraptest.NewServer(opts...)
	t.Cleanup(s.Close)
	tu.Must(bootstrap.Ensure(t.Context(), s, bootstrap.Config{Info: s.Info, Generator: mode}))(t)
	return plane{t, s, s.Dynamic(), s.Config(), s.ConfigFor}, s
}

func onServer(t testing.TB, cp *tu.ControlPlane, mode rbac.Mode) plane {
	cp.StartApprover(t)
	// No agent runs here, so the wait for their policy would show nothing.
	cfg := bootstrap.Config{Info: clusterinfo.Info{Server: cp.Server, CA: cp.CA.Cert}, Generator: mode, RestrictAgents: new(bool)}
	tu.Must(bootstrap.Ensure(t.Context(), cp.Client, cfg))(t)
	return plane{t, cp.Client, cp.Dynamic, cp.Admin(), func(user string, groups ...string) *rest.Config { return cp.As(t, user, groups...) }}
}

func onBoth(t *testing.T, mode rbac.Mode, test func(*testing.T, plane)) {
	t.Run("in memory", func(t *testing.T) {
		p, _ := inMemory(t, mode)
		test(t, p)
	})
	t.Run("real", func(t *testing.T) { test(t, onServer(t, tu.Shared(t), mode)) })
}

func (p plane) run(tasks ...workflow.Task) workflow.Report {
	p.t.Helper()
	return tu.Must(workflow.Run(p.t.Context(), p.client, tasks))(p.t)
}

// granted returns the config of a user who has just these permissions.
func (p plane) granted(user string, permissions []workflow.Permission) *rest.Config {
	p.t.Helper()
	grant := rbac.Grant(user, rbacv1.Subject{Kind: "User", Name: user}, permissions)
	p.run(grant, rbac.WaitInForce(time.Minute, grant))
	return p.as(user)
}

func (p plane) namespaces(names ...string) {
	for _, name := range names {
		p.run(workflow.Objects("namespace", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	}
}

func (p plane) create(opts invite.Options) (invite.Invitation, workflow.Report) {
	p.t.Helper()
	opts.Wait = time.Minute
	invitation, report, err := invite.Create(p.t.Context(), p.client, opts)
	tu.Check(p.t, err)
	return invitation, report
}

func (p plane) invite(name string) invite.Invitation {
	p.t.Helper()
	invitation, _ := p.create(invite.Options{Cluster: name})
	return invitation
}

func createAll(ctx context.Context, client kubernetes.Interface, opts invite.Options, names []string) (all []invite.Invitation, err error) {
	opts.Wait = time.Minute
	_, err = invite.CreateAll(ctx, client, opts, names, func(invitations []invite.Invitation, _ workflow.Report) error {
		all = invitations
		return nil
	})
	return all, err
}

func numbered(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint("member-", i)
	}
	return names
}

func (p plane) tokenIDs() []string {
	var ids []string
	for _, stored := range tu.Must(tokens.List(p.t.Context(), p.client))(p.t) {
		ids = append(ids, stored.ID)
	}
	return ids
}

func (p plane) withToken(token tokens.Token) *rest.Config {
	config := rest.AnonymousClientConfig(p.admin)
	config.BearerToken = token.Reveal()
	return config
}

// post sends a CSR with the invitation's token, and returns its name.
func (p plane) post(invitation invite.Invitation, csr tu.CSR) string {
	p.t.Helper()
	csrs := tu.Client(p.t, p.withToken(invitation.Command.Token)).CertificatesV1().CertificateSigningRequests()
	return tu.Must(csrs.Create(p.t.Context(), csr.CertificateSigningRequest, metav1.CreateOptions{}))(p.t).Name
}

func (p plane) verdict(name string) string {
	p.t.Helper()
	for _, c := range tu.Must(p.client.CertificatesV1().CertificateSigningRequests().Get(p.t.Context(), name, metav1.GetOptions{}))(p.t).Status.Conditions {
		return string(c.Type) + ": " + c.Message
	}
	return "Pending"
}

func (p plane) decided(invitation invite.Invitation, csr tu.CSR) string {
	p.t.Helper()
	name := p.post(invitation, csr)
	p.run(invite.Approver{}.Task())
	return p.verdict(name)
}

func agentCSR(t testing.TB, cluster string) tu.CSR { return tu.NewCSR(t, rbac.AgentUser(cluster)) }

// start runs the approver until the end of the test, and returns once it watches.
// Unless the approver has an OnReport, any failure or warning fails the test.
func start(t testing.TB, approver invite.Approver, client kubernetes.Interface) {
	t.Helper()
	watching, stopped, onReport := make(chan struct{}), make(chan error, 1), approver.OnReport
	began := sync.OnceFunc(func() { close(watching) })
	approver.OnReport = func(report workflow.Report, err error) {
		began()
		if onReport != nil {
			onReport(report, err)
		} else if err != nil || len(report.Warnings) > 0 {
			t.Error(err, report.Warnings)
		}
	}
	ctx, stop := context.WithCancel(t.Context())
	go func() { stopped <- approver.Run(ctx, client) }()
	select {
	case err := <-stopped:
		stop()
		t.Fatal(err)
	case <-watching:
	}
	t.Cleanup(func() {
		stop()
		is(t, <-stopped, context.Canceled)
	})
}

// watch runs the approver as a caller with just the permissions that its task declares.
func (p plane) watch() {
	p.t.Helper()
	needs := tu.Must(workflow.Permissions([]workflow.Task{invite.Approver{}.Task()}))(p.t)
	start(p.t, invite.Approver{}, tu.Client(p.t, p.granted("approver", needs)))
}

func joinWith(t testing.TB, c bootstrap.Command) (join.Credentials, error) {
	return join.Run(t.Context(), join.Options{Endpoint: c.Info.Server, Token: c.Token, Pins: tu.Must(c.Info.Pins())(t), ClusterName: c.ClusterName})
}

// cluster creates a Cluster with this metadata and spec, in YAML's flow style.
func (p plane) cluster(metadata, spec string) {
	p.t.Helper()
	obj := tu.Unstructured(p.t, `{apiVersion: cluster.karmada.io/v1alpha1, kind: Cluster, metadata: {`+metadata+`}, spec: {`+spec+`}}`)
	tu.Must(p.dynamic.Resource(tu.Clusters).Create(p.t.Context(), obj, metav1.CreateOptions{}))(p.t)
}

func (p plane) getCluster(name string) *unstructured.Unstructured {
	p.t.Helper()
	return tu.Must(p.dynamic.Resource(tu.Clusters).Get(p.t.Context(), name, metav1.GetOptions{}))(p.t)
}

func (p plane) setReady(name string) {
	p.t.Helper()
	patch := `{"status": {"conditions": [{"type": "Ready", "status": "True"}]}}`
	tu.Must(p.dynamic.Resource(tu.Clusters).Patch(p.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, "status"))(p.t)
}

func (p plane) patchToken(invitation invite.Invitation, patch string) {
	p.t.Helper()
	name := "bootstrap-token-" + invitation.Command.Token.ID()
	tu.Must(p.client.CoreV1().Secrets("kube-system").Patch(p.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))(p.t)
}

const expire = `{"stringData": {"expiration": "2001-01-01T00:00:00Z"}}`

func is(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

// agentStatus is a member's rights, with its name and whether it has a Cluster.
type agentStatus struct {
	Name, User, ClusterNamespace    string
	Present, Removed, UpdateCluster bool
	Lacks, Excess                   []string
}

func agentsOn(t testing.TB, client kubernetes.Interface) []agentStatus {
	t.Helper()
	members, err := fleet.List(t.Context(), client, fleet.RightsPart, fleet.ClusterPart)
	tu.Check(t, err)
	agents := []agentStatus{}
	for _, m := range members {
		if r := m.Rights; r != nil {
			agents = append(agents, agentStatus{m.Name, r.User, r.ClusterNamespace, m.Cluster != nil, r.Removed, r.UpdateCluster, r.Lacks, r.Excess})
		}
	}
	return agents
}
