package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// issuer makes a token and prints it, or its register command.
type issuer struct {
	cmd                                       *cobra.Command
	spec                                      tokens.Spec
	printCommand                              bool
	clusterName, clusterNamespace, agentImage string
	timeout                                   time.Duration
}

func issueFlags(cmd *cobra.Command) *issuer {
	i := &issuer{cmd: cmd}
	flags := cmd.Flags()
	flags.BoolVar(&i.printCommand, "print-register-command", false, "print the karmadactl register command for a new token, once it would work")
	flags.DurationVar(&i.spec.TTL, "ttl", tokens.DefaultTTL, "how long the token lives; 0 for ever")
	flags.StringVar(&i.clusterName, "cluster-name", "", "cluster `name` to put in the register command")
	flags.StringVar(&i.agentImage, "agent-image", "", "karmada-agent `image` to put in the register command, for a private registry")
	flags.DurationVar(&i.timeout, "timeout", time.Minute, "how long to wait for each thing that the register command needs")
	return i
}

// check refuses bad flags, and those of the dependents that would be ignored.
func (i *issuer) check(dependents ...string) error {
	err := cmp.Or(requireFlag(i.cmd, "print-register-command", dependents...), checkImage(i.agentImage))
	if err == nil && i.clusterName != "" {
		err = rbac.ValidateClusterName(i.clusterName)
	}
	return wrongCall(err)
}

func requireFlag(cmd *cobra.Command, name string, dependents ...string) error {
	if at := slices.IndexFunc(dependents, cmd.Flags().Changed); at >= 0 && !cmd.Flags().Changed(name) {
		return fmt.Errorf("--%s needs --%s", dependents[at], name)
	}
	return nil
}

// run runs the tasks before, then stores a new token and prints it.
func (i *issuer) run(r *runner, client kubernetes.Interface, before []workflow.Task) error {
	token, err := tokens.Generate()
	if err != nil {
		return err
	}
	i.spec.Token, i.spec.NeverExpire = token, i.spec.TTL == 0
	output := token.Reveal()

	// The line is composed before the token is stored, so that a control plane
	// which has no such command gets no token either.
	composed := false
	compose := workflow.Func("compose-output", func(ctx context.Context, step *workflow.Step) (err error) {
		if i.printCommand {
			output, err = i.registerCommand(ctx, step.Client)
		}
		composed = err == nil
		return err
	})
	tasks := slices.Concat(before, []workflow.Task{compose, tokens.Ensure(i.spec)})
	if i.printCommand {
		tasks = append(tasks, bootstrap.WaitReady(token, i.timeout)...)
	}

	if err = r.run(client, tasks); err == nil {
		_, err = fmt.Fprintln(i.cmd.OutOrStdout(), output)
	}
	if err != nil && composed {
		discard(i.cmd, client, token)
	}
	return err
}

func (i *issuer) registerCommand(ctx context.Context, client kubernetes.Interface) (string, error) {
	command, err := bootstrap.CommandFor(ctx, client, i.spec.Token)
	if err != nil {
		return "", err
	}
	command.ClusterName, command.AgentImage = i.clusterName, i.agentImage
	command.ClusterNamespace = cmp.Or(i.clusterNamespace, command.ClusterNamespace)
	return command.Register()
}

func checkImage(image string) error {
	if strings.Contains(printable(image), " ") {
		return fmt.Errorf("agent image %q: it holds a space or a control character", image)
	}
	return nil
}

// discard deletes a token that nobody has seen, and that could only ever be a risk.
func discard(cmd *cobra.Command, client kubernetes.Interface, token tokens.Token) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(cmd.Context()), 10*time.Second)
	defer cancel()
	if report, err := workflow.Run(ctx, client, []workflow.Task{tokens.Delete(token.ID())}); err != nil {
		fmt.Fprintf(cmd.ErrOrStderr(), "warning: the unused token %s may be left: %v\n", token.ID(), err)
	} else if report.Changed() {
		fmt.Fprintf(cmd.ErrOrStderr(), "the unused token %s was deleted again\n", token.ID())
	}
}
