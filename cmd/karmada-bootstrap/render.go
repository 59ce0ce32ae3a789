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

The admission policy comes first, but kubectl does not wait for it. At the very first
apply, the generator is unconfined for about a second; init has no such gap.`,
	}
	addr, cfg := addressFlags(cmd, "", ""), recipeFlags(cmd, "")
	require(cmd, "endpoint", "ca-file")
	cmd.RunE = func(*cobra.Command, []string) (err error) {
		if cfg.Info, err = addr.chosen(); err != nil {
			return err
		}
		_, err = bootstrap.Render(cmd.OutOrStdout(), *cfg)
		return err
	}
	return cmd
}

func require(cmd *cobra.Command, flags ...string) {
	for _, name := range flags {
		cobra.CheckErr(cmd.MarkFlagRequired(name))
	}
}
