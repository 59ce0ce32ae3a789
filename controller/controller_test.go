package controller_test

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	k8stesting "k8s.io/client-go/testing"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/controller"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// The metrics are global, so of the tests for one control plane only this one is parallel.
func TestOneControlPlane(t *testing.T) {
	tu.Concurrent(t)
	t.Parallel()
	t.Run("in memory", func(t *testing.T) {
		tu.Slow(t)
		server := newServer(t)
		keepsOneControlPlane(t, server.Config(), server.ConfigFor("controller"), true)
	})
	t.Run("real", func(t *testing.T) {
		cp := tu.Shared(t)
		keepsOneControlPlane(t, cp.Admin(), cp.As(t, "controller"), false)
	})
}

// On a real server, each repair of the generator waits for its policy.
func TestLongEachObjectComesBack(t *testing.T) {
	tu.Long(t)
	cp := tu.Shared(t)
	keepsOneControlPlane(t, cp.Admin(), cp.As(t, "controller"), true)
}

// keepsOneControlPlane runs the controller with no right but those that it asks for.
// Without eachObject, it deletes one object for each of the controller's watches.
func keepsOneControlPlane(t *testing.T, admin, own *rest.Config, eachObject bool) {
	ctx, client, info := t.Context(), tu.Client(t, admin), clusterinfo.Info{Server: admin.Host, CA: admin.CAData}
	c := controller.Controller{MaxValidity: 48 * time.Hour}
	grant(t, client, c, fixed(own))
	r := start(t, c, fixed(own))
	tu.AwaitPage(t, r.probes+"/readyz", "200 OK")
	tu.AwaitPage(t, r.probes+"/healthz", "200 OK")
	awaitRight(t, client, info)
	// A watch that the server refuses is tried again, and so would still lead to every repair.
	defer func() { tu.Omits(t, r.log.String(), "watch: watch") }()

	t.Run("it follows a recorded mode, and puts back each object", func(t *testing.T) {
		cfg := bootstrap.Config{ClusterInfo: &clusterinfo.Options{Default: info}, Generator: rbac.Confined}
		tu.Must(bootstrap.Ensure(ctx, client, cfg))(t)
		deleted := map[string]bool{}
		for _, entry := range slices.Backward(tu.Must(bootstrap.Ensure(ctx, client, cfg))(t).Entries) {
			if ref := entry.Ref; ref.Namespace != metav1.NamespaceSystem && ref.Kind != "Namespace" && (eachObject || !deleted[ref.Resource]) {
				deleted[ref.Resource] = true
				resource := dynamic.NewForConfigOrDie(admin).Resource(schema.GroupVersionResource{Group: ref.Group, Version: "v1", Resource: ref.Resource}).Namespace(ref.Namespace)
				tu.Check(t, resource.Delete(ctx, ref.Name, metav1.DeleteOptions{}))
				awaitRight(t, client, info)
			}
		}
		tu.Must(client.CoreV1().ConfigMaps("kube-public").Patch(ctx, "cluster-info", types.MergePatchType, []byte(`{"data":{"kubeconfig":"?"}}`), metav1.PatchOptions{}))(t)
		tu.Must(client.RbacV1().ClusterRoleBindings().Patch(ctx, "system:karmada:agent-bootstrap", types.MergePatchType, []byte(`{"subjects":[]}`), metav1.PatchOptions{}))(t)
		awaitRight(t, client, info)
		tu.Equal(t, tu.Must(bootstrap.ReadChoices(ctx, client))(t).Generator, rbac.Confined)
		tu.AwaitEvent(t, client, "cluster-info Normal BootstrapRepaired", "system:karmada:agent-bootstrap")
	})
	t.Run("it makes no request while nothing of its own changes", func(t *testing.T) {
		r.awaitQuiet(t, func(round int) {
			name := "other" + strconv.Itoa(round)
			run(t, client, rbac.Agents(rbac.AgentOptions{}, name), tokens.Ensure(tokens.Spec{Token: tu.Must(tokens.Generate())(t)}),
				workflow.Objects("other", &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: name}}))
		})
	})
	t.Run("it deletes a token when it expires, and no other", func(t *testing.T) {
		before := len(tu.Must(tokens.List(ctx, client))(t))
		run(t, client, tokens.Ensure(tokens.Spec{Token: tu.Must(tokens.Generate())(t), TTL: time.Minute, Now: func() time.Time { return time.Now().Add(-59 * time.Second) }}))
		awaitTokens(t, client, before)
	})
	t.Run("it decides invitations, and measures their certificates", func(t *testing.T) {
		opts := inviteMember(t, client, "member1")
		_, err := join.Run(ctx, opts)
		tu.Fails(t, err, "Denied")
		opts.Validity = 24 * time.Hour
		credentials := tu.Must(join.Run(ctx, opts))(t)
		tu.AwaitEvent(t, client, "Warning InvitationDenied", `cluster "member1"`)
		tu.AwaitEvent(t, client, "Normal InvitationApproved", `cluster "member1"`)
		tu.AwaitPage(t, r.metrics,
			`karmada_bootstrap_decisions_total{control_plane="",decision="approved"} 1`, `karmada_bootstrap_decisions_total{control_plane="",decision="denied"} 1`,
			`karmada_bootstrap_passes_total{control_plane="",pass="recipe",result="success"}`,
			`karmada_bootstrap_ready{control_plane=""} 1`, `karmada_bootstrap_nearest_expiry_timestamp_seconds{certificate="ca",control_plane=""}`,
			fmt.Sprintf(`karmada_bootstrap_nearest_expiry_timestamp_seconds{certificate="agent",control_plane=""} %g`, float64(credentials.Expires.Unix())))
		tu.Omits(t, tu.AwaitPage(t, r.metrics, "karmada_bootstrap_repairs_total"), `karmada_bootstrap_repairs_total{control_plane=""} 0`)
		tu.Contains(t, r.log.String(), "InvitationApproved")
		tu.Omits(t, r.log.String(), opts.Token.Reveal(), "forbidden")
	})
}

