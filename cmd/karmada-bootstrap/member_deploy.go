package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/kubeconfig"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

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
		if opts.Agent, err = options(); err != nil {
			return err
		}
		if cmd.Flags().Changed("from-file") {
			creds, err := readCredentials(cmd, *path)
			if err != nil {
				return usage(fmt.Errorf("--from-file: %w", err))
			}
			opts.Credentials = &creds
		}
		opts.Progress = progressTo(cmd)
		return withHints(runOnMember(conn, r, opts.Agent.Namespace, member.Deploy(opts)), rejoinHint, noCredentialsHint, notReadyHint)
	}
	return cmd
}

func memberRenderCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "render", Args: cobra.NoArgs,
		Short: "Print the agent's objects, without its Secret, for GitOps",
		Long: `Print the objects that "member deploy" would create. It needs no server. The Secret is
left out, since the agent rewrites it when it renews: "join --output-secret" writes it.`,
	}
	options := namedAgentFlags(cmd)
	require(cmd, "cluster-name", "agent-image")

	cmd.RunE = func(*cobra.Command, []string) error {
		opts, err := options()
		if err != nil {
			return err
		}
		if opts.ProxyURL != "" {
			return usage(errors.New("--proxy-url belongs in the Secret, which is not rendered: pass it to join"))
		}
		if _, err := workflow.Render(cmd.OutOrStdout(), member.Tasks(opts)); err != nil {
			return err
		}
		warnings := opts.Warnings()
		if opts.APIEndpoint == "" {
			warnings = append(warnings, "without --cluster-api-endpoint, the control plane cannot proxy to the member")
		}
		for _, warning := range warnings {
			fmt.Fprintln(cmd.ErrOrStderr(), "warning:", warning)
		}
		return nil
	}
	return cmd
}

// namedAgentFlags is deployFlags with the cluster's name and namespace, and returns the function that reads them all.
func namedAgentFlags(cmd *cobra.Command) func() (member.Options, error) {
	input := deployFlags(cmd)
	cmd.Flags().StringVar(&input.opts.ClusterName, "cluster-name", "", "`name` of this member, which is the one in its certificate")
	cmd.Flags().StringVar(&input.opts.ClusterNamespace, "cluster-namespace", "", "`namespace` of the members' credentials on the control plane (default: the agent's, or karmada-cluster)")
	return input.options
}

func readCredentials(cmd *cobra.Command, path string) (join.Credentials, error) {
	data, err := readFile(cmd, path, kubeconfig.MaxMiB)
	if err != nil {
		return join.Credentials{}, err
	}
	return join.ParseKubeconfig(data)
}
