package main

import (
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func permissionsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "permissions --user NAME", Args: cobra.NoArgs,
		Short: "Print the RBAC that a non-admin needs to run init",
		Long: `Print, as YAML, the RBAC that a caller outside system:masters needs to run init.
It includes escalate and bind, so guard that caller's credentials as an admin's.`,
	}
	cfg := recipeFlags(cmd, "none named, on a control plane with none recorded")
	user := cmd.Flags().String("user", "", "the caller's user `name`, such as system:serviceaccount:NAMESPACE:NAME")
	withTokens := cmd.Flags().Bool("tokens", false, "add what the token commands and --print-register-command need")
	require(cmd, "user")
	cmd.RunE = func(*cobra.Command, []string) error {
		needs, err := bootstrap.Permissions(*cfg)
		if err != nil {
			return err
		}
		if *withTokens {
			more, err := tokenPermissions()
			if err != nil {
				return err
			}
			needs = append(needs, more...)
		}
		grant := rbac.Grant("karmada-bootstrap", rbacv1.Subject{Kind: rbacv1.UserKind, Name: *user}, needs)
		_, err = workflow.Render(cmd.OutOrStdout(), []workflow.Task{grant.WithLabels(cfg.Labels)})
		return err
	}
	return cmd
}

func tokenPermissions() ([]workflow.Permission, error) {
	token, err := tokens.Generate()
	if err != nil {
		return nil, err
	}
	needs, err := workflow.Permissions(append(bootstrap.WaitReady(token, time.Second), tokens.Ensure(tokens.Spec{Token: token}), tokens.Delete(), tokens.Prune()))
	// What names this one token is of no use: a new token is never updated, and Delete covers the rest.
	return slices.DeleteFunc(needs, func(p workflow.Permission) bool { return strings.HasSuffix(p.Name, token.ID()) }), err
}
