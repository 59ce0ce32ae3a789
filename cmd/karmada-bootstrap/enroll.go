package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/fleet"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/shell"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// enroller holds the flags of enroll.
type enroller struct {
	*runner
	conn  *connection
	agent *deployInput
	base  site
	opts  fleet.EnrollOptions
	pace  fleet.AllOptions
	all   bool
	// printing keeps the lines of members that are worked on at once apart.
	printing sync.Mutex
}

func enrollCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "enroll NAME... | --all | --from-file FILE",
		Short: "Add members; upgrade, renew, move or repair them",
		Long: `Look at the control plane and at each cluster, and do only what is missing. A new cluster is
admitted and gets its agent, with no token and no approver. A member gets the agent's flags that
are given, its rights, a new certificate if one is due, and the published CAs and endpoint. If an
agent that was Ready does not come back, it is put back as it was, and no further member is tried.

Without --member-kubeconfig or --member-context, a member is reached through Karmada's cluster proxy.

A table for --from-file may have the columns kubeconfig, context and endpoint, and one for each of
the agent's flags. An empty cell takes the flag's value, and a flag that is left out keeps the agent's.`,
		Example: enrollExample + "\n  karmada-bootstrap enroll --all --agent-image docker.io/karmada/karmada-agent:v1.18.1",
	}
	e := &enroller{runner: runnerFlags(cmd), conn: connectionFlags(cmd), agent: deployFlags(cmd)}
	flags, readRows := cmd.Flags(), rowsFlag(cmd, rbac.ValidateClusterName, true)
	flags.StringVar(&e.base.kubeconfig, kubeconfigColumn, "", "the member's kubeconfig `file`")
	flags.StringVar(&e.base.context, contextColumn, "", "the member's `context`, in that file or else in the control plane's kubeconfig")
	flags.StringVar(&e.base.endpoint, endpointColumn, "", "`URL` at which the member reaches the control plane, which it keeps as its own (default: its own, or else the published one)")
	flags.BoolVar(&e.opts.Rejoin, "rejoin", false, "allow a name that another cluster has, or that was removed")
	flags.BoolVar(&e.all, "all", false, "enroll every pull-mode member, through the cluster proxy")
	flags.IntVar(&e.pace.AtOnce, "concurrency", 4, "how many members to work on at a time")
	agentWaitFlag(cmd, &e.opts.Wait)
	for _, other := range []string{"from-file", "rejoin", kubeconfigColumn, contextColumn} {
		cmd.MarkFlagsMutuallyExclusive("all", other)
	}

	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if !flags.Changed("namespace") {
			e.agent.opts.Namespace = ""
		}
		if e.all && len(args) > 0 {
			return usagef("--all takes no names")
		}
		if _, err := e.agent.options(); err != nil {
			return err
		}
		client, err := e.conn.client()
		if err != nil {
			return err
		}
		var rows []row
		if e.all {
			rows, err = everyMember(cmd, client)
		} else {
			rows, err = readRows(args)
		}
		if err != nil {
			return err
		}
		members, err := e.members(rows)
		if err != nil {
			return err
		}
		return e.enroll(client, members, len(args) == 1 && len(rows) == 1)
	}
	return cmd
}

func everyMember(cmd *cobra.Command, client kubernetes.Interface) ([]row, error) {
	names, err := fleet.Enrolled(cmd.Context(), client)
	return rowsOf(names), err
}

// members reads every kubeconfig, so that a mistake in the last row is found before the first is enrolled.
func (e *enroller) members(rows []row) ([]fleet.EnrollOptions, error) {
	all, err := sites(rows, e.cmd.Flag("from-file").Value.String(), e.base, e.agent)
	if err != nil {
		return nil, err
	}
	members, named := make([]fleet.EnrollOptions, len(all)), map[[2]string]string{}
	for i, s := range all {
		m := e.opts
		m.Cluster, m.Agent, m.Endpoint = s.name, s.agent, s.endpoint
		m.Progress = func(message string) { e.tell(s.name, message) }
		if source := [2]string{s.kubeconfig, s.context}; source != [2]string{} {
			if other, repeated := named[source]; repeated {
				return nil, usagef("clusters %s and %s have the same kubeconfig and context, and a cluster has one name", other, s.name)
			}
			named[source] = s.name
			conn := connection{cmd: e.cmd, kubeconfig: cmp.Or(s.kubeconfig, e.conn.kubeconfig), context: s.context, timeout: e.conn.timeout}
			m.Member, err = conn.client()
		}
		if err != nil {
			return nil, fmt.Errorf("cluster %s: %w", s.name, err)
		}
		members[i] = m
	}
	return members, nil
}

