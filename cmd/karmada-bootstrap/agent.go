package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/fleet"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/bulk"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func agentCommand() *cobra.Command {
	return group("agent", "List members, and give or take their rights", agentList(), agentAdd(), agentRemove(), agentPrune())
}

func agentList() *cobra.Command {
	return lister(&cobra.Command{
		Use: "list [NAME...]", Aliases: []string{"get"}, Args: cobra.ArbitraryArgs, ValidArgsFunction: completeClusters,
		Short: "Show each agent's rights, health, invitation and certificate",
		Long: `Show each agent's rights, health, invitation and certificate; -o wide adds its image and endpoint.

The certificate, the image and the endpoint are the last that "enroll" found, or that an approver
saw within the hour for which Kubernetes keeps a CSR. The heartbeat is by the member's clock.
CLUSTER says whether Karmada has a Cluster of that name. The rights are "unbound" while they wait for
an invitation to be used, and "removed" after "agent remove". A name is listed until its namespace is gone.`,
		Example: `  karmada-bootstrap agent list
  karmada-bootstrap agent list member1 -o yaml`,
	}, listAgents)
}

func agentAdd() *cobra.Command {
	cmd := &cobra.Command{
		Use: "add NAME...", Short: "Give agents their rights, or bring them up to date",
		Long: `Give each cluster's agent its rights. They stay with the user who has them.

An agent that joined with an invitation has a user name of its own, which is in its 403s:
system:karmada:agent:NAME:ID. If the control plane has lost that, give it in place of NAME.
Without --update-cluster, that right is taken away again.`,
		Example: `  karmada-bootstrap agent add member1
  karmada-bootstrap agent add member1 --update-cluster`,
	}
	var opts rbac.AgentOptions
	clusterNamespaceFlag(cmd, &opts.ClusterNamespace)
	updateClusterFlag(cmd, &opts.UpdateCluster)
	cmd.Flags().BoolVar(&opts.Restore, "restore", false, "undo a removal, so that the old certificate has its rights again")
	run := agentFlags(cmd, rbac.ValidateClusterName)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		return withHints(run(args, func(names ...string) workflow.Task { return rbac.Agents(opts, names...) }),
			hint{rbac.ErrRemoved, "`karmada-bootstrap invite NAME` admits the cluster with a new certificate. For an agent that has joined since, give the user name in its 403s. Only if the removal was a mistake, pass --restore"},
			hint{rbac.ErrOtherUser, "`karmada-bootstrap doctor --cluster-name NAME` says whether that agent is running. A rebuilt member needs `karmada-bootstrap invite NAME --rejoin`. Only if this user is the member's real agent, pass --restore"})
	}
	return cmd
}

func agentRemove() *cobra.Command {
	cmd := &cobra.Command{
		Use: "remove NAME...", Short: "Shut members out for good",
		Long: `Cancel each name's invitation, delete its agent's rights, whoever gave them, and record the
removal. Its certificate then gets no rights again, unless "agent add --restore" gives them.
An invitation can admit the cluster anew. Its Cluster and its workloads stay.

A watch that the agent has open goes on delivering, for up to an hour. To end it,
restart every replica of karmada-apiserver.

For a member that is gone for good, --delete-cluster deletes the Cluster too.
A member that still runs leaves by itself, with "member leave".`,
		Example: `  karmada-bootstrap agent remove member1
  karmada-bootstrap agent remove member1 --delete-cluster --dry-run`,
	}
	var opts fleet.RemoveOptions
	clusterNamespaceFlag(cmd, &opts.ClusterNamespace)
	cmd.Flags().BoolVar(&opts.DeleteCluster, "delete-cluster", false, "also delete the Cluster, which must not be Ready")
	cmd.Flags().BoolVar(&opts.DeleteWorkloads, "delete-workloads", false, "go on although workloads are placed on the cluster")
	cmd.Flags().DurationVar(&opts.Wait, "wait", 2*time.Minute, "how long to wait for Karmada to finish deleting the Cluster; 0 not to wait")
	// A reserved name can have been registered by other means, and must be removable.
	run := agentFlags(cmd, func(name string) error {
		_, err := rbac.RemoveAgents(rbac.AgentOptions{}, name).Objects()
		return err
	})
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if !opts.DeleteCluster && (opts.DeleteWorkloads || cmd.Flags().Changed("wait")) {
			return usagef("--delete-workloads and --wait need --delete-cluster")
		}
		return withHints(run(args, func(names ...string) workflow.Task { return fleet.Remove(opts, names...) }),
			hint{fleet.ErrUnknown, "nothing was changed; `karmada-bootstrap agent list` has the names. To shut out the certificate of a member that has left no trace, give its user name, system:karmada:agent:NAME"},
			hint{fleet.ErrWorkloads, "nothing was changed; pass --delete-workloads to go on"},
			hint{fleet.ErrStillReady, "run `karmada-bootstrap member leave` on it; or shut it out without --delete-cluster, and run this again once it is not Ready, in about a minute"})
	}
	return cmd
}

