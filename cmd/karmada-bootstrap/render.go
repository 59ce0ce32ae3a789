package main

import (
	"github.com/spf13/cobra"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
)

func renderCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "render --endpoint URL --ca-file F", Args: cobra.NoArgs,
		Short: "Print what init would create, as YAML, with no server",
		Long: `Print what init would create, as YAML for kubectl or GitOps. It holds no secret.

--generator confined has two stages. Apply the second only when both of these are
refused with "in force":

  kubectl create clusterrole karmada-bootstrap-confine-generator-probe --verb=get --resource=namespaces --dry-run=server
  kubectl create clusterrole karmada-bootstrap-guard-generator-probe --verb=get --resource=namespaces --dry-run=server`,
	}
	addr, cfg := addressFlags(cmd, "", ""), recipeFlags(cmd, "")
	stage := cmd.Flags().Int("stage", 0, "for --generator confined: 1 for the policies and all else, 2 for the generator's rights")
	require(cmd, "endpoint", "ca-file")
	cmd.RunE = func(*cobra.Command, []string) (err error) {
		if cfg.Info, err = addr.chosen(); err != nil {
			return err
		}
		if cmd.Flags().Changed("stage") {
			_, err = bootstrap.RenderStage(cmd.OutOrStdout(), *cfg, *stage)
		} else {
			_, err = bootstrap.Render(cmd.OutOrStdout(), *cfg)
		}
		return err
	}
	return cmd
}

func require(cmd *cobra.Command, flags ...string) {
	for _, name := range flags {
		cobra.CheckErr(cmd.MarkFlagRequired(name))
	}
}
