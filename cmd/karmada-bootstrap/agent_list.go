package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// agentRow is one item of agent list.
type agentRow struct {
	rbac.AgentStatus
	Ready       metav1.ConditionStatus `json:"ready,omitempty"`
	Heartbeat   *time.Time             `json:"heartbeat,omitempty"`
	Invitation  *invite.Status         `json:"invitation,omitempty"`
	Certificate *invite.Certificate    `json:"certificate,omitempty"`
}

func agentList() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "Show each agent's rights, health, invitation and certificate", Args: cobra.NoArgs}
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
		members, err := invite.Fleet(cmd.Context(), client)
		if cmd.Context().Err() != nil {
			return cmd.Context().Err()
		}
		// The rights are worth showing to a caller who may read nothing else.
		unread := map[string]bool{}
		if failures, ok := err.(interface{ Unwrap() []error }); ok {
			for _, failure := range failures.Unwrap() {
				fmt.Fprintln(cmd.ErrOrStderr(), "warning: some columns are unknown:", printable(failure.Error()))
				if request := (*workflow.Error)(nil); errors.As(failure, &request) {
					unread[request.Ref.Resource] = true
				}
			}
		}
		header := []string{"NAME", "CLUSTER", "RIGHTS", "READY", "HEARTBEAT", "INVITATION", "CERT-EXPIRES", "CERT-ISSUER"}
		return printList(cmd.OutOrStdout(), *format, agentRows(agents, members), header, func(row agentRow) []string { return row.cells(unread) })
	}
	return cmd
}

func agentRows(agents []rbac.AgentStatus, members []invite.Member) []agentRow {
	byName := make(map[string]invite.Member, len(members))
	for _, m := range members {
		byName[m.Name] = m
	}
	rows := make([]agentRow, len(agents))
	for i, agent := range agents {
		m := byName[agent.Name]
		rows[i] = agentRow{AgentStatus: agent, Heartbeat: m.Heartbeat, Invitation: m.Invitation, Certificate: m.Certificate}
		if m.Cluster != nil {
			rows[i].Ready = m.Cluster.Ready.Status
		}
	}
	return rows
}

// cells tells "none" from "unknown" by the resources that could not be listed.
func (r agentRow) cells(unread map[string]bool) []string {
	const unknown = "unknown"
	missing := func(resource string) string {
		if unread[resource] {
			return unknown
		}
		return "none"
	}
	ready, heartbeat, invitation, expires, issuer := missing("clusters"), missing("leases"), missing("secrets"), unknown, unknown
	if r.Ready != "" {
		ready = string(r.Ready)
	}
	if r.Heartbeat != nil {
		// A member's clock can be ahead of ours.
		heartbeat = duration.HumanDuration(max(time.Since(*r.Heartbeat), 0)) + " ago"
	}
	if status := r.Invitation; status != nil {
		if invitation = string(status.State); status.State == invite.Open && !status.Expires.IsZero() {
			invitation += " for " + duration.HumanDuration(max(time.Until(status.Expires), 0))
		}
		if status.Rejoin {
			invitation += " (rejoin)"
		}
	}
	if c := r.Certificate; c != nil {
		if expires, issuer = c.NotAfter.UTC().Format(time.DateOnly), c.Issuer; c.NotAfter.Before(time.Now()) {
			expires += " (expired)"
		}
		if c.IssuerKeyID != "" {
			issuer += fmt.Sprintf(" (key %.8s)", c.IssuerKeyID)
		}
	}
	return []string{r.Name, string(r.Cluster), rights(r.AgentStatus), ready, heartbeat, invitation, expires, issuer}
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
	if a.Removed {
		parts = append(parts, "removed")
	}
	add("lacking", a.Lacks)
	add("too wide", a.Excess)
	switch {
	case len(parts) > 0:
		return strings.Join(parts, "; ")
	case a.User == "":
		return "unbound"
	}
	return "complete"
}
