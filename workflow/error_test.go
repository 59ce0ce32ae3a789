package workflow_test

import (
	"context"
	"encoding/base64"
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"
	k8stesting "k8s.io/client-go/testing"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// fail is a reactor that fails the first n requests, or with n < 0 all of them.
func fail(n int, err error) k8stesting.ReactionFunc {
	return func(k8stesting.Action) (bool, runtime.Object, error) {
		if n == 0 {
			return false, nil, nil
		}
		n--
		return true, nil, err
	}
}

func TestTransientErrorsAreRetriedWithinABound(t *testing.T) {
	for name, fault := range map[string]error{
		"conflict":  apierrors.NewConflict(schema.GroupResource{}, "x", errors.New("modified")),
		"429":       apierrors.NewTooManyRequests("slow down", 1),
		"500":       apierrors.NewInternalError(errors.New("etcd")),
		"503":       apierrors.NewServiceUnavailable("starting"),
		"EOF":       io.ErrUnexpectedEOF,
		"refused":   &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED},
		"namespace": apierrors.NewNotFound(schema.GroupResource{Resource: "namespaces"}, "default"),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client := fake.NewSimpleClientset()
				client.PrependReactor("create", "*", fail(3, fault))
				tu.Equal(t, apply(t, client, configMap("a")).Entries[0].Action, workflow.Created)

				client.ClearActions()
				client.PrependReactor("create", "*", fail(-1, fault))
				_, err := workflow.Run(t.Context(), client, tasks(configMap("b")))
				tu.Equal(t, errors.Is(err, fault), true)
				tu.Equal(t, tu.Take(client).Count("create"), 11)

				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				_, err = workflow.Run(ctx, client, tasks(configMap("b")))
				tu.Equal(t, errors.Is(err, context.DeadlineExceeded) && errors.Is(err, fault), true)
			})
		})
	}
}

func TestA403ComesBackAtOnceAndSaysWhatToDo(t *testing.T) {
	cp := tu.Shared(t)
	var traffic tu.Traffic
	client := traffic.Client(t, cp.As(t, "nobody"))
	_, err := workflow.Run(t.Context(), client, tasks(configMap("x")))
	tu.Fails(t, err, `task "test": get configmaps "x" in namespace "default" (API group core): `, "grant the caller")
	tu.Equal(t, apierrors.IsForbidden(err), true)
	var request *workflow.Error
	tu.Equal(t, errors.As(err, &request), true)
	tu.Equal(t, []string{request.Task, request.Verb, request.Ref.Name}, []string{"test", "get", "x"})
	traffic.Take().Within(t, 1, 0)
}

func TestAFailedRunReturnsItsReportSoFar(t *testing.T) {
	client := tu.NewFake()
	client.PrependReactor("create", "clusterrolebindings", fail(-1, apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no"))))
	report, err := workflow.Run(t.Context(), client, append(tasks(binding("b", "r"), role("r")), workflow.Objects("later", configMap("never"))))
	tu.Fails(t, err, `create clusterrolebindings "b" (API group rbac.authorization.k8s.io)`)
	tu.Equal(t, report.String(), "ClusterRole r created\n")
}

func TestABindingIsNotDeletedUnlessItCanBeReplaced(t *testing.T) {
	cp := tu.Shared(t)
	grant := rbac.Grant("caller", rbacv1.Subject{Kind: "User", Name: "caller"}, []workflow.Permission{{Verb: "*", Group: rbacv1.GroupName, Resource: "clusterrolebindings"}})
	tu.Must(workflow.Run(t.Context(), cp.Client, append(tasks(binding("x", "view", "a")), grant, rbac.WaitInForce(time.Minute, grant))))(t)
	_, err := workflow.Run(t.Context(), tu.Client(t, cp.As(t, "caller")), tasks(binding("x", "cluster-admin", "a")))
	tu.Fails(t, err, "escalate and bind")
	tu.Equal(t, apply(t, cp.Client, binding("x", "view", "a")).Changed(), false)

	// If it does come to that, the report says so.
	client := tu.NewFake()
	apply(t, client, binding("x", "old", "a"))
	client.PrependReactor("create", "*", fail(-1, apierrors.NewBadRequest("no")))
	client.PrependReactor("create", "*", fail(1, apierrors.NewAlreadyExists(schema.GroupResource{}, "x")))
	report, err := workflow.Run(t.Context(), client, tasks(binding("x", "new", "a")))
	tu.Fails(t, err, "create clusterrolebindings")
	tu.Contains(t, report.String(), "x deleted (to be replaced")
}

func TestARefusedCreateOfSomethingThatExistsIsNoFailure(t *testing.T) {
	client := tu.NewFake()
	apply(t, client, role("r"))
	client.PrependReactor("create", "clusterroles", fail(-1, apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no"))))
	tu.Equal(t, apply(t, client, configMap("missing"), role("r")).String(), "ConfigMap default/missing created\nClusterRole r unchanged\n")
}

func TestAWebhookCannotEchoASecretIntoAnError(t *testing.T) {
	const value = "0123456789abcdef"
	encoded := base64.StdEncoding.EncodeToString([]byte(value))
	client := tu.NewFake()
	client.PrependReactor("create", "*", fail(-1, apierrors.NewBadRequest("refused "+value+" or "+encoded)))
	_, err := workflow.Run(t.Context(), client, tasks(&corev1.Secret{ObjectMeta: configMap("x").ObjectMeta, StringData: map[string]string{"k": value}}))
	tu.Fails(t, err, "refused *** or ***")
	tu.Equal(t, apierrors.IsBadRequest(err), true)
}

func TestTheRightAdviceForEachRefusal(t *testing.T) {
	tu.Versioned(t)
	cp := tu.Shared(t)
	ref := workflow.Ref{Resource: "configmaps", Name: "x"}
	get := func(config *rest.Config, path string) error {
		return workflow.Do(t.Context(), "get", ref, func() error {
			return tu.Client(t, config).Discovery().RESTClient().Get().AbsPath(path).Do(t.Context()).Error()
		})
	}
	otherCA := cp.Admin()
	otherCA.CAData = tu.NewCA(t).Cert
	tu.Fails(t, get(cp.WithToken("wrong"), "/api/v1"), "did not accept the credentials")
	tu.Fails(t, get(otherCA, "/api/v1"), "server address and CA")
	tu.Fails(t, get(cp.Admin(), "/apis/none.example/v1/things/x"), "does not serve this resource")
	tu.Omits(t, get(cp.Admin(), "/api/v1/namespaces/default/configmaps/x").Error(), "does not serve")
}

func TestAServersMessageStaysOnOneLine(t *testing.T) {
	err := workflow.Do(t.Context(), "get", workflow.Ref{Resource: "secrets"}, func() error { return apierrors.NewBadRequest("no\nerror: forged") })
	tu.Fails(t, err, `no\nerror: forged`)
}
