package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/doctor"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// issuer holds the flags for a new token, which it prints alone or in its register command.
type issuer struct {
	bootstrap.IssueOptions
	cmd *cobra.Command
}

func issueFlags(cmd *cobra.Command) *issuer {
	i := &issuer{cmd: cmd}
	i.Deliver = i.print
	flags := cmd.Flags()
	flags.BoolVar(&i.Register, "print-register-command", false, "print the karmadactl register command for a new token, once it would work")
	flags.DurationVar(&i.Spec.TTL, "ttl", tokens.DefaultTTL, "how long the token lives; 0 for ever")
	flags.StringVar(&i.ClusterName, "cluster-name", "", "cluster `name` to put in the register command")
	flags.StringVar(&i.AgentImage, "agent-image", "", "karmada-agent `image` to put in the register command, for a private registry")
	flags.DurationVar(&i.Wait, "timeout", time.Minute, "how long to wait for each thing that the register command needs")
	return i
}

// check refuses bad flags, and those of the dependents that would be ignored.
func (i *issuer) check(dependents ...string) error {
	if err := requireFlag(i.cmd, "print-register-command", dependents...); err != nil {
		return usage(err)
	}
	return i.Validate()
}

func requireFlag(cmd *cobra.Command, name string, dependents ...string) error {
	if at := slices.IndexFunc(dependents, cmd.Flags().Changed); at >= 0 && !cmd.Flags().Changed(name) {
		return fmt.Errorf("--%s needs --%s", dependents[at], name)
	}
	return nil
}

// run runs the tasks before, then stores a new token and prints it.
func (i *issuer) run(r *runner, client kubernetes.Interface, before []workflow.Task) error {
	i.Before, i.Spec.NeverExpire = before, i.Spec.TTL == 0
	return r.call(func(opts ...workflow.Option) (workflow.Report, error) {
		return bootstrap.Issue(i.cmd.Context(), client, i.IssueOptions, opts...)
	})
}

func (i *issuer) print(command bootstrap.Command) (err error) {
	output := command.Token.Reveal()
	if i.Register {
		if output, err = command.Register(); err != nil {
			return err
		}
		for _, warning := range doctor.TryCommand(i.cmd.Context(), command) {
			fmt.Fprintln(i.cmd.ErrOrStderr(), "warning:", warning)
		}
	}
	_, err = fmt.Fprintln(i.cmd.OutOrStdout(), output)
	return err
}
