package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/utils/ptr"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
)

// choice is one thing that init records.
type choice struct {
	// flag names it, on init and in --reset.
	flag, fallback string
	// show returns nothing, or the fallback, if it follows its default.
	show  func(bootstrap.Choices) string
	reset func(*bootstrap.Config)
}

func allChoices() []choice {
	return []choice{
		{"generator", string(rbac.Confined), func(c bootstrap.Choices) string { return string(c.Generator) },
			func(cfg *bootstrap.Config) { cfg.Generator = rbac.Confined }},
		{"token-approver", "karmada, until the controller runs", func(c bootstrap.Choices) string { return string(c.TokenApprover) },
			func(cfg *bootstrap.Config) { cfg.TokenApprover = rbac.DefaultApprover }},
		{"cluster-namespace", rbac.DefaultClusterNamespace, func(c bootstrap.Choices) string { return c.ClusterNamespace },
			func(cfg *bootstrap.Config) { cfg.ClusterNamespace = rbac.DefaultClusterNamespace }},
		{"endpoint", "-", func(c bootstrap.Choices) string { return c.Endpoint },
			func(cfg *bootstrap.Config) { cfg.ClusterInfo.ResetEndpoint = true }},
		{"ca-file", "-", func(c bootstrap.Choices) string {
			// With no CA there are no pins.
			pins, _ := clusterinfo.Info{CA: c.CA}.Pins()
			return strings.Join(pins, ",")
		}, func(cfg *bootstrap.Config) { cfg.ClusterInfo.ResetCA = true }},
		{"no-anonymous-read", "false", func(c bootstrap.Choices) string { return strconv.FormatBool(c.NoAnonymousRead) },
			func(cfg *bootstrap.Config) { cfg.NoAnonymousRead = new(bool) }},
		{"restrict-agents", "true", func(c bootstrap.Choices) string { return strconv.FormatBool(c.RestrictAgents) },
			func(cfg *bootstrap.Config) { cfg.RestrictAgents = ptr.To(true) }},
		{"agent-rules", "-", func(c bootstrap.Choices) string { return c.AgentRules.String() },
			func(cfg *bootstrap.Config) { cfg.AgentRules = &rbac.AgentRules{} }},
	}
}

func choicesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "choices", Short: "Show what init has been told, and so what a plain run keeps", Args: cobra.NoArgs,
		Long: `Show what the control plane has recorded, by the flag of init that names it.
"init --reset NAME" goes back to a default.`,
	}
	conn, format := connectionFlags(cmd), formatFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		client, err := conn.client()
		if err != nil {
			return err
		}
		chosen, err := bootstrap.ReadChoices(cmd.Context(), client)
		if err != nil {
			return err
		}
		if *format == jsonFormat {
			return printJSON(cmd.OutOrStdout(), chosen)
		}
		return printList(cmd.OutOrStdout(), *format, allChoices(), []string{"NAME", "SOURCE", "VALUE"}, func(c choice) []string {
			source, value := "chosen", cmp.Or(c.show(chosen), c.fallback)
			if value == c.fallback {
				source = "default"
			}
			return []string{c.flag, source, value}
		})
	}
	return cmd
}

// resetFlag declares --reset, and returns the function that applies it to a Config with ClusterInfo.
func resetFlag(cmd *cobra.Command) func(*bootstrap.Config) error {
	var known, names []string
	for _, c := range allChoices() {
		known = append(known, c.flag)
	}
	listFlag(cmd.Flags(), &names, "reset", "go back to the default of these `flags`: "+strings.Join(known, ", "))
	return func(cfg *bootstrap.Config) error {
		for _, name := range names {
			i := slices.Index(known, name)
			if i < 0 {
				return fmt.Errorf("--reset %q: want %s", name, strings.Join(known, ", "))
			}
			if cmd.Flags().Changed(name) {
				return fmt.Errorf("--%s is both given and reset", name)
			}
			allChoices()[i].reset(cfg)
		}
		return nil
	}
}
