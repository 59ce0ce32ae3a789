package main

import (
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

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
	// image goes in a register command.
	image  string
	format *format
	runner *runner
}

func inviteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "invite NAME...",
		Short: "Print, for each cluster, a command that admits it once",
		Long: `Prepare the agent's rights, print a command for the member, and cancel any earlier
invitation of the name. "approve --watch" or the controller must be running when it is used.

With --deploy, the command deploys an agent that renews its certificate, and waits until the
cluster is Ready. Without, it is "karmadactl register" if the generator is confined, and
otherwise a "karmada-bootstrap join" that only writes the agent's kubeconfig.`,
	}
	i := &inviter{cmd: cmd, agent: deployFlags(cmd), format: formatFlag(cmd), runner: quietRunner(cmd)}
	conn, flags, readClusters := karmadaFlags(cmd), cmd.Flags(), namesFlag(cmd, rbac.ValidateClusterName)
	flags.BoolVar(&i.deploy, "deploy", false, "print a command that also deploys the agent; needs --agent-image")
	flags.DurationVar(&i.opts.TTL, "ttl", time.Hour, "how long the invitation is good for")
	flags.BoolVar(&i.opts.Rejoin, "rejoin", false, "allow a name that is taken, for a member that was rebuilt or whose certificate expired")
	flags.DurationVar(&i.opts.Wait, "timeout", time.Minute, "how long to wait for each thing that the command needs")
	flags.BoolVar(&i.asJoin, "join", false, "print the join command even if karmadactl register would work")
	flags.BoolVar(&i.runner.dryRun, "dry-run", false, "report what would change, write nothing, and print no command")
	clusterNamespaceFlag(cmd, &i.opts.Agent.ClusterNamespace)
	updateClusterFlag(cmd, &i.opts.Agent.UpdateCluster)

	cmd.RunE = func(_ *cobra.Command, args []string) error {
		names, err := readClusters(args)
		if err != nil {
			return err
		}
		if err := i.check(names); err != nil {
			return withHints(usage(err), hint{member.ErrNoImage, "pass --agent-image"})
		}
		client, err := conn.karmadaClient(cmd.Context())
		if err != nil {
			return err
		}
		// The commands come last on a terminal, so the report up to them is printed first.
		var printed workflow.Report
		bar := progressBar{out: cmd.ErrOrStderr()}
		deliver := func(invitations []invite.Invitation, report workflow.Report) error {
			printed = report
			bar.clear()
			return i.deliver(invitations, report)
		}
		var opts []workflow.Option
		if i.runner.dryRun {
			opts = append(opts, workflow.DryRun())
		}
		if file, ok := bar.out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
			opts = append(opts, workflow.OnProgress(bar.show))
		}
		report, err := invite.CreateAll(cmd.Context(), client, i.opts, names, deliver, opts...)
		bar.clear()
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

func (i *inviter) check(names []string) error {
	if i.opts.TTL == 0 {
		return errors.New("ttl: an invitation must expire")
	}
	agent, err := i.agent.options()
	if err != nil {
		return err
	}
	if i.image = agent.Image; i.deploy {
		i.opts.Deploy = &agent
	} else if err := i.agent.needDeploy("agent-image"); err != nil {
		return err
	}
	return i.opts.ValidateAll(names)
}
