package main

import (
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
)

// choice is one thing that init records.
type choice struct {
	// flag names it, on init and in --reset.
	flag string
	// value is empty, or the fallback, while the choice follows its default.
	value, fallback string
	reset           func()
}

// choiceTable has the values of c, and functions that make cfg reset each.
func choiceTable(c bootstrap.Choices, cfg *bootstrap.Config) []choice {
	// With no CA there are no pins.
	pins, _ := clusterinfo.Info{CA: c.CA}.Pins()
	return []choice{
		{"generator", string(c.Generator), string(rbac.Confined), func() { cfg.Generator = rbac.Confined }},
		{"token-approver", string(c.TokenApprover), "karmada, until the controller runs", func() { cfg.TokenApprover = rbac.DefaultApprover }},
		{"cluster-namespace", c.ClusterNamespace, rbac.DefaultClusterNamespace, func() { cfg.ClusterNamespace = rbac.DefaultClusterNamespace }},
		{"endpoint", c.Endpoint, "-", func() { cfg.ClusterInfo.ResetEndpoint = true }},
		{"ca-file", strings.Join(pins, ","), "-", func() { cfg.ClusterInfo.ResetCA = true }},
		{"no-anonymous-read", strconv.FormatBool(c.NoAnonymousRead), "false", func() { cfg.NoAnonymousRead = ptr.To(false) }},
		{"restrict-agents", strconv.FormatBool(c.RestrictAgents), "true", func() { cfg.RestrictAgents = ptr.To(true) }},
		{"agent-rules", c.AgentRules.String(), "-", func() { cfg.AgentRules = &rbac.AgentRules{} }},
	}
}

func choicesCommand() *cobra.Command {
	return lister(&cobra.Command{
		Use: "choices", Short: "Show what init has been told, and so what a plain run keeps",
		Long: `Show what the control plane has recorded, by the flag of init that names it.
"init --reset NAME" goes back to a default. JSON and YAML leave out what is empty.`,
		Example: `  karmada-bootstrap choices`,
	}, listChoices)
}

func listChoices(cmd *cobra.Command, client kubernetes.Interface, f format) error {
	chosen, err := bootstrap.ReadChoices(cmd.Context(), client)
	if err != nil {
		return err
	}
	if f.isData() {
		return printData(cmd.OutOrStdout(), f, chosen)
	}
	return printList(cmd.OutOrStdout(), f, choiceTable(chosen, nil), []string{"NAME", "SOURCE", "VALUE"}, func(c choice) []string {
		if c.value == "" || c.value == c.fallback {
			return []string{c.flag, "default", c.fallback}
		}
		return []string{c.flag, "chosen", c.value}
	})
}

// resetFlag declares --reset, and returns the function that applies it to cfg, once that has its ClusterInfo.
func resetFlag(cmd *cobra.Command, cfg *bootstrap.Config) func() error {
	table := choiceTable(bootstrap.Choices{}, cfg)
	var known, names []string
	for _, c := range table {
		known = append(known, c.flag)
	}
	listFlag(cmd.Flags(), &names, "reset", "go back to the default of these `flags`: "+strings.Join(known, ", "))
	return func() error {
		for _, name := range names {
			i := slices.Index(known, name)
			if i < 0 {
				return usagef("--reset %q: want %s", name, strings.Join(known, ", "))
			}
			if cmd.Flags().Changed(name) {
				return usagef("--%s is both given and reset", name)
			}
			table[i].reset()
		}
		return nil
	}
}
