package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/textfile"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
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
		Short: "Join with a token, as in the command that invite prints",
		Long: `Verify the control plane, obtain the agent's certificate, and prove that it works.
With --deploy, store it on the member that --kubeconfig names, deploy karmada-agent,
and wait until the Cluster is Ready; on a cluster that has already joined under that name,
this uses no token and succeeds. Without --deploy, write it to the outputs that are named,
or if none is, to ` + defaultOutput + ` in the working folder.

All that can be checked is checked before the token is used. The agent's rights come
from "invite" or "agent add" on the control plane; if they are missing, the output is
still written and the exit code is 1.`,
		Example: `  karmada-bootstrap join karmada.example:5443 --token TOKEN --discovery-token-ca-cert-hash PINS \
    --cluster-name member1 --deploy --agent-image docker.io/karmada/karmada-agent:v1.18.0`,
	}
	j := &joinInput{cmd: cmd, conn: connectionFlags(cmd)}
	in, agentInput, flags := credentialFlags(cmd), deployFlags(cmd), cmd.Flags()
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
		j.opts.Endpoint, j.opts.Pins, j.opts.ProxyURL, j.opts.Progress = args[0], in.pins, agent.ProxyURL, progressTo(cmd)
		j.out.Stdout, j.out.Namespace = cmd.OutOrStdout(), agent.Namespace
		j.opts.Token, j.opts.CA, err = in.read(cmd)
		if err != nil || agentErr != nil {
			return errors.Join(err, agentErr)
		}
		if err := j.opts.Validate(); err != nil {
			return err
		}
		if j.deploy {
			return j.withHints(j.deployAgent(agent))
		}
		if flags.Changed("wait") {
			return usagef("--wait needs --deploy")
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
	if errors.Is(err, member.ErrJoined) {
		return withHints(withMemberHints(err, j.opts.ClusterName, ""), hint{join.ErrRejected, "pass --overwrite to use the token"})
	}
	return withHints(withMemberHints(err, j.opts.ClusterName, ""),
		hint{join.ErrUnproven, "once that is mended, the saved kubeconfig works with no new token, also for `karmada-bootstrap member deploy --from-file`"})
}

func (j *joinInput) deployAgent(agent member.Options) error {
	client, err := j.conn.client()
	if err != nil {
		return err
	}
	task := member.Join(member.JoinOptions{Join: j.opts, Agent: agent, Outputs: j.out, Wait: j.wait})
	return quietRunner(j.cmd).run(client, []workflow.Task{task})
}

func (j *joinInput) write(ctx context.Context, agent member.Options) error {
	bounded, cancel := context.WithTimeout(ctx, j.opts.Timeout)
	defer cancel()
	if err := j.describe(bounded, agent); err != nil {
		return err
	}
	creds, report, err := join.RunTo(bounded, j.opts, j.out)
	for _, entry := range report.Entries {
		j.cmd.PrintErrln(entry)
	}
	if err != nil {
		return err
	}
	j.cmd.PrintErrf("the certificate of %s expires on %s, %s\n", creds.User, creds.Expires.UTC().Format(time.RFC3339), j.renewal(creds))
	j.warnOfGaps(creds)
	if creds.Removed {
		return fmt.Errorf("%s: %w", creds.User, rbac.ErrRemoved)
	}
	if lacks := slices.Concat(creds.Lacks, creds.LacksAdded); len(lacks) > 0 {
		return fmt.Errorf("the credentials are written and good, but the agent lacks rights, such as %s; on the control plane, run `karmada-bootstrap agent add %s --cluster-namespace %s`",
			lacks[0], creds.User, j.opts.ClusterNamespace)
	}
	return nil
}

// describe finds out, for a join that deploys nothing, which cluster the
// credentials are for. It asks only a member that the user has pointed at: the
// ID of whatever cluster is current would take a Cluster from its live agent.
func (j *joinInput) describe(ctx context.Context, agent member.Options) error {
	j.opts.Cluster.APIEndpoint = agent.APIEndpoint
	if !j.secret && !j.conn.named() {
		if j.out.ValuesFile != "" && agent.APIEndpoint == "" {
			j.guessEndpoint()
		}
		return nil
	}
	client, err := j.conn.client()
	if j.secret {
		j.out.Member = client
	}
	var cluster join.Cluster
	if err == nil {
		agent.ClusterName = j.opts.ClusterName
		cluster, err = member.Describe(ctx, client, agent)
	}
	switch {
	case err == nil:
		j.opts.Cluster = cluster
	// Writing the Secret needs few rights, and only a rebuilt member needs its ID to be known.
	case j.secret && !apierrors.IsForbidden(err) && !errors.Is(err, member.ErrOtherNamespace):
		return err
	default:
		j.opts.Progress("warning: the member cluster cannot be read, so a rebuilt one would not get its old name back: " + err.Error())
	}
	return nil
}

