package main

import (
	"errors"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
)

// recipeFlags are those that shape the bootstrap objects. fallback says in the help what comes before a default.
func recipeFlags(cmd *cobra.Command, fallback string) *bootstrap.Config {
	cfg, flags := &bootstrap.Config{}, cmd.Flags()
	flags.StringVar((*string)(&cfg.Generator), "generator", "", "the generator's `mode`: confined; none, for invitations only; or wildcard, with which any plain token can become an admin (default "+fallback+"confined)")
	flags.StringVar((*string)(&cfg.TokenApprover), "token-approver", "", "`who` approves plain tokens: karmada, or controller, which denies a name that is taken (default "+fallback+"karmada until the controller runs)")
	flags.StringVar(&cfg.ClusterNamespace, "cluster-namespace", "", "`namespace` of the members' credentials (default "+fallback+rbac.DefaultClusterNamespace+")")
	choiceFlag(cmd, &cfg.NoAnonymousRead, "no-anonymous-read", "bind nothing to system:anonymous; members then need an invitation's join command")
	choiceFlag(cmd, &cfg.RestrictAgents, "restrict-agents", "hold each agent to its own Leases, Secrets and events, by an admission policy (default "+fallback+"true)")
	flags.Func("agent-rules", "YAML `file` of rules that every agent gets beside the standard ones, under clusterRole, secretRole and workRole", func(path string) (err error) {
		cfg.AgentRules, err = readAgentRules(cmd, path)
		return err
	})
	flags.BoolFunc("user-roles", "also make karmada-view, karmada-edit and cluster-proxy-admin", func(text string) error {
		on, err := strconv.ParseBool(text)
		if cfg.UserRoles = nil; on {
			cfg.UserRoles = &rbac.UserRoleOptions{}
		}
		return err
	})
	flags.StringToStringVar(&cfg.Labels, "label", nil, "`key=value` to put on the objects that are created; may be repeated")
	readEveryLine(flags.Lookup("label"))
	return cfg
}

func readAgentRules(cmd *cobra.Command, path string) (*rbac.AgentRules, error) {
	data, err := readFile(cmd, path, 1)
	if err != nil {
		return nil, err
	}
	added, err := rbac.ParseAgentRules(data)
	if err == nil && added == nil {
		// A file that is empty by mistake must not take rights away.
		err = errors.New("the file has no rule; to have none, run `karmada-bootstrap init --reset agent-rules`")
	}
	return added, err
}

// choiceFlag is a boolean flag that stays nil unless it is given, so that =false is a choice too.
func choiceFlag(cmd *cobra.Command, value **bool, name, help string) {
	cmd.Flags().BoolFunc(name, help, func(text string) error {
		on, err := strconv.ParseBool(text)
		*value = &on
		return err
	})
}

func clusterNamespaceFlag(cmd *cobra.Command, value *string) {
	cmd.Flags().StringVar(value, "cluster-namespace", "", "`namespace` of the members' credentials (default the recorded one, else "+rbac.DefaultClusterNamespace+")")
}
