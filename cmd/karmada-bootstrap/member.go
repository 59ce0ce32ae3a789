package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/kubeconfig"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func memberCommand() *cobra.Command {
	return group("member", "Deploy the agent, renew its certificate, or leave",
		memberDeployCommand(), memberRenderCommand(), memberRenewCommand(), memberLeaveCommand())
}

func memberRenewCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "renew", Args: cobra.NoArgs,
		Short: "Give the agent a new certificate and the published CAs",
		Long: `With the agent's own credentials, get a new certificate and the CAs in cluster-info.
Prove them, store them, restart the agent, and wait until the Cluster is Ready.
Use it for agents too old to renew themselves, and to rotate the control plane's CA.
With --endpoint it moves the agent to another address of the control plane.`,
		Example: `  karmada-bootstrap member renew
  karmada-bootstrap member renew --endpoint new.example:5443`,
	}
	var opts member.RenewOptions
	conn, r := connectionFlags(cmd), runnerFlags(cmd)
	agentNamespaceFlag(cmd.Flags(), &opts.Namespace)
	validityFlags(cmd, &opts.Renew.Validity, &opts.Renew.Timeout)
	agentWaitFlag(cmd, &opts.Wait)
	cmd.Flags().StringVar(&opts.Renew.Endpoint, "endpoint", "", "the control plane's new `URL`; unless it is the published one, the member keeps it as its own")
	caFile := cmd.Flags().String("ca-file", "", "PEM `file` of the control plane's CAs, in place of those in cluster-info")

	cmd.RunE = func(*cobra.Command, []string) (err error) {
		if *caFile != "" {
			opts.Renew.CA, err = readCA(cmd, *caFile)
			if err != nil {
				return usage(err)
			}
		}
		opts.Renew.Progress = progressTo(cmd)
		return withHints(runOnMember(conn, r, opts.Namespace, member.Renew(opts)), movedHint, rejoinHint, noCredentialsHint, notReadyHint)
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
		Example: `  karmada-bootstrap member leave --dry-run --delete-workloads`,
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
			return withHints(err, hint{context.DeadlineExceeded, "run it again to go on waiting; or " + alone},
				hint{member.ErrNotReady, "`karmada-bootstrap doctor --member` says what is wrong with the agent; or " + alone},
				hint{join.ErrUnproven, alone}, hint{member.ErrNoCredentials, alone})
		}
		switch {
		case r.dryRun:
		case opts.MemberOnly:
			cmd.PrintErrln("the Cluster and the agent's rights stay on the control plane; if the member is gone for good, run `karmada-bootstrap agent remove NAME --delete-cluster` there")
		default:
			cmd.PrintErrln("on the control plane, `karmada-bootstrap agent prune` deletes any rights that the agent still has")
		}
		return nil
	}
	return cmd
}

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

func memberDeployCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "deploy", Args: cobra.NoArgs,
		Short: "Install, upgrade or adopt karmada-agent",
		Long: `Deploy the agent with the credentials in its Secret, or in a kubeconfig that "join" wrote,
and wait until the Cluster is Ready. This also upgrades an agent, adopts one that
"karmadactl register" made, and finishes an interrupted join. A flag that is left out
keeps the agent's value; "" empties a list.`,
		Example: `  karmada-bootstrap member deploy --agent-image docker.io/karmada/karmada-agent:v1.18.0`,
	}
	var opts member.DeployOptions
	conn, r, options := connectionFlags(cmd), runnerFlags(cmd), namedAgentFlags(cmd)
	agentWaitFlag(cmd, &opts.Wait)
	path := cmd.Flags().String("from-file", "", "the agent's kubeconfig `file`, as join wrote it; - for standard input")
	cmd.Flags().BoolVar(&opts.Overwrite, "overwrite", false, "replace the credentials of another name or control plane")

	cmd.RunE = func(*cobra.Command, []string) (err error) {
		opts.Agent, err = options()
		if err != nil {
			return err
		}
		if cmd.Flags().Changed("from-file") {
			creds, err := readCredentials(cmd, *path)
			if err != nil {
				return usagef("--from-file: %w", err)
			}
			opts.Credentials = &creds
		}
		opts.Progress = progressTo(cmd)
		return withHints(runOnMember(conn, r, opts.Agent.Namespace, member.Deploy(opts)), movedHint, rejoinHint, noCredentialsHint, notReadyHint)
	}
	return cmd
}

func memberRenderCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "render", Args: cobra.NoArgs,
		Short: "Print the agent's objects, without its Secret, for GitOps",
		Long: `Print the objects that "member deploy" would create. It needs no server. The Secret is
left out, since the agent rewrites it when it renews: "join --output-secret" writes it.`,
		Example: "  karmada-bootstrap member render --cluster-name member1 --cluster-api-endpoint https://member1.example:6443" + exampleImage,
	}
	options := namedAgentFlags(cmd)
	require(cmd, "cluster-name", "agent-image")

	cmd.RunE = func(*cobra.Command, []string) error {
		opts, err := options()
		if err != nil {
			return err
		}
		if opts.ProxyURL != "" {
			return usagef("--proxy-url belongs in the Secret, which is not rendered: pass it to join")
		}
		if _, err := workflow.Render(cmd.OutOrStdout(), member.Tasks(opts)); err != nil {
			return err
		}
		warn(cmd, opts.Warnings()...)
		if opts.APIEndpoint == "" {
			warn(cmd, "without --cluster-api-endpoint, the control plane cannot proxy to the member")
		}
		return nil
	}
	return cmd
}

func readCredentials(cmd *cobra.Command, path string) (join.Credentials, error) {
	data, err := readFile(cmd, path, kubeconfig.MaxMiB)
	if err != nil {
		return join.Credentials{}, err
	}
	return join.ParseKubeconfig(data)
}
