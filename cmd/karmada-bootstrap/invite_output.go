package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/karmadabootstrap/karmada-bootstrap/doctor"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// invited is one item of invite's JSON. After a dry run it has only the cluster.
type invited struct {
	Cluster string    `json:"cluster"`
	Command string    `json:"command,omitempty"`
	TokenID string    `json:"tokenID,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
}

// deliver prints the commands. If that fails, the library takes the invitations back.
func (i *inviter) deliver(invitations []invite.Invitation, report workflow.Report) error {
	items := make([]invited, len(invitations))
	var lines strings.Builder
	for n, invitation := range invitations {
		if items[n].Cluster = invitation.Command.ClusterName; report.DryRun {
			continue
		}
		line, err := i.line(invitation)
		if err != nil {
			return err
		}
		items[n].Command, items[n].TokenID, items[n].Expires = line, invitation.Command.Token.ID(), invitation.Expires
		fmt.Fprintln(&lines, line)
	}

	stderr := i.cmd.ErrOrStderr()
	i.printReport(report)
	if !report.DryRun {
		// The commands differ only in name and token, so one trial speaks for all.
		for _, warning := range doctor.TryCommand(i.cmd.Context(), invitations[0].Command) {
			fmt.Fprintln(stderr, "warning:", warning)
		}
	}
	i.printNotices(invitations)
	if err := i.cmd.Context().Err(); err != nil {
		return err
	}
	switch {
	case report.DryRun:
		fmt.Fprintln(stderr, "dry run: nothing was written, and there is no command to run")
	case len(items) == 1:
		fmt.Fprintf(stderr, "run this on %s within %s, %s:\n", items[0].Cluster, i.opts.TTL, whileApproving)
	default:
		fmt.Fprintf(stderr, "run each of these %d on the cluster that it names within %s, %s:\n", len(items), i.opts.TTL, whileApproving)
	}

	var err error
	if *i.format == jsonFormat {
		err = printJSON(i.cmd.OutOrStdout(), items)
	} else if lines.Len() > 0 {
		_, err = io.WriteString(i.cmd.OutOrStdout(), lines.String())
	}
	if err != nil {
		return fmt.Errorf("the commands could not be printed, so their invitations are taken back, and earlier ones stay good: %w", err)
	}
	return nil
}

const whileApproving = "while `karmada-bootstrap approve --watch` or the controller runs"

func (i *inviter) registers(invitation invite.Invitation) bool {
	return invitation.Register && !i.asJoin
}

func (i *inviter) line(invitation invite.Invitation) (string, error) {
	if i.registers(invitation) {
		invitation.Command.AgentImage = i.image
		return invitation.Command.Register()
	}
	return invitation.Command.Join()
}

// printNotices says what a command without --deploy will not do.
func (i *inviter) printNotices(invitations []invite.Invitation) {
	if i.deploy {
		return
	}
	stderr := i.cmd.ErrOrStderr()
	const cure = "; for an agent that renews it, invite with --deploy --agent-image IMAGE"
	if !slices.ContainsFunc(invitations, func(invitation invite.Invitation) bool { return !i.registers(invitation) }) {
		return
	}
	fmt.Fprintln(stderr, "note: this certificate will not renew, since the command only writes it to "+defaultOutput+cure)
	if i.image != "" {
		fmt.Fprintln(stderr, "note: --agent-image has no effect on this command without --deploy")
	}
	if i.opts.Rejoin {
		fmt.Fprintln(stderr, "note: this command gives the same cluster a new certificate; a rebuilt cluster needs --deploy here, or its own --kubeconfig added to the command")
	}
}

// printReport keeps a fleet's report short. Standard error has nowhere to report its own failure.
func (i *inviter) printReport(report workflow.Report) {
	const most = 50
	counts := map[workflow.Action]int{}
	for _, e := range report.Entries {
		counts[e.Action]++
	}
	if len(report.Entries) > most && !report.DryRun {
		fmt.Fprintf(i.cmd.ErrOrStderr(), "%d created, %d updated, %d deleted, %d unchanged\n",
			counts[workflow.Created], counts[workflow.Updated]+counts[workflow.Recreated], counts[workflow.Deleted], counts[workflow.Unchanged]+counts[workflow.Kept])
		report.Entries = nil
	}
	_ = i.runner.print(report, false)
}
