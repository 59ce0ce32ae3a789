// Command installer calls the library as `karmadactl init` would: from a
// kubeconfig file, with a task of its own in the chain, and with progress on the
// terminal. kube-controller-manager is not running yet at that point of an
// install, so it waits for no signature.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func main() {
	kubeconfig := flag.String("kubeconfig", "", "kubeconfig of the Karmada API server")
	dryRun := flag.Bool("dry-run", false, "write nothing")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := install(ctx, *kubeconfig, *dryRun, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func install(ctx context.Context, kubeconfig string, dryRun bool, out io.Writer) error {
	if kubeconfig == "" {
		return errors.New("--kubeconfig is required")
	}
	info, err := clusterinfo.FromKubeconfigFile(kubeconfig, "")
	if err != nil {
		return err
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}

	tasks := []workflow.Task{bootstrap.CheckServer(bootstrap.ServerCheck{Wait: 2 * time.Minute}), systemNamespace()}
	tasks = append(tasks, bootstrap.Tasks(bootstrap.Config{Info: info})...)

	opts := []workflow.Option{workflow.OnProgress(func(p workflow.Progress) {
		if p.Entry == nil {
			fmt.Fprintf(out, "[%s]\n", p.Task)
		} else {
			fmt.Fprintf(out, "  %s\n", p.Entry)
		}
	})}
	if dryRun {
		opts = append(opts, workflow.DryRun())
	}
	_, err = workflow.Run(ctx, client, tasks, opts...)
	return err
}

// systemNamespace is the installer's own task. It gets the dry run, the report and the retries that ours do.
func systemNamespace() workflow.Task {
	return workflow.Objects("system-namespace", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: "karmada-system", Labels: map[string]string{"karmada.io/system": "true"},
	}})
}
