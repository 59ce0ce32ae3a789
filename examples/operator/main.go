// Command operator shows the two parts that karmada-operator would add: a task in
// its init job (inittask.go), and one call on its manager. An operator that would
// rather have a loop of its own makes the call in reconcile.go.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"

	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/karmadabootstrap/karmada-bootstrap/controller"
)

func main() {
	initOnly := flag.Bool("init-only", false, "run the init task on the control plane that --kubeconfig names, in place of the controller on that host cluster")
	once := flag.Bool("reconcile", false, "make one pass of a loop of your own on that control plane, and print the register command")
	flag.Parse()
	log.SetLogger(klog.Background())

	var err error
	ctx, server := signals.SetupSignalHandler(), config.GetConfigOrDie()
	switch {
	case *initOnly:
		err = runInitJob(server)
	case *once:
		_, err = reconcileOnce(ctx, server, func(line string) { fmt.Println(line) })
	default:
		err = runManager(ctx, server)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func runManager(ctx context.Context, host *rest.Config) error {
	// The operator has this manager already.
	mgr, err := manager.New(host, manager.Options{Metrics: metricsserver.Options{BindAddress: "0"}})
	if err != nil {
		return err
	}
	if err := (controller.Controller{Operator: true, Recipe: recipe}).SetupWithManager(mgr); err != nil {
		return err
	}
	return mgr.Start(ctx)
}
