package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
	"github.com/karmadabootstrap/karmada-bootstrap/ocm"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

func ocmCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "init", Args: cobra.NoArgs,
		Short: "Create or repair what `clusteradm join` needs on a hub",
		Long: `Create or repair cluster-info, the bootstrap RBAC and an expiring token. The token
is reused until half its life is gone. What "clusteradm init" set up is left unwritten.`,
		Example: `  karmada-bootstrap ocm init --endpoint hub.example:6443 --print-join-command --cluster-name spoke1`,
	}
	var cfg ocm.Config
	conn, addr, r := connectionFlags(cmd), overrideFlags(cmd), runnerFlags(cmd)
	cmd.Flags().DurationVar(&cfg.TTL, "ttl", tokens.DefaultTTL, "how long each token lives")
	cmd.Flags().BoolVar(&r.reportToStderr, "print-join-command", false, "print the clusteradm join command, once it would work")
	cluster := cmd.Flags().String("cluster-name", "", "cluster `name` to put in the join command")
	cmd.MarkFlagsMutuallyExclusive("print-join-command", "dry-run")
	cmd.MarkFlagsMutuallyExclusive("print-join-command", "output")

	cmd.RunE = func(*cobra.Command, []string) error {
		if err := dnslabel.CheckOptional("cluster name", *cluster); err != nil {
			return usage(err)
		}
		if err := onlyWith(cmd, "print-join-command", cmd.Flags().Changed("print-join-command"), "cluster-name"); err != nil {
			return err
		}
		if cfg.TTL == 0 {
			return usagef("ttl: the token must expire")
		}
		client, err := addr.connect(conn)
		if err != nil {
			return err
		}
		cfg.Info, cfg.ClusterInfo = addr.named, &addr.defaults
		if err := addr.run(r, client, ocm.Tasks(cfg)); err != nil || !r.reportToStderr {
			return err
		}
		line, err := ocm.JoinCommand(cmd.Context(), client, cfg, ocm.JoinOptions{ClusterName: *cluster, Wait: time.Minute})
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), line)
		}
		return err
	}
	return group("ocm", "Prepare an Open Cluster Management hub", cmd)
}
