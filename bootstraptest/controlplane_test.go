package bootstraptest_test

import (
	"context"
	"errors"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	k8stesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestEachOptionTakesAwayItsOwnPart(t *testing.T) {
	type state struct {
		Karmada, Signed bool
		CSR, Anonymous  string
	}
	const signed, pending, unsigned = "signed", "pending", "unsigned"
	for option, want := range map[bootstraptest.Option]state{
		0:                               {true, true, signed, "ok"},
		bootstraptest.NotKarmada:        {false, true, pending, "ok"},
		bootstraptest.NoBootstrapSigner: {true, false, signed, "ok"},
		bootstraptest.NoApprover:        {true, true, pending, "ok"},
		bootstraptest.NoCSRSigner:       {true, true, unsigned, "ok"},
		bootstraptest.NoAnonymous:       {true, true, signed, "Unauthorized"},
	} {
		t.Run(strconv.Itoa(int(option)), func(t *testing.T) {
			ctx, server, token := t.Context(), bootstraptest.NewServer(option), tu.Must(tokens.Generate())(t)
			defer server.Close()
			tu.Must(bootstrap.Ensure(ctx, server, bootstrap.Config{Info: server.Info, Tokens: []tokens.Spec{{Token: token}}}, workflow.Skip(bootstrap.CheckServerTask)))(t)
			config := rest.AnonymousClientConfig(server.Config())
			_, readErr := clusterinfo.Get(ctx, tu.Client(t, config))
			_, checkErr := workflow.Run(ctx, server, []workflow.Task{bootstrap.CheckServer(bootstrap.ServerCheck{})})
			config.BearerToken = token.Reveal()
			csrs, csr := tu.Client(t, config).CertificatesV1().CertificateSigningRequests(), tu.NewCSR(t, "system:karmada:agent:m")
			tu.Must(csrs.Create(ctx, csr.CertificateSigningRequest, creating))(t)

			tu.Equal(t, state{
				checkErr == nil, clusterinfo.VerifySignature(tu.Must(clusterinfo.Get(ctx, server))(t), token) == nil,
				map[error]string{nil: signed, agentcsr.ErrPending: pending, agentcsr.ErrUnsigned: unsigned}[agentcsr.State(tu.Must(csrs.Get(ctx, csr.Name, getting))(t))],
				outcome(readErr),
			}, want)
		})
	}
}

func TestNothingHangs(t *testing.T) {
	server := bootstraptest.NewServer()
	ctx, cancel := context.WithCancel(t.Context())
	inProcess := tu.Must(server.CoreV1().ConfigMaps("").Watch(ctx, metav1.ListOptions{}))(t)
	overTLS := tu.Must(tu.Client(t, server.Config()).CoreV1().ConfigMaps("").Watch(t.Context(), metav1.ListOptions{}))(t)
	// client-go's fake panics when a watcher is 100 events behind.
	for i := range 300 {
		tu.Must(server.CoreV1().ConfigMaps("default").Create(ctx, &corev1.ConfigMap{ObjectMeta: named(strconv.Itoa(i))}, creating))(t)
	}
	for i := range 300 {
		tu.Equal(t, (<-inProcess.ResultChan()).Object.(*corev1.ConfigMap).Name, strconv.Itoa(i))
	}
	cancel()
	server.Close()
	for range inProcess.ResultChan() { //nolint:revive // The test is that it ends.
	}
	for range overTLS.ResultChan() { //nolint:revive // As above.
	}
}

func TestAnInformerSyncs(t *testing.T) {
	source := cache.NewListWatchFromClient(bootstraptest.New().CoreV1().RESTClient(), "namespaces", "", fields.Everything())
	informer := cache.NewSharedInformer(source, &corev1.Namespace{}, 0)
	go informer.RunWithContext(t.Context())
	cache.WaitForCacheSync(t.Context().Done(), informer.HasSynced)
	tu.Equal(t, len(informer.GetStore().List()), 4)
}

func TestReactorsAndActions(t *testing.T) {
	ctx, cp, broken := t.Context(), bootstraptest.New(), errors.New("broken")
	cp.PrependReactor("delete", "*", func(k8stesting.Action) (bool, runtime.Object, error) { return true, nil, broken })
	cp.PrependReactor("get", "secrets", func(k8stesting.Action) (bool, runtime.Object, error) {
		_, err := cp.CoreV1().Secrets("default").Create(ctx, &corev1.Secret{ObjectMeta: named("late")}, creating)
		return err != nil, nil, err
	})
	cp.PrependReactor("get", "configmaps", func(k8stesting.Action) (bool, runtime.Object, error) {
		return true, &corev1.ConfigMap{ObjectMeta: named("made-up")}, nil
	})
	tu.Must(cp.CoreV1().Secrets("default").Get(ctx, "late", getting))(t)
	tu.Equal(t, tu.Must(cp.CoreV1().ConfigMaps("default").Get(ctx, "any", getting))(t).Name, "made-up")
	if err := cp.CoreV1().Secrets("default").Delete(ctx, "late", metav1.DeleteOptions{}); !errors.Is(err, broken) {
		t.Fatalf("got %v, want the reactor's error", err)
	}
	tu.Equal(t, tu.Take(cp), tu.Requests{"get secrets", "create secrets", "get configmaps", "delete secrets"})
	tu.Equal(t, len(cp.Actions()), 0)
}

func TestACRDIsServedWhileItIsStored(t *testing.T) {
	ctx, cp := t.Context(), bootstraptest.New()
	crds := cp.Dynamic().Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
	tu.Must(crds.Create(ctx, tu.Unstructured(t, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: things.example.com},
spec: {group: example.com, scope: Namespaced, names: {plural: things, kind: Thing}, versions: [{name: v1, served: true}, {name: v2, served: true}]}}`), creating))(t)
	things := schema.GroupResource{Group: "example.com", Resource: "things"}
	tu.Must(cp.Dynamic().Resource(things.WithVersion("v1")).Namespace("default").Create(ctx, tu.Unstructured(t, `{apiVersion: example.com/v1, kind: Thing, metadata: {name: a}}`), creating))(t)
	v2 := cp.Dynamic().Resource(things.WithVersion("v2")).Namespace("default")
	tu.Equal(t, tu.Must(v2.Get(ctx, "a", getting))(t).GetAPIVersion(), "example.com/v2")
	tu.Check(t, crds.Delete(ctx, "things.example.com", metav1.DeleteOptions{}))
	_, err := v2.List(ctx, metav1.ListOptions{})
	tu.Equal(t, outcome(err), "NotFound")
}

func BenchmarkTheRecipe(b *testing.B) {
	for b.Loop() {
		cp := bootstraptest.New()
		tu.Must(bootstrap.Ensure(b.Context(), cp, bootstrap.Config{Info: cp.Info}))(b)
	}
}
