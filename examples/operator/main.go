// Command operator shows the two parts that karmada-operator would add: a task in
// its init job (inittask.go), and a small controller beside it (controller.go).
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

func main() {
	var c controller
	kubeconfig := flag.String("kubeconfig", "", "kubeconfig of the host cluster (default: the pod's service account)")
	flag.StringVar(&c.namespace, "namespace", "karmada-system", "namespace of the Karmada instance")
	flag.StringVar(&c.adminSecret, "admin-secret", "karmada-admin-config", "Secret that holds the Karmada admin's kubeconfig")
	flag.DurationVar(&c.resync, "resync", 30*time.Second, "time between passes")
	initOnly := flag.Bool("init-only", false, "run the init task, and not the controller")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := start(ctx, c, *kubeconfig, *initOnly)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func start(ctx context.Context, c controller, kubeconfig string, initOnly bool) error {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	if c.host, err = kubernetes.NewForConfig(config); err != nil {
		return err
	}
	plane, err := c.controlPlane(ctx)
	if err != nil {
		return err
	}
	if err := newBootstrapTask().Run(plane); err != nil || initOnly {
		return err
	}
	c.run(ctx)
	return nil
}
