package controller_test

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8stesting "k8s.io/client-go/testing"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/controller"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

var withCommand = map[string]string{controller.RegisterCommandAnnotation: "true"}

// Each test has its own names for Karmadas, since they are parallel and the metrics are global.

// startOperator runs the controller on a new host cluster, with no right but those that it asks for.
func startOperator(t *testing.T, namespaces ...string) (tu.Host, *running) {
	server, c := newServer(t, bootstraptest.NotKarmada), controller.Controller{Operator: true}
	host, opts := tu.NewHost(t, server.Config()), fixed(server.ConfigFor("controller"))
	opts.Namespaces = namespaces
	grant(t, server, c, opts)
	r := start(t, c, opts)
	tu.AwaitPage(t, r.probes+"/readyz", "200 OK")
	return host, r
}

func add(t *testing.T, host tu.Host, name string, annotations map[string]string) *bootstraptest.Server {
	plane := newServer(t)
	host.Create(t, name, plane.Config(), annotations)
	host.SetReady(t, name, metav1.ConditionTrue)
	return plane
}

func awaitNoCommand(t *testing.T, host tu.Host, name string, plane *bootstraptest.Server) {
	t.Helper()
	awaitTokens(t, plane, 0)
	tu.Eventually(t, func() error {
		if _, err := host.CoreV1().Secrets("default").Get(t.Context(), name+"-register-command", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("the command is still there"), err)
		}
		return nil
	})
}

func TestAKarmadaComesChangesAndGoes(t *testing.T) {
	t.Parallel()
	ctx, plane := t.Context(), newServer(t)
	host, r := startOperator(t)
	host.Create(t, "a", plane.Config(), withCommand)
	host.SetReady(t, "a", metav1.ConditionFalse)
	r.awaitQuiet(t, func(int) {})
	tu.Equal(t, len(plane.Actions()), 0)

	host.SetReady(t, "a", metav1.ConditionTrue)
	first := host.AwaitCommand(t, "a", "karmadactl register 127.0.0.1:")
	tu.Must(tu.Register(t, first, "member1"))(t)
	tu.AwaitEvent(t, host, "a Normal BootstrapReady")
	tu.Omits(t, tu.AwaitEvent(t, host, "a Normal RegisterCommandUpdated")+r.log.String(), tu.Flag(first, "--token"))
	r.awaitQuiet(t, func(int) {})

	tu.Check(t, host.CoreV1().Secrets("default").Delete(ctx, "a-register-command", metav1.DeleteOptions{}))
	host.AwaitCommand(t, "a", first)

	// The endpoint and the CA change while the operator is at work, and the token stays.
	host.SetReady(t, "a", metav1.ConditionFalse)
	next, rotated := tu.NewCA(t), plane.ConfigFor("next-admin", "system:masters")
	rotated.CAData = slices.Concat(rotated.CAData, next.Cert)
	host.SetKubeconfig(t, "a", tu.Kubeconfig(t, rotated))
	host.AwaitCommand(t, "a", tu.Must(clusterinfo.Info{CA: next.Cert}.Pins())(t)[0])
	host.Annotate(t, "a", "endpoint", "karmada.example:5443")
	tu.Contains(t, host.AwaitCommand(t, "a", "register karmada.example:5443"), tu.Flag(first, "--token"))

	run(t, plane, tokens.Delete(tu.Flag(first, "--token")))
	tu.Eventually(t, func() error {
		if strings.Contains(host.AwaitCommand(t, "a", ""), tu.Flag(first, "--token")) {
			return errors.New("the command has a deleted token")
		}
		return nil
	})
	awaitTokens(t, plane, 1)

	tu.AwaitPage(t, r.metrics, `karmada_bootstrap_ready{control_plane="default/a"} 1`)
	tu.Check(t, host.Karmadas.Delete(ctx, "a", metav1.DeleteOptions{}))
	awaitUnserved(t, r, "a", plane)
}

