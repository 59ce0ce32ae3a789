package main

import (
	"github.com/spf13/cobra"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func removeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "remove", Short: "Undo init", Args: cobra.NoArgs,
		Long: `Delete the tokens, cluster-info and bootstrap RBAC that this program or its library
created, and list what is kept. Agents keep their own rights. While any has them, the
RBAC for renewal and the policy that restricts agents stay too, unless --all is given.`,
	}
	conn, r := karmadaFlags(cmd), runnerFlags(cmd)
	all := cmd.Flags().Bool("all", false, "also delete the bootstrap objects and Karmada tokens that other installers made")
	cmd.RunE = func(*cobra.Command, []string) error {
		client, err := conn.karmadaClient(cmd.Context())
		if err != nil {
			return err
		}
		// karmadaClient has made the check, as the flags ask.
		r.more = append(r.more, workflow.Skip(bootstrap.CheckServerTask))
		if *all {
			r.more = append(r.more, workflow.All())
		}
		return r.call(func(opts ...workflow.Option) (workflow.Report, error) {
			return bootstrap.Remove(cmd.Context(), client, bootstrap.Config{}, opts...)
		})
	}
	return cmd
}
