// Command quickstart prepares a control plane twice, to show that the second run
// writes nothing, and prints the command with which a member registers.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func main() {
	kubeconfig := flag.String("kubeconfig", "", "kubeconfig of a Karmada API server (default: an in-memory control plane)")
	flag.Parse()
	if err := run(context.Background(), *kubeconfig, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, kubeconfig string, out io.Writer) error {
	client, info, err := connect(kubeconfig)
	if err != nil {
		return err
	}
	token, err := tokens.Generate()
	if err != nil {
		return err
	}
	if kubeconfig == "" {
		fmt.Fprint(out, "Running on an in-memory control plane; pass --kubeconfig for a real one.\n\n")
	}
	cfg := bootstrap.Config{ClusterInfo: &clusterinfo.Options{Default: info}, Tokens: []tokens.Spec{{Token: token}}}
	tasks := append(bootstrap.Tasks(cfg), bootstrap.WaitReady(token, time.Minute)...)

	report, err := workflow.Run(ctx, client, tasks)
	fmt.Fprint(out, report)
	if err != nil {
		return err
	}
	report, err = workflow.Run(ctx, client, tasks)
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "\nThe second run changed something:", report.Changed())

	command, err := bootstrap.CommandFor(ctx, client, token)
	if err != nil {
		return err
	}
	line, err := command.Register()
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "\nA member would run:\n  %s\n", line)
	if command.TokenApprover != rbac.ControllerApprover {
		fmt.Fprintln(out, "Karmada approves this token, so it can claim any member's name.")
	}
	return nil
}

func connect(kubeconfig string) (kubernetes.Interface, clusterinfo.Info, error) {
	if kubeconfig == "" {
		cp := bootstraptest.New()
		return cp, cp.Info, nil
	}
	info, err := clusterinfo.FromKubeconfigFile(kubeconfig, "")
	if err != nil {
		return nil, info, err
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, info, err
	}
	client, err := kubernetes.NewForConfig(config)
	return client, info, err
}