// guessEndpoint takes the member's endpoint from the current kubeconfig, which is where Helm will install the chart.
func (j *joinInput) guessEndpoint() {
	config, err := j.conn.config()
	if err != nil {
		return
	}
	current, _ := clusterinfo.ParseEndpoint(config.Host)
	controlPlane, _ := clusterinfo.ParseEndpoint(j.opts.Endpoint)
	// An address with a path, which is a gateway's, does not parse.
	if current != "" && current != controlPlane {
		j.opts.Cluster.APIEndpoint = config.Host
		j.opts.Progress("taking the member's endpoint, " + config.Host + ", from the current kubeconfig; --cluster-api-endpoint names another")
	}
}

func (j *joinInput) renewal(creds join.Credentials) string {
	switch {
	case !creds.MayRenew && creds.Unreviewed == "":
		return "and will not renew: the control plane does not approve renewals until `karmada-bootstrap init` runs there"
	case j.secret:
		return "and renews only if karmada-agent runs with --controllers=*,certRotation --karmada-kubeconfig-namespace=" + j.out.Namespace +
			", and is at least 1.15.7, 1.16.4, 1.17.1 or 1.18.0; `karmada-bootstrap member deploy` and `member render` set those flags"
	}
	return "and will not renew from a file or from Karmada's chart; an agent from `karmada-bootstrap member deploy --from-file` can renew it"
}

func (j *joinInput) warnOfGaps(creds join.Credentials) {
	if creds.Unreviewed != "" {
		warn(j.cmd, "could not check the agent's rights: "+printable(creds.Unreviewed))
	}
	if j.out.ValuesFile == "" {
		return
	}
	if creds.APIEndpoint == "" {
		warn(j.cmd, "the values lack agent.clusterEndpoint, without which the control plane cannot proxy to the member; set it there, or pass --cluster-api-endpoint")
	}
	if creds.ClusterNamespace != rbac.DefaultClusterNamespace || creds.ProxyURL != "" {
		warn(j.cmd, "Karmada's chart has no value for a cluster namespace or a proxy, so its agent will not work here; use --deploy or `karmada-bootstrap member deploy`")
	}
}

// credentialInput holds the flags that a member copies from its register command.
type credentialInput struct {
	token, caFile string
	pins          []string
	caData        []byte
}

func credentialFlags(cmd *cobra.Command) *credentialInput {
	m := &credentialInput{}
	cmd.Flags().StringVar(&m.token, "token", "", "the bootstrap token; - reads it from standard input")
	listFlag(cmd.Flags(), &m.pins, "discovery-token-ca-cert-hash", "`pins` of the control plane's CA, as sha256:HEX")
	cmd.Flags().StringVar(&m.caFile, "ca-file", "", "PEM `file` of the control plane's CA, in place of pins")
	cmd.Flags().BytesBase64Var(&m.caData, "ca-data", nil, "the control plane's CA as PEM in `base64`, in place of pins")
	cmd.MarkFlagsMutuallyExclusive("ca-file", "ca-data")
	return m
}

func (m *credentialInput) read(cmd *cobra.Command) (token tokens.Token, ca []byte, err error) {
	text := m.token
	if text == standardStream {
		data, err := readFile(cmd, standardStream, 1)
		if err != nil {
			return token, nil, usagef("token: %w", err)
		}
		text = string(textfile.Clean(data))
	}
	var tokenErr, caErr error
	if cmd.Flags().Changed("token") {
		token, tokenErr = tokens.Parse(text)
	}
	ca = m.caData
	if m.caFile != "" {
		ca, caErr = readCA(cmd, m.caFile)
	}
	return token, ca, usage(errors.Join(tokenErr, caErr))
}