func (e *enroller) tell(name, message string) {
	e.printing.Lock()
	defer e.printing.Unlock()
	e.cmd.PrintErrln(name + ": " + printable(message))
}

// enrolled is one item of enroll's output.
type enrolled struct {
	fleet.Enrollment
	// Result is enrolled, updated, unchanged, reverted, unreachable, failed or skipped.
	Result string `json:"result"`
	Error  string `json:"error,omitempty"`
	// Command does on an unreachable member what could not be done from here.
	Command string `json:"command,omitempty"`
}

func outcome(e fleet.Enrollment) string {
	switch {
	case errors.Is(e.Err, fleet.ErrNotTried):
		return "skipped"
	case errors.Is(e.Err, fleet.ErrUnreachable):
		return "unreachable"
	case errors.Is(e.Err, member.ErrReverted):
		return "reverted"
	case e.Err != nil:
		return "failed"
	case e.New:
		return "enrolled"
	case e.Changed():
		return "updated"
	}
	return "unchanged"
}

// enroll prints the objects that changed for a member that is named alone, or in a dry run, and otherwise a table.
func (e *enroller) enroll(client kubernetes.Interface, members []fleet.EnrollOptions, alone bool) error {
	done := 0
	e.pace.Done = func(result fleet.Enrollment) {
		e.printing.Lock()
		defer e.printing.Unlock()
		done++
		for _, warning := range slices.Concat(result.ControlPlane.Warnings, result.Member.Warnings) {
			warn(e.cmd, result.Cluster+": "+warning)
		}
		if !alone {
			e.cmd.PrintErrf("%s: %s (%d of %d)\n", result.Cluster, outcome(result), done, len(members))
		}
	}
	var opts []workflow.Option
	if e.dryRun {
		opts = append(opts, workflow.DryRun())
	}
	results, err := fleet.EnrollAll(e.cmd.Context(), client, members, e.pace, opts...)
	if results == nil {
		return err
	}

	items := make([]enrolled, len(results))
	command := e.commands(client, results)
	for i, result := range results {
		items[i] = enrolled{Enrollment: result, Result: outcome(result)}
		if errors.Is(result.Err, fleet.ErrUnreachable) {
			items[i].Command = command(members[i])
		}
		if result.Err != nil && !errors.Is(result.Err, fleet.ErrNotTried) {
			explained := withEnrollHints(result.Err, items[i], members[i].Member != nil)
			items[i].Error = redact.Tokens(withHints(explained, commonHints()...).Error())
			if alone {
				err = explained
			} else {
				e.cmd.PrintErrln(result.Cluster + ": " + redact.Lines(items[i].Error))
			}
		}
	}
	return cmp.Or(err, e.printAll(items, alone))
}

func (e *enroller) printAll(items []enrolled, alone bool) error {
	out := e.cmd.OutOrStdout()
	if !e.format.isData() && (alone || e.dryRun) {
		for _, item := range items {
			fmt.Fprint(out, item.changes())
		}
	}
	if e.dryRun {
		defer e.cmd.PrintErrln("dry run: nothing was written")
	}
	if !e.format.isData() && alone && items[0].Err != nil {
		return nil
	}
	header := []string{"NAME", "RESULT", "IMAGE", "CERT-EXPIRES"}
	if slices.ContainsFunc(items, func(item enrolled) bool { return item.Command != "" }) {
		header = append(header, "RUN THERE")
	}
	return printList(out, e.format, items, header, func(item enrolled) []string {
		cells := []string{item.Cluster, item.Result, "-", "-", cmp.Or(item.Command, "-")}
		if item.Agent != nil {
			cells[2] = item.Agent.Image
		}
		if !item.Expires.IsZero() {
			cells[3] = timeLeft(item.Expires)
		}
		return cells[:len(header)]
	})
}

func (e enrolled) changes() string {
	var text strings.Builder
	if e.Issued != "" && e.ControlPlane.DryRun {
		fmt.Fprintf(&text, "%s: a certificate would be issued, since %s\n", e.Cluster, e.Issued)
	}
	for i, report := range []workflow.Report{e.ControlPlane, e.Member} {
		if report.Changed() {
			fmt.Fprintf(&text, []string{"on the control plane, for %s:\n", "on %s:\n"}[i], e.Cluster)
		}
		for _, entry := range report.Entries {
			if entry.Changed() {
				fmt.Fprintln(&text, " ", brief(entry))
			}
		}
	}
	return text.String()
}