func awaitUnserved(t *testing.T, r *running, name string, plane *bootstraptest.Server) {
	t.Helper()
	tu.Eventually(t, func() error {
		if strings.Contains(tu.AwaitPage(t, r.metrics), `"default/`+name+`"`) {
			return errors.New("it still has metrics")
		}
		return nil
	})
	tu.Check(t, plane.CoreV1().ConfigMaps("kube-public").Delete(t.Context(), "cluster-info", metav1.DeleteOptions{}))
	plane.ClearActions()
	r.awaitQuiet(t, func(int) {})
	tu.Equal(t, tu.Take(plane), nil)
}

func TestNoStandingTokenIsKeptUnderNone(t *testing.T) {
	t.Parallel()
	host, r := startOperator(t, "default")
	plane := add(t, host, "b", map[string]string{controller.RegisterCommandAnnotation: "true", controller.GeneratorAnnotation: "none"})
	tu.AwaitEvent(t, host, "b Warning RegisterCommandRefused", "none")
	tu.Equal(t, slices.Contains(tu.Take(plane), "create secrets"), false)

	host.Annotate(t, "b", "generator", "confined")
	host.AwaitCommand(t, "b", "register")
	host.Annotate(t, "b", "register-command", "")
	awaitNoCommand(t, host, "b", plane)

	// Without the annotation, the mode is whatever an admin last named.
	host.Annotate(t, "b", "generator", "")
	host.Annotate(t, "b", "register-command", "true")
	host.AwaitCommand(t, "b", "register")
	awaitMode(t, plane, rbac.Confined)
	tu.Must(bootstrap.Ensure(t.Context(), plane, bootstrap.Config{ClusterInfo: &clusterinfo.Options{Default: plane.Info}, Generator: rbac.None}))(t)
	awaitNoCommand(t, host, "b", plane)
	awaitMode(t, plane, rbac.None)

	host.Annotate(t, "b", "ignore", "true")
	awaitUnserved(t, r, "b", plane)
}

func TestAControlPlaneThatIsDownHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	host, r := startOperator(t)
	down, silent := newServer(t), newServer(t).Config()
	down.Close()
	ca := tu.NewCA(t)
	silent.CAData, silent.Host = ca.Cert, tu.ServeTLS(t, ca, func(_ http.ResponseWriter, request *http.Request) {
		select {
		case <-request.Context().Done():
		case <-t.Context().Done():
		}
	})
	host.Create(t, "down", down.Config(), nil)
	host.Create(t, "silent", silent, nil)
	host.SetReady(t, "down", metav1.ConditionTrue)
	host.SetReady(t, "silent", metav1.ConditionTrue)
	host.Annotate(t, "silent", "generator", "none")

	add(t, host, "c", withCommand)
	host.AwaitCommand(t, "c", "register")
	tu.AwaitEvent(t, host, "down Warning BootstrapFailed", "refused")
	tu.AwaitPage(t, r.metrics, `ready{control_plane="default/c"} 1`, `ready{control_plane="default/down"} 0`, `ready{control_plane="default/silent"} 0`)
	tu.AwaitPage(t, r.probes+"/readyz", "200 OK")
}

