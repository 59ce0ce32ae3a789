package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/doctor"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// inviter holds the flags of invite.
type inviter struct {
	cmd            *cobra.Command
	opts           invite.Options
	agent          *deployInput
	deploy, asJoin bool
	// sites follow the names.
	sites  []site
	format format
	runner *runner
}

func inviteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "invite NAME...",
		Short: "Print a command that admits a cluster whose kubeconfig you lack",
		Long: `Prepare the agent's rights, print a command for the member, and cancel any earlier
invitation of the name. "approve --watch" or the controller must be running when it is used.

With --deploy, the command deploys an agent that renews its certificate, and waits until the
cluster is Ready. Without, it is "karmadactl register" if the generator is confined, and
otherwise a "karmada-bootstrap join" that only writes the agent's kubeconfig.

--from-file reads the same table as "enroll", and has no use for its kubeconfigs and contexts.`,
		Example: "  karmada-bootstrap invite member2 --deploy" + exampleImage,
	}
	i := &inviter{cmd: cmd, agent: deployFlags(cmd), runner: quietRunner(cmd)}
	formatFlag(cmd, &i.format)
	conn, flags, readClusters := karmadaFlags(cmd), cmd.Flags(), rowsFlag(cmd, rbac.ValidateClusterName, true)
	flags.BoolVar(&i.deploy, "deploy", false, "print a command that also deploys the agent; needs --agent-image")
	flags.DurationVar(&i.opts.TTL, "ttl", time.Hour, "how long the invitation is good for")
	flags.BoolVar(&i.opts.Rejoin, "rejoin", false, "allow a name that is taken, for a member that was rebuilt or whose certificate expired")
	flags.DurationVar(&i.opts.Wait, "timeout", time.Minute, "how long to wait for each thing that the command needs")
	flags.BoolVar(&i.asJoin, "join", false, "print the join command even if karmadactl register would work")
	flags.BoolVar(&i.runner.dryRun, "dry-run", false, "report what would change, write nothing, and print no command")
	clusterNamespaceFlag(cmd, &i.opts.Agent.ClusterNamespace)
	updateClusterFlag(cmd, &i.opts.Agent.UpdateCluster)

	cmd.RunE = func(_ *cobra.Command, args []string) error {
		rows, err := readClusters(args)
		if err != nil {
			return err
		}
		if err := i.check(rows); err != nil {
			return withHints(usage(err), hint{member.ErrNoImage, "pass --agent-image"})
		}
		client, err := conn.karmadaClient()
		if err != nil {
			return err
		}
		// The commands come last on a terminal, so the report up to them is printed first.
		var printed workflow.Report
		deliver := func(invitations []invite.Invitation, report workflow.Report) error {
			printed = report
			return i.deliver(invitations, report)
		}
		report, err := invite.CreateAll(cmd.Context(), client, i.opts, namesOf(rows), deliver, i.runner.options()...)
		report.Entries, report.Warnings = report.Entries[len(printed.Entries):], report.Warnings[len(printed.Warnings):]
		i.printReport(report)
		return withHints(err,
			hint{invite.ErrTaken, "if that member was rebuilt or its certificate expired, pass --rejoin"},
			hint{rbac.ErrUnsafeNamespace, "take those rights with `karmada-bootstrap agent remove NAME`, and invite it again"},
			hint{invite.ErrSuperseded, "use the other person's command, or run this again to cancel it"},
			hint{invite.ErrTooManyTokens, "`karmada-bootstrap token list` shows the tokens that there are"})
	}
	return cmd
}

func (i *inviter) check(rows []row) (err error) {
	if i.opts.TTL == 0 {
		return errors.New("ttl: an invitation must expire")
	}
	if _, err := i.agent.options(); err != nil {
		return err
	}
	if err := i.agent.needDeploy("agent-image"); err != nil && !i.deploy {
		return err
	}
	i.sites, err = sites(rows, i.cmd.Flag("from-file").Value.String(), site{}, i.agent)
	if err != nil {
		return err
	}
	if i.agent.opts.APIEndpoint != "" && len(rows) > 1 {
		return fmt.Errorf("member's endpoint: one address cannot be that of %d clusters; give it a column", len(rows))
	}
	for _, s := range i.sites {
		unused := slices.DeleteFunc(s.agentFlags, func(flag string) bool { return i.deploy || flag == "agent-image" })
		if len(unused) > 0 {
			return fmt.Errorf("the column %s needs --deploy", unused[0])
		}
		if i.deploy && s.agent.Image == "" {
			return fmt.Errorf("cluster %s: %w", s.name, member.ErrNoImage)
		}
	}
	if i.deploy {
		// This one stands for all. Each command gets its own arguments when it is printed.
		first := i.sites[0].agent
		first.APIEndpoint = ""
		i.opts.Deploy = &first
	}
	return i.opts.Validate(namesOf(rows)...)
}