// commands returns the function that gives the command for a member that is out of reach. It goes by
// what was last seen of the member.
func (e *enroller) commands(client kubernetes.Interface, results []fleet.Enrollment) func(fleet.EnrollOptions) string {
	var published bootstrap.Command
	seen := map[string]fleet.Member{}
	if slices.ContainsFunc(results, func(r fleet.Enrollment) bool { return errors.Is(r.Err, fleet.ErrUnreachable) }) {
		published, _ = bootstrap.CommandFor(e.cmd.Context(), client, tokens.Token{})
		members, _ := fleet.List(e.cmd.Context(), client, fleet.CertificatePart, fleet.ClusterPart)
		for _, m := range members {
			seen[m.Name] = m
		}
	}
	return func(opts fleet.EnrollOptions) string { return commandFor(opts, seen[opts.Cluster], published) }
}

func commandFor(opts fleet.EnrollOptions, seen fleet.Member, published bootstrap.Command) string {
	if seen.Cluster == nil {
		return ""
	}
	if c := seen.Certificate; c != nil && time.Now().After(c.NotAfter) && seen.Cluster.Ready.Status != metav1.ConditionTrue {
		opts.Agent.Image = cmp.Or(opts.Agent.Image, cmp.Or(seen.Agent, &fleet.Agent{}).Image, "IMAGE")
		return "what this prints on the control plane: " + shell.Join(append([]string{"karmada-bootstrap", "invite", opts.Cluster, "--rejoin", "--deploy"}, opts.Agent.Args()...)...)
	}
	var lines []string
	add := func(verb string, args ...string) {
		lines = append(lines, shell.Join(append([]string{"karmada-bootstrap", "member", verb}, args...)...))
	}
	renew, deploy := (member.Options{Namespace: opts.Agent.Namespace}).Args(), opts.Agent.Args()
	changes := len(deploy) > len(renew)
	switch agent := agentcsr.Agent(*cmp.Or(seen.Agent, &fleet.Agent{})); {
	case opts.Endpoint != "":
		add("renew", append(renew, "--endpoint", opts.Endpoint)...)
	case seen.Agent == nil && changes:
		// An upgrade is no reason to move an agent of which nothing is known.
	case agent.ShouldMove(published.Info.Server):
		add("renew", append(renew, "--endpoint", published.Info.Server)...)
	case !slices.Equal(agent.CAs, agentcsr.Fingerprints(published.Info.CA)), seen.Certificate == nil, time.Until(seen.Certificate.NotAfter) < 30*24*time.Hour:
		add("renew", renew...)
	}
	if changes || lines == nil {
		add("deploy", deploy...)
	}
	return strings.Join(lines, " && ")
}

func withEnrollHints(err error, item enrolled, hasKubeconfig bool) error {
	again := "karmada-bootstrap enroll " + item.Cluster
	if hasKubeconfig {
		again += " --member-kubeconfig FILE"
	}
	reach := "pass --member-kubeconfig"
	if item.Command != "" {
		reach = "pass a --member-kubeconfig that works, or on the member run " + item.Command
	}
	return withHints(err,
		hint{fleet.ErrUnreachable, reach},
		hint{fleet.ErrNotJoined, "pass --member-kubeconfig, or use `karmada-bootstrap invite " + item.Cluster + "`"},
		hint{fleet.ErrTaken, "if this cluster is to take the other's place, as after a rebuild, pass --rejoin"},
		hint{rbac.ErrOtherUser, "another cluster has just enrolled under this name; `karmada-bootstrap member leave --member-only` clears this one"},
		hint{rbac.ErrRemoved, "if the cluster is to be a member again, pass --rejoin"},
		hint{member.ErrNoImage, "pass --agent-image"},
		hint{member.ErrOtherNamespace, "leave out -n"},
		hint{member.ErrOtherAgent, "check --member-kubeconfig; `karmada-bootstrap member leave` on that cluster removes its agent"},
		hint{member.ErrForeignAgent, "change the agent with the tool that installed it. Under GitOps, `karmada-bootstrap member renew [--endpoint URL]` on the member gives it new CAs or a new address. " +
			"To hand it over, remove it with that tool, which leaves its workloads, and enroll again"},
		podHint(err, again),
		hint{member.ErrNotReady, "`karmada-bootstrap doctor --member` on the member says more"},
		hint{join.ErrForeignSecret, "leave that Secret alone, and give the agent a namespace of its own with -n"},
		hint{join.ErrNotMember, "name the member with --member-kubeconfig or --member-context"},
		hint{join.ErrAlreadyMember, "enroll it under the name that it has"},
		hint{join.ErrUnproven, "`karmada-bootstrap init --endpoint URL --ca-file FILE` publishes others, and --endpoint gives this member an address of its own"},
		hint{join.ErrNotIssued, "`karmada-bootstrap doctor` says why"})
}