func TestAMisconfiguredKarmadaIsReportedAndLeftAlone(t *testing.T) {
	t.Parallel()
	host, _ := startOperator(t)
	plane := newServer(t)
	good := string(tu.Kubeconfig(t, plane.Config()))
	user := func(field string) string { return strings.Replace(good, "  user:\n", "  user:\n    "+field+"\n", 1) }
	for name, c := range map[string]struct{ key, value, kubeconfig, want string }{
		"mode":     {"generator", "confned", good, `"confned" is none of`},
		"name":     {"generater", "none", good, "annotation karmada-bootstrap/generater"},
		"endpoint": {"endpoint", "http://a.example", good, "annotation karmada-bootstrap/endpoint"},
		"yes":      {"ignore", "yes", good, `"yes" is neither`},
		"empty":    {"ignore", "false", "", "none of the keys"},
		"garbage":  {"ignore", "false", "{", "does not parse"},
		"file":     {"ignore", "false", user("tokenFile: " + tu.File(t, "token", "own")), "only inline credentials"},
		"plugin":   {"ignore", "false", user("exec: {command: absent, apiVersion: client.authentication.k8s.io/v1}"), "only inline credentials"},
	} {
		name = "k-" + name
		host.Create(t, name, plane.Config(), map[string]string{"karmada-bootstrap/" + c.key: c.value})
		host.SetKubeconfig(t, name, []byte(c.kubeconfig))
		host.SetReady(t, name, metav1.ConditionTrue)
		tu.AwaitEvent(t, host, name+" Warning BootstrapMisconfigured", c.want)
	}
	host.Create(t, "elsewhere", plane.Config(), nil)
	host.Patch(t, "elsewhere", `{"status": {"secretRef": {"namespace": "kube-system", "name": "x"}, "conditions": [{"type": "Ready", "status": "True"}]}}`, "status")
	tu.AwaitEvent(t, host, "elsewhere Warning BootstrapMisconfigured", "this resource's namespace")
	tu.Equal(t, len(plane.Actions()), 0)

	// A Secret that comes late, with the key of Karmada 1.12.
	host.Patch(t, "elsewhere", `{"status": {"secretRef": {"namespace": "default", "name": "late"}}}`, "status")
	tu.AwaitEvent(t, host, "elsewhere Warning BootstrapMisconfigured", "not found")
	run(t, host, workflow.Objects("late", &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "late"}, StringData: map[string]string{"kubeconfig": good}}))
	awaitRight(t, plane, plane.Info)
}

func TestSomeoneElsesSecretIsNeitherWrittenNorDeleted(t *testing.T) {
	t.Parallel()
	host, r := startOperator(t)
	secrets := host.CoreV1().Secrets("default")
	theirs := tu.Must(secrets.Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "e-register-command"}}, metav1.CreateOptions{}))(t)
	plane := add(t, host, "e", withCommand)
	tu.AwaitEvent(t, host, "e Warning BootstrapFailed", "is not this Karmada's")
	awaitTokens(t, plane, 0)
	host.Annotate(t, "e", "register-command", "false")
	r.awaitQuiet(t, func(int) {})
	tu.Equal(t, tu.Must(secrets.Get(t.Context(), theirs.Name, metav1.GetOptions{}))(t), theirs)
}

func TestEverythingThatItCreatesHasTheRecipesOwner(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), newServer(t, bootstraptest.NotKarmada)
	host, opts := tu.NewHost(t, server.Config()), fixed(server.Config())
	opts.LeaderElect = true
	recipe := bootstrap.Config{Owner: "mine"}
	r := start(t, controller.Controller{Operator: true, Recipe: recipe}, opts)
	plane := add(t, host, "f", withCommand)
	tu.Must(tu.Register(t, host.AwaitCommand(t, "f", "register"), "member1"))(t)
	tu.AwaitPage(t, r.metrics, `certificate="agent",control_plane="default/f"`)

	owners := map[string]string{"Lease": tu.Must(host.CoordinationV1().Leases("kube-system").Get(ctx, "karmada-bootstrap-operator", metav1.GetOptions{}))(t).Labels[workflow.OwnerLabel]}
	for _, action := range slices.Concat(server.Actions(), plane.Actions()) {
		if create, ok := action.(k8stesting.CreateAction); ok {
			obj := tu.Must(meta.Accessor(create.GetObject()))(t)
			if obj.GetLabels()[workflow.ManagedLabel] == "true" {
				owners[obj.GetName()] = obj.GetLabels()[workflow.OwnerLabel]
			}
		}
	}
	tu.Contains(t, fmt.Sprint(owners), "f-register-command", "cluster-info", "karmada-bootstrap-generator", "bootstrap-token-", "karmada-bootstrap-token-controller", "karmada-bootstrap-certificate")
	maps.DeleteFunc(owners, func(_, owner string) bool { return owner == "mine" })
	tu.Equal(t, owners, map[string]string{})

	host.Annotate(t, "f", "register-command", "")
	awaitNoCommand(t, host, "f", plane)
	r.stop()
	tu.Omits(t, tu.Must(bootstrap.Remove(ctx, plane, recipe))(t).String(), "owner")
}
