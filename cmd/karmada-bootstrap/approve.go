package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func approveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "approve", Short: "Approve or deny the CSRs of invitations, and record agents' certificates", Args: cobra.NoArgs,
		Long: `Approve or deny the CSRs of invitations, and record agents' certificates. Where the
recorded token approver is controller, also decide those of plain tokens.`,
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
		client, err := conn.karmadaClient(cmd.Context())
		if err != nil {
			return err
		}
		approver.OnReport = func(report workflow.Report, err error) {
			switch {
			case len(report.Entries) > 0 || len(report.Warnings) > 0:
				err = errors.Join(err, r.print(report, false))
			case err == nil:
				fmt.Fprintln(cmd.ErrOrStderr(), "watching for CSRs")
			}
			if err != nil {
				fmt.Fprintln(cmd.ErrOrStderr(), "will try again after:", printable(err.Error()))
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
