package controller_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/controller"
)

func ExampleController_Run() {
	server := bootstraptest.NewServer()
	defer server.Close()
	config := server.Config()

	ctx, stop := context.WithCancel(klog.NewContext(context.Background(), klog.Logger{}))
	go func() {
		defer stop()
		err := wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
			_, err := clusterinfo.Read(ctx, server)
			return err == nil, nil
		})
		fmt.Println("published:", err == nil)
	}()
	err := controller.Controller{}.Run(ctx, controller.RunOptions{Config: func() (*rest.Config, error) { return config, nil }})
	fmt.Println("stopped:", err)
	// Output:
	// published: true
	// stopped: <nil>
}

// karmada-operator adds the controller to the manager that it has.
func ExampleController_SetupWithManager() {
	var mgr manager.Manager
	if err := (controller.Controller{Operator: true}).SetupWithManager(mgr); err != nil {
		log.Fatal(err)
	}
}