func TestWhatASenderWritesReachesNoLogOrEventRaw(t *testing.T) {
	server := newServer(t)
	r := start(t, controller.Controller{}, fixed(server.Config()))
	awaitRight(t, server, server.Info)
	member := rest.AnonymousClientConfig(server.Config())
	member.BearerToken = inviteMember(t, server, "member1").Token.Reveal()
	csr := tu.NewCSR(t, "system:karmada:agent:\x1b[2Kother")
	csr.Name = "x\x1b[2K\u009b\napproved"
	tu.Must(tu.Client(t, member).CertificatesV1().CertificateSigningRequests().Create(t.Context(), csr.CertificateSigningRequest, metav1.CreateOptions{}))(t)
	tu.Omits(t, tu.AwaitEvent(t, server, "InvitationDenied", `\x1b`), "\x1b", "\u009b", "\n")
	for _, entry := range r.log.Data() {
		tu.Omits(t, fmt.Sprint(entry.Message, entry.Err, entry.ParameterKVList), "\x1b", "\u009b", "\n")
	}
}

func TestItWritesNoRBACOnAHostCluster(t *testing.T) {
	server := newServer(t, bootstraptest.NotKarmada)
	r := start(t, controller.Controller{}, fixed(server.Config()))
	tu.AwaitEvent(t, server, "BootstrapFailed", "no karmada.io API group")
	tu.AwaitPage(t, r.probes+"/readyz", "500")
	for _, action := range server.Actions() {
		tu.Equal(t, action.GetResource().Resource, "events")
	}
}

func TestItWorksBeforeTheClusterAPIAnswers(t *testing.T) {
	server := newServer(t)
	server.PrependReactor("*", "clusters", func(k8stesting.Action) (bool, runtime.Object, error) {
		return true, nil, apierrors.NewServiceUnavailable("no endpoints")
	})
	start(t, controller.Controller{}, fixed(server.Config()))
	awaitRight(t, server, server.Info)
	tu.Equal(t, tu.Must(bootstrap.ReadChoices(t.Context(), server))(t), bootstrap.Choices{Generator: rbac.Confined, TokenApprover: rbac.ControllerApprover, RestrictAgents: true})
}

func TestAFailingRepairStopsNoApproval(t *testing.T) {
	var mended atomic.Bool
	server := newServer(t)
	tu.Must(bootstrap.Ensure(t.Context(), server, bootstrap.Config{Info: server.Info}))(t)
	opts := inviteMember(t, server, "member1")
	tu.Check(t, server.RbacV1().ClusterRoleBindings().Delete(t.Context(), "system:karmada:agent-bootstrap", metav1.DeleteOptions{}))
	server.PrependReactor("create", "clusterrolebindings", func(k8stesting.Action) (bool, runtime.Object, error) {
		return !mended.Load(), nil, apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("frozen"))
	})
	r := start(t, controller.Controller{}, fixed(server.Config()))
	tu.Must(join.Run(t.Context(), opts))(t)
	tu.AwaitPage(t, r.metrics, `karmada_bootstrap_ready{control_plane=""} 0`, `pass="recipe",result="failure"`)
	mended.Store(true)
	tu.AwaitPage(t, r.probes+"/readyz", "200 OK")
}