// invited is one item of invite's JSON. After a dry run it has only the cluster.
type invited struct {
	Cluster string    `json:"cluster"`
	Command string    `json:"command,omitempty"`
	TokenID string    `json:"tokenID,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
}

// deliver prints the commands. If that fails, the library takes the invitations back.
func (i *inviter) deliver(invitations []invite.Invitation, report workflow.Report) error {
	items := make([]invited, len(invitations))
	var lines bytes.Buffer
	for n := range invitations {
		if err := i.tailor(&invitations[n].Command, i.sites[n]); err != nil {
			return err
		}
		invitation := invitations[n]
		items[n].Cluster = invitation.Command.ClusterName
		if report.DryRun {
			continue
		}
		line, err := i.line(invitation)
		if err != nil {
			return err
		}
		items[n].Command, items[n].TokenID, items[n].Expires = line, invitation.Command.Token.ID(), invitation.Expires
		fmt.Fprintln(&lines, line)
	}

	i.printReport(report)
	if !report.DryRun {
		// One trial speaks for all the commands with that endpoint.
		warn(i.cmd, doctor.TryCommand(i.cmd.Context(), invitations[0].Command)...)
	}
	i.printNotices(invitations)
	if err := i.cmd.Context().Err(); err != nil {
		return err
	}
	switch {
	case report.DryRun:
		i.cmd.PrintErrln("dry run: nothing was written, and there is no command to run")
	case len(items) == 1:
		i.cmd.PrintErrf("run this on %s within %s, %s:\n", items[0].Cluster, i.opts.TTL, whileApproving)
	default:
		i.cmd.PrintErrf("run each of these %d on the cluster that it names within %s, %s:\n", len(items), i.opts.TTL, whileApproving)
	}

	var err error
	if i.format.isData() {
		err = printData(i.cmd.OutOrStdout(), i.format, items)
	} else {
		_, err = lines.WriteTo(i.cmd.OutOrStdout())
	}
	if err != nil {
		return fmt.Errorf("the commands could not be printed, so their invitations are taken back, and earlier ones stay good: %w", err)
	}
	return nil
}

const whileApproving = "while `karmada-bootstrap approve --watch` or the controller runs"

func (i *inviter) registers(invitation invite.Invitation) bool {
	return invitation.Register && !i.asJoin
}

// tailor gives a command what its row says.
func (i *inviter) tailor(command *bootstrap.Command, s site) (err error) {
	command.Info.Server, command.AgentImage = cmp.Or(s.endpoint, command.Info.Server), s.agent.Image
	if i.deploy {
		command.JoinArgs, err = s.agent.JoinArgs()
	}
	if i.deploy && s.agent.Image != i.opts.Deploy.Image {
		warn(i.cmd, s.agent.Warnings()...)
	}
	return err
}

func (i *inviter) line(invitation invite.Invitation) (string, error) {
	if i.registers(invitation) {
		return invitation.Command.Register()
	}
	return invitation.Command.Join()
}

// printNotices says what a command without --deploy will not do.
func (i *inviter) printNotices(invitations []invite.Invitation) {
	if i.deploy {
		return
	}
	const cure = "; for an agent that renews it, invite with --deploy --agent-image IMAGE, or add --output-secret for an agent from `karmada-bootstrap member render`"
	if !slices.ContainsFunc(invitations, func(invitation invite.Invitation) bool { return !i.registers(invitation) }) {
		return
	}
	i.cmd.PrintErrln("note: this certificate will not renew, since the command only writes it to " + defaultOutput + cure)
	if i.sites[0].agent.Image != "" {
		i.cmd.PrintErrln("note: --agent-image has no effect on this command without --deploy")
	}
	if i.opts.Rejoin {
		i.cmd.PrintErrln("note: this command gives the same cluster a new certificate; a rebuilt cluster needs --deploy here, or its own --kubeconfig added to the command")
	}
}

// longReport is the length from which invite shows only a report's totals.
const longReport = 50

// printReport keeps a fleet's report short. Standard error has nowhere to report its own failure.
func (i *inviter) printReport(report workflow.Report) {
	if len(report.Entries) > longReport && !report.DryRun {
		i.runner.clearProgress()
		i.cmd.PrintErrln(i.runner.totals(report))
		report.Entries = nil
	}
	_ = i.runner.print(report, false)
}

func approveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "approve", Short: "Approve or deny the CSRs of invitations, and record agents' certificates", Args: cobra.NoArgs,
		Long: `Approve or deny the CSRs of invitations, and record agents' certificates. Where the
recorded token approver is controller, also decide those of plain tokens.`,
		Example: `  karmada-bootstrap approve --watch`,
	}
	conn, r := karmadaFlags(cmd), runnerFlags(cmd)
	var approver invite.Approver
	keepWatching := cmd.Flags().Bool("watch", false, "keep deciding CSRs as they come, until interrupted")
	cmd.Flags().DurationVar(&approver.MaxValidity, "max-cert-validity", 0, "deny a token's CSR that asks for a longer life (default: no limit)")
	cmd.MarkFlagsMutuallyExclusive("watch", "dry-run")
	cmd.RunE = func(*cobra.Command, []string) error {
		if err := approver.Validate(); err != nil {
			return err
		}
		if !*keepWatching {
			return r.runOn(conn, approver.Task())
		}
		client, err := conn.karmadaClient()
		if err != nil {
			return err
		}
		approver.OnReport = func(report workflow.Report, err error) {
			switch {
			case len(report.Entries) > 0 || len(report.Warnings) > 0:
				if r.format == yamlFormat {
					fmt.Fprintln(cmd.OutOrStdout(), "---")
				}
				err = errors.Join(err, r.print(report, false))
			case err == nil:
				cmd.PrintErrln("watching for CSRs")
			}
			if err != nil {
				cmd.PrintErrln("will try again after:", printable(err.Error()))
			}
		}
		// Being interrupted is the one way to end a watch.
		if err := approver.Run(cmd.Context(), client); !errors.Is(err, context.Canceled) {
			return err
		}
		return nil
	}
	return cmd
}
