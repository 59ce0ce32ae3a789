package main

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/fleet"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// completeFlags offers values by a flag's name, whichever command has that flag.
func completeFlags(root *cobra.Command) {
	fixed := func(values ...string) cobra.CompletionFunc {
		return cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)
	}
	var resettable []string
	for _, c := range choiceTable(bootstrap.Choices{}, nil) {
		resettable = append(resettable, c.flag)
	}
	byFlag := map[string]cobra.CompletionFunc{
		"output": fixed(formats...), "generator": fixed(choices.Modes...), "token-approver": fixed(choices.ByKarmada, choices.ByController),
		"reset": fixed(resettable...), "for": fixed(permittedCommands...), "log-format": fixed("text", "json"),
		"context": completeContexts("kubeconfig"), contextColumn: completeContexts(kubeconfigColumn, "kubeconfig"),
	}
	walk(root, func(cmd *cobra.Command) {
		for name, complete := range byFlag {
			// This fails for a flag that the command lacks.
			_ = cmd.RegisterFlagCompletionFunc(name, complete)
		}
	})
}

// completeContexts reads the file that the first of the flags names, or else the default ones.
func completeContexts(fileFlags ...string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
		var conn connection
		for _, flag := range slices.Backward(fileFlags) {
			if file, _ := cmd.Flags().GetString(flag); file != "" {
				conn.kubeconfig = file
			}
		}
		merged, err := conn.readKubeconfig()
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		return offer(slices.Sorted(maps.Keys(merged.Contexts)), nil)
	}
}

var (
	completeClusters = completeFromServer(func(ctx context.Context, client kubernetes.Interface) (names []string) {
		members, _ := fleet.List(ctx, client, fleet.ClusterPart, fleet.InvitationPart)
		for _, m := range members {
			names = append(names, m.Name)
		}
		return names
	})
	completeTokens = completeFromServer(func(ctx context.Context, client kubernetes.Interface) (ids []string) {
		stored, _ := tokens.List(ctx, client)
		for _, token := range stored {
			ids = append(ids, token.ID)
		}
		return ids
	})
)

// completionTime is how long the shell hangs on a server that does not answer.
const completionTime = 3 * time.Second

func completeFromServer(list func(context.Context, kubernetes.Interface) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, given []string, _ string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(workflow.WithRetryFor(cmd.Context(), 0), completionTime)
		defer cancel()
		cmd.SetContext(ctx)
		conn := connection{cmd: cmd, kubeconfig: cmd.Flag("kubeconfig").Value.String(), context: cmd.Flag("context").Value.String()}
		client, err := conn.client()
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		return offer(list(ctx, client), given)
	}
}

// offer leaves out what has been given already, and what could steer the terminal.
func offer(names, given []string) ([]string, cobra.ShellCompDirective) {
	return slices.DeleteFunc(names, func(name string) bool { return slices.Contains(given, name) || !redact.IsPrintable(name) }), cobra.ShellCompDirectiveNoFileComp
}