func agentPrune() *cobra.Command {
	cmd := &cobra.Command{
		Use: "prune", Short: "Delete the rights of members that have left, or never joined", Args: cobra.NoArgs,
		Long: `Delete the rights and Leases of each member that has neither a Cluster nor an execution
namespace, as "karmadactl unregister" leaves them. A member that is yet to join is kept, unless
--all is given. Unlike "agent remove", this shuts nobody out: the name can register again.`,
		Example: `  karmada-bootstrap agent prune
  karmada-bootstrap agent prune --all --dry-run`,
	}
	conn, r := karmadaFlags(cmd), runnerFlags(cmd)
	all := cmd.Flags().Bool("all", false, "take every name that has no Cluster, with its invitation and its execution namespace")
	cmd.RunE = func(*cobra.Command, []string) error {
		if *all {
			return r.runOn(conn, fleet.Prune(), workflow.All())
		}
		return r.runOn(conn, fleet.Prune())
	}
	return cmd
}

func updateClusterFlag(cmd *cobra.Command, value *bool) {
	cmd.Flags().BoolVar(value, "update-cluster", false, "let the agent update its own Cluster, as it must to change its region or zone")
}

// agentFlags declares what add and remove share, and returns the function that runs their task.
func agentFlags(cmd *cobra.Command, check func(string) error) func(args []string, task func(...string) workflow.Task) error {
	conn, r, readClusters := karmadaFlags(cmd), runnerFlags(cmd), rowsFlag(cmd, check, false)
	concurrency := cmd.Flags().Int("concurrency", 16, "most requests in flight")
	return func(args []string, task func(...string) workflow.Task) error {
		rows, err := readClusters(args)
		if err != nil {
			return err
		}
		return r.runOn(conn, task(namesOf(rows)...), workflow.Concurrency(*concurrency))
	}
}

// agentRow is one item of agent list.
type agentRow struct {
	Name string `json:"name"`
	*fleet.Rights
	// Cluster is present, absent or unknown.
	Cluster     string                 `json:"cluster"`
	Ready       metav1.ConditionStatus `json:"ready,omitempty"`
	Heartbeat   *time.Time             `json:"heartbeat,omitempty"`
	Invitation  *fleet.Invitation      `json:"invitation,omitempty"`
	Certificate *fleet.Certificate     `json:"certificate,omitempty"`
	Agent       *fleet.Agent           `json:"agent,omitempty"`
}

// unknown stands for what the caller may not read, or nobody has recorded.
const unknown = "unknown"

