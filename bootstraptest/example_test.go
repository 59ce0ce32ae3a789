package bootstraptest_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	k8stesting "k8s.io/client-go/testing"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// An installer's tasks run as they do in production, with the check of the server and the waits.
func Example() {
	ctx, cp := context.Background(), bootstraptest.New()
	token, err := tokens.Generate()
	if err != nil {
		log.Fatal(err)
	}
	tasks := slices.Concat(
		[]workflow.Task{bootstrap.CheckServer(bootstrap.ServerCheck{})},
		bootstrap.Tasks(bootstrap.Config{Info: cp.Info, Generator: rbac.Confined, Tokens: []tokens.Spec{{Token: token}}}),
		bootstrap.WaitReady(token, time.Minute),
	)
	for range 2 {
		report, err := workflow.Run(ctx, cp, tasks)
		fmt.Println(report.Changed(), err)
	}
	// Output:
	// true <nil>
	// false <nil>
}

// A member joins over HTTPS, with discovery and a real certificate.
func ExampleNewServer() {
	ctx, server := context.Background(), bootstraptest.NewServer()
	defer server.Close()
	token, tokenErr := tokens.Generate()
	pins, pinsErr := server.Info.Pins()
	_, err := bootstrap.Ensure(ctx, server, bootstrap.Config{Info: server.Info, Agents: []string{"member1"}, Tokens: []tokens.Spec{{Token: token}}})
	if err := errors.Join(tokenErr, pinsErr, err); err != nil {
		fmt.Println(err)
		return
	}

	credentials, err := join.Run(ctx, join.Options{Endpoint: server.Info.Server, Token: token, Pins: pins, ClusterName: "member1"})
	fmt.Println(credentials.ClusterName, credentials.MayRenew, err)
	// Output: member1 true <nil>
}

func ExampleControlPlane_PrependReactor() {
	cp := bootstraptest.New()
	cp.PrependReactor("create", "rolebindings", func(k8stesting.Action) (bool, runtime.Object, error) {
		return true, nil, apierrors.NewForbidden(rbacv1.Resource("rolebindings"), "", errors.New("not on this site"))
	})

	_, err := bootstrap.Ensure(context.Background(), cp, bootstrap.Config{Info: cp.Info})
	fmt.Println(apierrors.IsForbidden(err))
	// Output: true
}
