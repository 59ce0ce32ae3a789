package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/doctor"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func tokenCommand() *cobra.Command {
	return group("token", "Create, list and delete tokens for karmadactl register", tokenCreate(), tokenDelete(), tokenPrune(),
		lister(&cobra.Command{Use: "list", Short: "List all tokens, without their secrets", Example: "  karmada-bootstrap token list"}, listTokens))
}

func tokenCreate() *cobra.Command {
	cmd := &cobra.Command{Use: "create", Short: "Create a token, and print it or its register command", Args: cobra.NoArgs, Example: "  karmada-bootstrap token create --print-register-command"}
	conn, issue := karmadaFlags(cmd), issueFlags(cmd)
	cmd.Flags().StringVar(&issue.Spec.Description, "description", "", "what the token is for")
	issue.Spec.Groups = []string{tokens.Group}
	listFlag(cmd.Flags(), &issue.Spec.Groups, "groups", "groups that the token authenticates as, or "+tokens.None)
	cmd.RunE = func(*cobra.Command, []string) error {
		if err := issue.check("cluster-name", "agent-image"); err != nil {
			return err
		}
		if len(issue.Spec.Groups) == 0 {
			return usagef("--groups: name at least one, or say %s", tokens.None)
		}
		client, err := conn.client()
		if err != nil {
			return err
		}
		return issue.run(quietRunner(cmd), client, conn.guarded())
	}
	return cmd
}

func listTokens(cmd *cobra.Command, client kubernetes.Interface, f format) error {
	stored, err := tokens.List(cmd.Context(), client)
	if err != nil {
		return err
	}
	return printList(cmd.OutOrStdout(), f, stored, []string{"ID", "EXPIRES", "USAGES", "GROUPS", "DESCRIPTION"}, func(s tokens.Stored) []string {
		return []string{s.ID, expiry(s), cmp.Or(strings.Join(s.Usages, ","), "-"), cmp.Or(strings.Join(s.Groups, ","), "-"), cmp.Or(s.Description, "-")}
	})
}

func expiry(s tokens.Stored) string {
	switch {
	case s.Problem != "":
		return "invalid: " + s.Problem
	case s.Expires == nil:
		return "never"
	case s.Expired(time.Now()):
		return "expired"
	}
	return "in " + humanDuration(time.Until(*s.Expires))
}

func tokenDelete() *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete ID...", Short: "Delete tokens, by id or given whole", Args: cobra.MinimumNArgs(1), ValidArgsFunction: completeTokens,
		Example: "  karmada-bootstrap token delete abcdef",
	}
	conn, r := karmadaFlags(cmd), runnerFlags(cmd)
	cmd.RunE = func(_ *cobra.Command, ids []string) error { return r.runOn(conn, tokens.Delete(ids...)) }
	return cmd
}

func tokenPrune() *cobra.Command {
	cmd := &cobra.Command{Use: "prune", Short: "Delete the expired tokens", Args: cobra.NoArgs, Example: "  karmada-bootstrap token prune"}
	conn, r := karmadaFlags(cmd), runnerFlags(cmd)
	cmd.RunE = func(*cobra.Command, []string) error { return r.runOn(conn, tokens.Prune()) }
	return cmd
}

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
	const flag = "print-register-command"
	return cmp.Or(onlyWith(i.cmd, flag, i.cmd.Flags().Changed(flag), dependents...), i.Validate())
}

// run runs the tasks before, then stores a new token and prints it.
func (i *issuer) run(r *runner, client kubernetes.Interface, before []workflow.Task) error {
	i.Before, i.Spec.NeverExpire = before, i.Spec.TTL == 0
	return r.finish(bootstrap.Issue(i.cmd.Context(), client, i.IssueOptions, r.options()...))
}

func (i *issuer) print(command bootstrap.Command) (err error) {
	output := command.Token.Reveal()
	if i.Register {
		output, err = command.Register()
		if err != nil {
			return err
		}
		warn(i.cmd, doctor.TryCommand(i.cmd.Context(), command)...)
	}
	_, err = fmt.Fprintln(i.cmd.OutOrStdout(), output)
	return err
}
