package main

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

func tokenCommand() *cobra.Command {
	return group("token", "Create, list and delete bootstrap tokens", tokenCreate(), tokenList(), tokenDelete(), tokenPrune())
}

func tokenCreate() *cobra.Command {
	cmd := &cobra.Command{Use: "create", Short: "Create a token, and print it or its register command", Args: cobra.NoArgs}
	conn, issue := karmadaFlags(cmd), issueFlags(cmd)
	cmd.Flags().StringVar(&issue.Spec.Description, "description", "", "what the token is for")
	issue.Spec.Groups = []string{tokens.Group}
	listFlag(cmd.Flags(), &issue.Spec.Groups, "groups", "groups that the token authenticates as, or "+tokens.None)
	cmd.RunE = func(*cobra.Command, []string) error {
		if err := issue.check("cluster-name", "agent-image"); err != nil {
			return err
		}
		if len(issue.Spec.Groups) == 0 {
			return usage(errors.New("--groups: name at least one, or say " + tokens.None))
		}
		client, err := conn.client()
		if err != nil {
			return err
		}
		return issue.run(quietRunner(cmd), client, conn.guarded())
	}
	return cmd
}

func tokenList() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List all tokens, without their secrets", Args: cobra.NoArgs}
	conn, format := connectionFlags(cmd), formatFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		client, err := conn.client()
		if err != nil {
			return err
		}
		stored, err := tokens.List(cmd.Context(), client)
		if err != nil {
			return err
		}
		return printList(cmd.OutOrStdout(), *format, stored, []string{"ID", "EXPIRES", "USAGES", "GROUPS", "DESCRIPTION"}, func(s tokens.Stored) []string {
			return []string{s.ID, expiry(s, time.Now()), cmp.Or(strings.Join(s.Usages, ","), "-"), cmp.Or(strings.Join(s.Groups, ","), "-"), cmp.Or(s.Description, "-")}
		})
	}
	return cmd
}

func expiry(s tokens.Stored, now time.Time) string {
	switch {
	case s.Problem != "":
		return "invalid: " + s.Problem
	case s.Expires == nil:
		return "never"
	case s.Expired(now):
		return "expired"
	}
	return "in " + duration.HumanDuration(s.Expires.Sub(now))
}

func tokenDelete() *cobra.Command {
	cmd := &cobra.Command{Use: "delete ID...", Short: "Delete tokens, by id or given whole", Args: cobra.MinimumNArgs(1)}
	conn, r := karmadaFlags(cmd), runnerFlags(cmd)
	cmd.RunE = func(_ *cobra.Command, ids []string) error { return r.runOn(conn, tokens.Delete(ids...)) }
	return cmd
}

func tokenPrune() *cobra.Command {
	cmd := &cobra.Command{Use: "prune", Short: "Delete the expired tokens", Args: cobra.NoArgs}
	conn, r := karmadaFlags(cmd), runnerFlags(cmd)
	cmd.RunE = func(*cobra.Command, []string) error { return r.runOn(conn, tokens.Prune()) }
	return cmd
}
