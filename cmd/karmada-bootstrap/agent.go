package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func agentCommand() *cobra.Command {
	add, opts := agentChange("add", "Give agents their rights, or bring them up to date", rbac.ValidateClusterName, addAgents)
	updateClusterFlag(add, &opts.UpdateCluster)
	// A reserved name can have been registered by other means, and must be removable.
	removable := func(name string) error {
		_, err := rbac.RemoveAgents(rbac.AgentOptions{}, name).Objects()
		return err
	}
	remove, _ := agentChange("remove", "Take agents' rights away, whoever gave them", removable, rbac.RemoveAgents)
	return group("agent", "Manage the rights of each cluster's agent", add, remove, agentList())
}

// addAgents is rbac.Agents in the recorded cluster namespace, unless one is named.
func addAgents(opts rbac.AgentOptions, names ...string) workflow.Task {
	problems := make([]error, len(names))
	for i, name := range names {
		problems[i] = rbac.ValidateClusterName(name)
	}
	if opts.ClusterNamespace != "" || errors.Join(problems...) != nil {
		return rbac.Agents(opts, names...)
	}
	return workflow.Func("agents", func(ctx context.Context, step *workflow.Step) error {
		recorded, err := rbac.RecordedGenerator(ctx, step.Client)
		if err != nil {
			return fmt.Errorf("%w; or pass --cluster-namespace", err)
		}
		opts.ClusterNamespace = recorded.ClusterNamespace
		_, err = step.Run(ctx, []workflow.Task{rbac.Agents(opts, names...)})
		return err
	})
}

func updateClusterFlag(cmd *cobra.Command, value *bool) {
	cmd.Flags().BoolVar(value, "update-cluster", false, "let the agent update its own Cluster, as it must to change its region or zone")
}

func agentChange(verb, short string, check func(string) error, task func(rbac.AgentOptions, ...string) workflow.Task) (*cobra.Command, *rbac.AgentOptions) {
	cmd := &cobra.Command{Use: verb + " NAME...", Short: short}
	conn, r, opts := karmadaFlags(cmd), runnerFlags(cmd), &rbac.AgentOptions{}
	clusterNamespaceFlag(cmd, &opts.ClusterNamespace)
	file := cmd.Flags().String("from-file", "", "read cluster names from this `file`, one a line; - for standard input")
	concurrency := cmd.Flags().Int("concurrency", 16, "most requests in flight")
	cmd.RunE = func(_ *cobra.Command, names []string) error {
		if *file != "" {
			more, err := readNames(cmd, *file, check)
			if err != nil {
				return wrongCall(err)
			}
			names = append(names, more...)
		}
		if len(names) == 0 {
			return wrongCall(errors.New("no cluster is named, in the arguments or in --from-file"))
		}
		r.more = append(r.more, workflow.Concurrency(*concurrency))
		return r.runOn(conn, task(*opts, names...))
	}
	return cmd, opts
}

func agentList() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "Show who has rights, who lacks some, and whose Cluster is gone", Args: cobra.NoArgs}
	conn, format := connectionFlags(cmd), formatFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		client, err := conn.client()
		if err != nil {
			return err
		}
		agents, err := rbac.ListAgents(cmd.Context(), client)
		if err != nil {
			return err
		}
		return printList(cmd.OutOrStdout(), *format, agents, []string{"NAME", "CLUSTER", "RIGHTS"}, func(a rbac.AgentStatus) []string {
			return []string{a.Name, string(a.Cluster), rights(a)}
		})
	}
	return cmd
}

func rights(a rbac.AgentStatus) string {
	var parts []string
	add := func(label string, lines []string) {
		if len(lines) > 1 {
			parts = append(parts, fmt.Sprintf("%s: %s, and %d more", label, lines[0], len(lines)-1))
		} else if len(lines) == 1 {
			parts = append(parts, label+": "+lines[0])
		}
	}
	add("lacking", a.Lacks)
	add("too wide", a.Excess)
	if len(parts) == 0 {
		return "complete"
	}
	return strings.Join(parts, "; ")
}
