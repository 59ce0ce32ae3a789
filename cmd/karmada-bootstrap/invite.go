package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func inviteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "invite NAME", Args: cobra.ExactArgs(1),
		Short: "Print a command that admits one cluster, once",
		Long: `Prepare the agent's rights, cancel any earlier invitation of the name, and print a
command for the member: "karmadactl register" if the generator is confined, and
"karmada-bootstrap join" otherwise. "approve --watch" must be running when it is used.`,
	}
	var opts invite.Options
	conn, flags := karmadaFlags(cmd), cmd.Flags()
	flags.DurationVar(&opts.TTL, "ttl", time.Hour, "how long the invitation is good for")
	flags.BoolVar(&opts.Rejoin, "rejoin", false, "allow a name that is taken, for a member that was rebuilt or whose certificate expired")
	flags.DurationVar(&opts.Wait, "timeout", time.Minute, "how long to wait for each thing that the command needs")
	clusterNamespaceFlag(cmd, &opts.Agent.ClusterNamespace)
	updateClusterFlag(cmd, &opts.Agent.UpdateCluster)
	asJoin := flags.Bool("join", false, "print the join command even if karmadactl register would work")
	image := flags.String("agent-image", "", "karmada-agent `image` to put in the register command")

	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if opts.TTL == 0 {
			return wrongCall(errors.New("ttl: an invitation must expire"))
		}
		opts.Cluster = args[0]
		if err := wrongCall(errors.Join(opts.Validate(), checkImage(*image))); err != nil {
			return err
		}
		client, err := conn.karmadaClient(cmd.Context())
		if err != nil {
			return err
		}
		var invitation invite.Invitation
		err = quietRunner(cmd).call(func(runOpts ...workflow.Option) (report workflow.Report, err error) {
			invitation, report, err = invite.Create(cmd.Context(), client, opts, runOpts...)
			return report, err
		})
		if err != nil {
			return err
		}
		invitation.Command.AgentImage = *image
		compose := invitation.Command.Join
		if invitation.Register && !*asJoin {
			compose = invitation.Command.Register
		}
		line, err := compose()
		if err != nil {
			return err
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "run this on %s within %s, while `karmada-bootstrap approve --watch` runs here:\n", opts.Cluster, opts.TTL)
		_, err = fmt.Fprintln(cmd.OutOrStdout(), line)
		return err
	}
	return cmd
}

func approveCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "approve", Short: "Approve or deny the CSRs of invitations", Args: cobra.NoArgs}
	conn, r := karmadaFlags(cmd), runnerFlags(cmd)
	keepWatching := cmd.Flags().Bool("watch", false, "keep deciding CSRs as they come, until interrupted")
	cmd.MarkFlagsMutuallyExclusive("watch", "dry-run")
	cmd.RunE = func(*cobra.Command, []string) error {
		if !*keepWatching {
			return r.runOn(conn, invite.Approve())
		}
		client, err := conn.karmadaClient(cmd.Context())
		if err != nil {
			return err
		}
		fmt.Fprintln(cmd.ErrOrStderr(), "watching for invitations' CSRs")
		err = invite.Watch(cmd.Context(), client, func(report workflow.Report, err error) {
			if len(report.Entries) > 0 {
				err = errors.Join(err, r.print(report, false))
			}
			if err != nil {
				fmt.Fprintln(cmd.ErrOrStderr(), "will try again after:", err)
			}
		})
		// Being interrupted is the one way to end a watch.
		if errors.Is(err, context.Canceled) {
			return nil
		}
		return err
	}
	return cmd
}