func TestReplicasTakeTurns(t *testing.T) {
	server, c := newServer(t), controller.Controller{}
	opts := fixed(server.ConfigFor("controller"))
	opts.LeaderElect = true
	refused := start(t, c, opts)
	tu.AwaitPage(t, refused.probes+"/readyz", "500", "[-]lease")
	refused.stop()

	grant(t, server, c, opts)
	leader := start(t, c, opts)
	awaitRight(t, server, server.Info)
	standby := start(t, c, opts)
	tu.AwaitPage(t, standby.probes+"/readyz", "200 OK")
	for _, request := range standby.Take() {
		tu.Contains(t, request, "/leases")
	}
	leader.stop()
	tu.Check(t, server.CoreV1().ConfigMaps("kube-public").Delete(t.Context(), "cluster-info", metav1.DeleteOptions{}))
	awaitRight(t, server, server.Info)
}

func TestItTakesUpANewKubeconfig(t *testing.T) {
	var config atomic.Pointer[rest.Config]
	server := newServer(t)
	config.Store(server.ConfigFor("nobody"))
	r := start(t, controller.Controller{}, controller.RunOptions{Config: func() (*rest.Config, error) { return config.Load(), nil }})
	tu.AwaitPage(t, r.metrics, `result="failure"`)
	config.Store(server.Config())
	tu.AwaitPage(t, r.probes+"/readyz", "200 OK")
	awaitRight(t, server, server.Info)
}

func TestBadOptions(t *testing.T) {
	c := controller.Controller{Resync: -1, MaxValidity: time.Second, Recipe: bootstrap.Config{Generator: "some", Standing: &tokens.Standing{}}}
	err := c.Run(t.Context(), controller.RunOptions{Namespaces: []string{"A"}})
	tu.Fails(t, err, "resync", "tokens", `"some"`, `"A"`, "namespaces", "1s")
	if !errors.Is(err, workflow.ErrInvalid) {
		t.Fatalf("%v is not a usage error", err)
	}
	tu.Fails(t, controller.Controller{}.Run(t.Context(), controller.RunOptions{}), "no Config")
	tu.Fails(t, controller.Controller{Operator: true, Recipe: bootstrap.Config{Info: clusterinfo.Info{Server: "a.example"}}}.Validate(), controller.EndpointAnnotation)

	taken := tu.Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	defer taken.Close()
	for _, address := range []string{taken.Addr().String(), "127.0.0.1"} {
		probes, metrics := fixed(newServer(t).Config()), fixed(newServer(t).Config())
		probes.ProbeAddress, metrics.MetricsAddress = address, address
		tu.Fails(t, controller.Controller{}.Run(t.Context(), probes), address)
		tu.Fails(t, controller.Controller{}.Run(t.Context(), metrics), address)
	}
}

func TestItApprovesNoPlainTokenAfterTheRecordOfNoneIsLost(t *testing.T) {
	server := newServer(t)
	tu.Must(bootstrap.Ensure(t.Context(), server, bootstrap.Config{Info: server.Info, Generator: rbac.None}))(t)
	tu.Check(t, server.CoreV1().ConfigMaps("kube-system").Delete(t.Context(), "karmada-bootstrap-generator", metav1.DeleteOptions{}))
	start(t, controller.Controller{}, fixed(server.Config()))
	tu.AwaitEvent(t, server, "BootstrapFailed", "name a mode")
	tu.Equal(t, tu.Must(bootstrap.ReadChoices(t.Context(), server))(t).TokenApprover, "")
}

func TestARemovalUnderItsFeetDoesNotWidenTheGenerator(t *testing.T) {
	server := newServer(t)
	tu.Must(bootstrap.Ensure(t.Context(), server, bootstrap.Config{Info: server.Info, Generator: rbac.None}))(t)
	start(t, controller.Controller{}, fixed(server.Config()))
	tu.AwaitEvent(t, server, "BootstrapReady")

	// The record and the role go while no pass can write, as if within one removal.
	var frozen atomic.Bool
	frozen.Store(true)
	server.PrependReactor("create", "*", func(action k8stesting.Action) (bool, runtime.Object, error) {
		return frozen.Load() && action.GetResource().Resource != "events", nil, apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("frozen"))
	})
	tu.Check(t, server.CoreV1().ConfigMaps("kube-system").Delete(t.Context(), "karmada-bootstrap-generator", metav1.DeleteOptions{}))
	tu.Check(t, server.RbacV1().ClusterRoles().Delete(t.Context(), "system:karmada:agent-rbac-generator", metav1.DeleteOptions{}))
	frozen.Store(false)
	awaitMode(t, server, rbac.None)

	tu.Fails(t, controller.Controller{Operator: true, Recipe: bootstrap.Config{Info: clusterinfo.Info{CA: server.Info.CA}}}.Validate(), "each Karmada has its own")
}
