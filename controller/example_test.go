package controller_test

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/controller"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// A program with no manager of its own lets Run make one.
func ExampleController_Run() {
	server := bootstraptest.NewServer()
	defer server.Close()
	config := server.Config()

	ctx, stop := context.WithCancel(context.Background())
	go func() {
		defer stop()
		fmt.Println("published:", awaitClusterInfo(ctx, server).Name)
	}()
	err := controller.Controller{}.Run(ctx, controller.RunOptions{Config: func() (*rest.Config, error) { return config, nil }})
	fmt.Println("stopped:", err)
	// Output:
	// published: cluster-info
	// stopped: <nil>
}

// A program adds the controller to the manager that it has. This manager talks to
// one control plane. karmada-operator's talks to the host cluster, and sets Operator.
func ExampleController_SetupWithManager() {
	server := bootstraptest.NewServer()
	defer server.Close()
	mgr, err := manager.New(server.Config(), manager.Options{Metrics: metricsserver.Options{BindAddress: "0"}})
	if err != nil {
		panic(err)
	}

	c := controller.Controller{Recipe: bootstrap.Config{Owner: "my-operator"}}
	if err := c.SetupWithManager(mgr); err != nil {
		panic(err)
	}

	ctx, stop := context.WithCancel(context.Background())
	go func() {
		defer stop()
		fmt.Println("owner of cluster-info:", awaitClusterInfo(ctx, server).Labels[workflow.OwnerLabel])
	}()
	fmt.Println("stopped:", mgr.Start(ctx))
	// Output:
	// owner of cluster-info: my-operator
	// stopped: <nil>
}

func awaitClusterInfo(ctx context.Context, client kubernetes.Interface) (published *corev1.ConfigMap) {
	err := wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, time.Minute, true, func(ctx context.Context) (_ bool, err error) {
		published, err = client.CoreV1().ConfigMaps("kube-public").Get(ctx, "cluster-info", metav1.GetOptions{})
		return err == nil, nil
	})
	if err != nil {
		panic(err)
	}
	return published
}
