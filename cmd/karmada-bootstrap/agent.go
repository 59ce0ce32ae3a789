package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func agentCommand() *cobra.Command {
	add, opts := agentChange("add", "Give agents their rights, or bring them up to date", rbac.Agents)
	updateClusterFlag(add, &opts.UpdateCluster)
	remove, _ := agentChange("remove", "Take agents' rights away, whoever gave them", rbac.RemoveAgents)
	return group("agent", "Manage the rights of each cluster's agent", add, remove, agentList())
}

func updateClusterFlag(cmd *cobra.Command, value *bool) {
	cmd.Flags().BoolVar(value, "update-cluster", false, "let the agent update its own Cluster, as it must to change its region or zone")
}

func agentChange(verb, short string, task func(rbac.AgentOptions, ...string) workflow.Task) (*cobra.Command, *rbac.AgentOptions) {
	cmd := &cobra.Command{Use: verb + " NAME...", Short: short}
	conn, r, opts := karmadaFlags(cmd), runnerFlags(cmd), &rbac.AgentOptions{}
	clusterNamespaceFlag(cmd, &opts.ClusterNamespace)
	file := cmd.Flags().String("from-file", "", "read cluster names from this `file`, one a line; - for standard input")
	concurrency := cmd.Flags().Int("concurrency", 16, "most requests in flight")
	cmd.RunE = func(_ *cobra.Command, names []string) error {
		if *file != "" {
			more, err := readNames(cmd, *file)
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

func readNames(cmd *cobra.Command, path string) ([]string, error) {
	in := cmd.InOrStdin()
	if path != standardStream {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		in = file
	}
	names, err := rbac.ReadClusterNames(in)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return names, nil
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