func listAgents(cmd *cobra.Command, client kubernetes.Interface, f format) error {
	members, err := fleet.List(cmd.Context(), client)
	// The rights are worth showing to a caller who may read nothing else.
	var unread fleet.Unread
	if err != nil && !errors.As(err, &unread) {
		return err
	}
	if err := cmp.Or(unread[fleet.RightsPart], cmd.Context().Err()); err != nil {
		return err
	}
	for _, failure := range unread.Unwrap() {
		warn(cmd, "some columns are unknown: "+printable(failure.Error()))
	}
	names := cmd.Flags().Args()
	rows, missing := []agentRow{}, sets.New(names...)
	for _, m := range members {
		row := agentRow{m.Name, m.Rights, "absent", "", m.Heartbeat, m.Invitation, m.Certificate, m.Agent}
		if m.Cluster != nil {
			row.Cluster, row.Ready = "present", m.Cluster.Ready.Status
		} else if unread[fleet.ClusterPart] != nil {
			row.Cluster = unknown
		}
		if m.Rights != nil && (len(names) == 0 || missing.Has(m.Name)) {
			rows = append(rows, row)
			missing.Delete(m.Name)
		}
	}
	header := []string{"NAME", "CLUSTER", "RIGHTS", "READY", "HEARTBEAT", "INVITATION", "CERT-EXPIRES", "CERT-ISSUER"}
	if f == wideFormat {
		header = append(header, "IMAGE", "ENDPOINT")
	}
	var notFound error
	if missing.Len() > 0 {
		notFound = fmt.Errorf("no agent is named %s", bulk.Some(sets.List(missing)))
		if len(rows) == 0 {
			return notFound
		}
	}
	return cmp.Or(printList(cmd.OutOrStdout(), f, rows, header, func(row agentRow) []string { return row.cells(unread)[:len(header)] }), notFound)
}

// cells tells "none" from "unknown" by the parts that could not be listed.
func (r agentRow) cells(unread fleet.Unread) []string {
	missing := func(part fleet.Part) string {
		if unread[part] != nil {
			return unknown
		}
		return "none"
	}
	ready := cmp.Or(string(r.Ready), missing(fleet.ClusterPart))
	heartbeat, invitation, expires, issuer := missing(fleet.HeartbeatPart), missing(fleet.InvitationPart), unknown, unknown
	if r.Heartbeat != nil {
		heartbeat = humanDuration(time.Since(*r.Heartbeat)) + " ago"
	}
	if status := r.Invitation; status != nil {
		invitation = string(status.State)
		if status.State == fleet.Open && !status.Expires.IsZero() {
			invitation += " for " + humanDuration(time.Until(status.Expires))
		}
		if status.Rejoin {
			invitation += " (rejoin)"
		}
	}
	if c := r.Certificate; c != nil {
		expires, issuer = timeLeft(c.NotAfter), c.Issuer
		if c.IssuerKeyID != "" {
			issuer += fmt.Sprintf(" (key %.8s)", c.IssuerKeyID)
		}
	}
	agent := cmp.Or(r.Agent, &fleet.Agent{})
	endpoint := cmp.Or(agent.Endpoint, unknown)
	if agent.OwnEndpoint {
		endpoint += " (own)"
	}
	return []string{r.Name, r.Cluster, r.summary(), ready, heartbeat, invitation, expires, issuer, cmp.Or(agent.Image, unknown), endpoint}
}

// summary is the column RIGHTS.
func (r agentRow) summary() string {
	var parts []string
	add := func(label string, lines []string) {
		if len(lines) > 1 {
			parts = append(parts, fmt.Sprintf("%s: %s, and %d more", label, lines[0], len(lines)-1))
		} else if len(lines) == 1 {
			parts = append(parts, label+": "+lines[0])
		}
	}
	if r.Removed {
		parts = append(parts, "removed")
	}
	add("lacking", r.Lacks)
	add("too wide", r.Excess)
	switch {
	case len(parts) > 0:
		return strings.Join(parts, "; ")
	case r.User == "":
		return "unbound"
	}
	return "complete"
}
