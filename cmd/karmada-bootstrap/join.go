package main

import (
	"context"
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

// defaultOutput is not part of an invitation's line, so that a flag added to that line replaces the file.
const defaultOutput = "karmada-agent.kubeconfig"

// joinInput holds the flags of join.
type joinInput struct {
	cmd            *cobra.Command
	conn           *connection
	opts           join.Options
	out            join.Outputs
	secret, deploy bool
	wait           time.Duration
}

func joinCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "join HOST:PORT", Args: cobra.ExactArgs(1),
		Short: "On a member, turn a token into a Ready member, or into the agent's kubeconfig",
		Long: `Verify the control plane, obtain the agent's certificate, and prove that it works.
With --deploy, store it on the member that --kubeconfig names, deploy karmada-agent,
and wait until the Cluster is Ready. Otherwise write it to the outputs that are named,
or if none is, to ` + defaultOutput + ` in the working folder.

All that can be checked is checked before the token is used. The agent's rights come
from "invite" or "agent add" on the control plane; if they are missing, the output is
still written and the exit code is 1.`,
		Example: `  karmada-bootstrap join karmada.example:5443 --token TOKEN --discovery-token-ca-cert-hash PINS \
    --cluster-name member1 --deploy --agent-image docker.io/karmada/karmada-agent:v1.18.0`,
	}
	j := &joinInput{cmd: cmd, conn: connectionFlags(cmd)}
	input, agentInput, flags := memberFlags(cmd), deployFlags(cmd), cmd.Flags()
	flags.StringVar(&j.opts.ClusterName, "cluster-name", "", "`name` of this member")
	flags.StringVar(&j.opts.ClusterNamespace, "cluster-namespace", rbac.DefaultClusterNamespace, "`namespace` of the members' credentials on the control plane")
	validityFlags(cmd, &j.opts.Validity, &j.opts.Timeout)
	flags.BoolVar(&j.deploy, "deploy", false, "deploy karmada-agent on the member cluster that --kubeconfig names")
	agentWaitFlag(cmd, &j.wait)
	flags.StringVar(&j.out.KubeconfigFile, "output-file", "", "write the kubeconfig to this `file`; - for standard output")
	flags.StringVar(&j.out.ValuesFile, "output-values", "", "write values for Karmada's chart to this `file`; - for standard output")
	flags.BoolVar(&j.secret, "output-secret", false, "write the Secret "+join.SecretName+" on the member cluster that --kubeconfig names")
	flags.BoolVar(&j.out.Overwrite, "overwrite", false, "replace an existing file, or the agent's own Secret")
	require(cmd, "token", "cluster-name")

	cmd.RunE = func(_ *cobra.Command, args []string) (err error) {
		agent, agentErr := agentInput.options()
		j.opts.Endpoint, j.opts.Pins, j.opts.ProxyURL, j.opts.Progress = args[0], input.pins, agent.ProxyURL, progressTo(cmd)
		j.out.Stdout, j.out.Namespace = cmd.OutOrStdout(), agent.Namespace
		if j.opts.Token, j.opts.CA, err = input.read(cmd); err != nil || agentErr != nil {
			return errors.Join(err, agentErr)
		}
		if err := j.opts.Validate(); err != nil {
			return err
		}
		if j.deploy {
			return j.withHints(j.deployAgent(agent))
		}
		if flags.Changed("wait") {
			return usage(errors.New("--wait needs --deploy"))
		}
		if err := agentInput.needDeploy("namespace", "proxy-url", "cluster-api-endpoint", "proxy-server-address", "cluster-provider", "cluster-region", "cluster-zones"); err != nil {
			return err
		}
		if !j.secret && j.out.ValuesFile == "" && !flags.Changed("output-file") {
			j.out.KubeconfigFile = defaultOutput
		}
		return j.withHints(j.write(cmd.Context(), agent))
	}
	return cmd
}

func (j *joinInput) withHints(err error) error {
	return withHints(withMemberHints(err, j.opts.ClusterName, ""),
		hint{join.ErrUnproven, "once that is mended, the saved kubeconfig works with no new token, also for `karmada-bootstrap member deploy --from-file`"})
}

func (j *joinInput) deployAgent(agent member.Options) error {
	client, err := j.conn.client()
	if err != nil {
		return err
	}
	task := member.Join(member.JoinOptions{Join: j.opts, Agent: agent, Outputs: j.out, Wait: j.wait})
	err = quietRunner(j.cmd).run(client, []workflow.Task{task})
	return withHints(err, hint{join.ErrExists, "`karmada-bootstrap member deploy` finishes an earlier join, with no token"})
}

func (j *joinInput) write(ctx context.Context, agent member.Options) error {
	bounded, cancel := context.WithTimeout(ctx, j.opts.Timeout)
	defer cancel()
	if err := j.describe(bounded, agent); err != nil {
		return err
	}
	creds, report, err := join.RunTo(bounded, j.opts, j.out)
	stderr := j.cmd.ErrOrStderr()
	for _, entry := range report.Entries {
		fmt.Fprintln(stderr, entry)
	}
	if err != nil {
		return err
	}
	fmt.Fprintf(stderr, "the certificate of %s expires on %s, %s\n", creds.User, creds.Expires.UTC().Format(time.RFC3339), j.renewal(creds))
	for _, warning := range j.warnings(creds) {
		fmt.Fprintln(stderr, "warning:", warning)
	}
	if creds.Removed {
		return fmt.Errorf("%s: %w", creds.User, rbac.ErrRemoved)
	}
	if lacks := slices.Concat(creds.Lacks, creds.LacksAdded); len(lacks) > 0 {
		return fmt.Errorf("the credentials are written and good, but the agent lacks rights, such as %s; on the control plane, run `karmada-bootstrap agent add %s --cluster-namespace %s`",
			lacks[0], creds.User, j.opts.ClusterNamespace)
	}
	return nil
}
