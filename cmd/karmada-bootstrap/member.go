package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// memberCommands are those that run on a member.
func memberCommands() []*cobra.Command {
	return []*cobra.Command{joinCommand(), group("member", "On a member, deploy the agent, renew its certificate, or leave",
		memberDeployCommand(), memberRenderCommand(), memberRenewCommand(), memberLeaveCommand())}
}

func memberRenewCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "renew", Args: cobra.NoArgs,
		Short: "Give the agent a new certificate and the published CAs",
		Long: `With the agent's own credentials, get a new certificate and the CAs in cluster-info.
Prove them, store them, restart the agent, and wait until the Cluster is Ready.
Use it for agents too old to renew themselves, and to rotate the control plane's CA.`,
	}
	var opts member.RenewOptions
	conn, r := connectionFlags(cmd), runnerFlags(cmd)
	agentNamespaceFlag(cmd.Flags(), &opts.Namespace)
	validityFlags(cmd, &opts.Renew.Validity, &opts.Renew.Timeout)
	agentWaitFlag(cmd, &opts.Wait)
	caFile := cmd.Flags().String("ca-file", "", "PEM `file` of the control plane's CAs, in place of those in cluster-info")

	cmd.RunE = func(*cobra.Command, []string) (err error) {
		if *caFile != "" {
			if opts.Renew.CA, err = readCA(cmd, *caFile); err != nil {
				return usage(err)
			}
		}
		opts.Renew.Progress = progressTo(cmd)
		return withHints(runOnMember(conn, r, opts.Namespace, member.Renew(opts)), rejoinHint, noCredentialsHint, notReadyHint)
	}
	return cmd
}

func memberLeaveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "leave", Args: cobra.NoArgs,
		Short: "Take this member out of its control plane",
		Long: `Delete the member's Works and its Cluster with the agent's own credentials, and then the
agent. Deleting a Work deletes its workload from the member, so if there are any, they
are listed and nothing is done without --delete-workloads. It can be run twice.
What another control plane uses stays, and an agent that Helm or another tool owns is refused.`,
	}
	var opts member.LeaveOptions
	conn, r, flags := connectionFlags(cmd), runnerFlags(cmd), cmd.Flags()
	agentNamespaceFlag(flags, &opts.Namespace)
	flags.BoolVar(&opts.DeleteWorkloads, "delete-workloads", false, "go on although what Karmada has propagated to the member is deleted")
	flags.BoolVar(&opts.MemberOnly, "member-only", false, "remove only the agent, without asking the control plane; the workloads and the Cluster stay")
	flags.DurationVar(&opts.Timeout, "timeout", 5*time.Minute, "how long it may take")

	cmd.RunE = func(*cobra.Command, []string) error {
		opts.Progress = progressTo(cmd)
		if err := runOnMember(conn, r, opts.Namespace, member.Leave(opts)); err != nil {
			const alone = "pass --member-only to remove the agent alone; the admin then runs `karmada-bootstrap agent remove NAME --delete-cluster` for the rest"
			return withHints(err, hint{join.ErrUnproven, alone}, hint{member.ErrNoCredentials, alone},
				hint{member.ErrNotReady, "`karmada-bootstrap doctor --member` says what is wrong with the agent; or " + alone})
		}
		switch {
		case r.dryRun:
		case opts.MemberOnly:
			fmt.Fprintln(cmd.ErrOrStderr(), "the Cluster and the agent's rights stay on the control plane; if the member is gone for good, run `karmada-bootstrap agent remove NAME --delete-cluster` there")
		default:
			fmt.Fprintln(cmd.ErrOrStderr(), "the agent's rights stay on the control plane until `karmada-bootstrap agent prune` runs there")
		}
		return nil
	}
	return cmd
}

var (
	rejoinHint        = hint{join.ErrRejected, "a certificate that has expired, or whose CA was dropped, needs `karmada-bootstrap invite NAME --rejoin --deploy --agent-image IMAGE` on the control plane"}
	noCredentialsHint = hint{member.ErrNoCredentials, "check -n; `karmada-bootstrap join --deploy` or `karmada-bootstrap member deploy --from-file` stores them"}
	notReadyHint      = hint{member.ErrNotReady, "`karmada-bootstrap doctor --member` says more"}
)

func runOnMember(conn *connection, r *runner, namespace string, task workflow.Task) error {
	client, err := conn.client()
	if err != nil {
		return err
	}
	err = r.run(client, []workflow.Task{task})
	var agent member.Agent
	named := []error{member.ErrNotPrepared, member.ErrRebuilt, member.ErrClusterChanged, member.ErrForeignAgent, rbac.ErrRemoved}
	if slices.ContainsFunc(named, func(cause error) bool { return errors.Is(err, cause) }) {
		// Their hints are commands with the cluster's name, and will do without it.
		agent, _ = member.Read(r.cmd.Context(), client, namespace)
	}
	return withMemberHints(err, agent.Options.ClusterName, agent.Credentials.User)
}

func agentWaitFlag(cmd *cobra.Command, wait *time.Duration) {
	cmd.Flags().DurationVar(wait, "wait", 5*time.Minute, "how long to wait until the deployed agent has made its Cluster Ready; 0 does not wait")
}

func validityFlags(cmd *cobra.Command, validity, timeout *time.Duration) {
	cmd.Flags().DurationVar(validity, "cert-validity", 0, "how long the certificate should last (default 365 days)")
	cmd.Flags().DurationVar(timeout, "timeout", 2*time.Minute, "how long to wait for the certificate")
}

func progressTo(cmd *cobra.Command) func(string) {
	return func(message string) { fmt.Fprintln(cmd.ErrOrStderr(), printable(message)) }
}
