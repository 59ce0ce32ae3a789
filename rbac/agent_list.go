package rbac

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Presence says whether an agent's Cluster object exists.
type Presence string

// A Cluster is absent both before its agent first runs and after it is unregistered.
const (
	ClusterPresent Presence = "present"
	ClusterAbsent  Presence = "absent"
	ClusterUnknown Presence = "unknown" // the Cluster API could not be read
)

// AgentStatus compares one agent's rights with the standard ones, which include the recorded [AgentRules].
type AgentStatus struct {
	Name string `json:"name"`
	// User has the rights. It is empty if they wait for an invitation to be used, or are missing.
	User string `json:"user,omitempty"`
	// Removed is true if the agent was shut out, and no other has been admitted. It then lacks nothing.
	Removed bool `json:"removed,omitempty"`
	// ClusterNamespace is where its Secret role is, and empty if it has none.
	ClusterNamespace string   `json:"clusterNamespace"`
	Cluster          Presence `json:"cluster"`
	// UpdateCluster is true if it has the right of that name in [AgentOptions].
	UpdateCluster bool `json:"updateCluster,omitempty"`
	// Lacks has a line for each standard right that is not granted.
	Lacks []string `json:"lacks,omitempty"`
	// Excess has a line for each thing that the agent's six objects grant beyond
	// them. UpdateCluster, and writing events in events.k8s.io, count as standard.
	Excess []string `json:"excess,omitempty"`
}

// ListAgents returns, by name, every agent that has any of its six RBAC objects,
// whoever made them, every pull-mode Cluster whose agent has none, and every removed agent.
func ListAgents(ctx context.Context, client kubernetes.Interface) ([]AgentStatus, error) {
	inv, err := readInventory(ctx, client)
	if err != nil {
		return nil, err
	}
	record, err := choices.Read(ctx, client)
	if apierrors.IsForbidden(err) {
		klog.FromContext(ctx).V(2).Info("Cannot tell whether agent rules are recorded", "err", err)
	} else if err != nil {
		return nil, err
	}
	added, err := recordedRules(record.Of(choices.Generator))
	if err != nil {
		return nil, err
	}
	registered, clustersErr := clusters.List(ctx, client)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if clustersErr != nil {
		klog.FromContext(ctx).V(2).Info("Cannot tell which Clusters exist", "err", clustersErr)
	}

	namespaces := inv.agents()
	for name, cluster := range registered {
		if _, known := namespaces[name]; !known && cluster.Spec.SyncMode == "Pull" {
			namespaces[name] = nil
		}
	}
	removed := agentuser.RemovedIn(inv.roles[rbacRef("ClusterRole", "", agentuser.RecordName)])
	for name := range removed {
		if _, known := namespaces[name]; !known && removed.Has(name) {
			namespaces[name] = nil
		}
	}
	statuses := make([]AgentStatus, 0, len(namespaces))
	for _, name := range slices.Sorted(maps.Keys(namespaces)) {
		a := agent{cluster: name}
		for _, ref := range agentuser.Deciding(name) {
			a.user = cmp.Or(a.user, removed.Holder(name, inv.bindings[ref].subjects))
		}
		status := inv.compare(a, namespaces[name], added)
		status.User, status.Removed = a.user, a.user == "" && removed.Has(name)
		_, present := registered[name]
		if status.Removed {
			status.Lacks = nil
		} else if present && a.user == "" && len(status.Lacks) == 0 {
			status.Lacks = []string{"its roles are bound to no agent"}
		}
		if present {
			status.Cluster = ClusterPresent
		} else if clustersErr != nil {
			status.Cluster = ClusterUnknown
		}
		statuses = append(statuses, status)
	}
	return statuses, nil
}

// agents returns, for each agent in inv, the sorted namespaces that hold its Secret role or binding.
func (inv inventory) agents() map[string][]string {
	namespaces := map[string][]string{}
	for _, ref := range slices.AppendSeq(slices.Collect(maps.Keys(inv.roles)), maps.Keys(inv.bindings)) {
		cluster, row := splitRoleName(ref.Name)
		if row < 0 {
			continue
		}
		found := namespaces[cluster]
		if at, known := slices.BinarySearch(found, ref.Namespace); row == secretRole && ref.Namespace != "" && !known {
			found = slices.Insert(found, at, ref.Namespace)
		}
		namespaces[cluster] = found
	}
	return namespaces
}

func (inv inventory) compare(a agent, namespaces []string, added *AgentRules) AgentStatus {
	cluster, opts := a.cluster, AgentOptions{Rules: added}
	if len(namespaces) > 0 && !slices.Contains(namespaces, DefaultClusterNamespace) {
		opts.ClusterNamespace = namespaces[0]
	}
	status := AgentStatus{Name: cluster, Cluster: ClusterAbsent}
	if len(namespaces) > 0 {
		status.ClusterNamespace = opts.namespace()
	}
	standard := newInventory(opts.rights(a)...)
	opts.UpdateCluster = true
	widest := newInventory(opts.rights(a)...)
	say := func(lines *[]string, ref workflow.Ref, texts ...string) {
		for _, text := range texts {
			*lines = append(*lines, ref.String()+": "+text)
		}
	}

	for _, namespace := range namespaces {
		if namespace != opts.namespace() {
			say(&status.Excess, rbacRef("Role", namespace, opts.roles(cluster)[secretRole].name), "a second Secret role, beside that in "+opts.namespace())
		}
	}
	for ref, want := range standard.roles {
		if live, exists := inv.roles[ref]; !exists {
			say(&status.Lacks, ref, "missing")
		} else if !rules.Equal(live, want) {
			granted := rules.Expand(live)
			optional := rules.Without(rules.Expand(widest.roles[ref]), rules.Expand(want))
			status.UpdateCluster = status.UpdateCluster || len(optional) > 0 && len(rules.Without(optional, granted)) == 0
			say(&status.Lacks, ref, rules.Describe(rules.Uncovered(rules.Expand(want), granted))...)
			excess := rules.Uncovered(granted, rules.Expand(widest.roles[ref]))
			if ref.Namespace == "" {
				excess = rules.Uncovered(excess, rules.Expand(acceptedRules()))
			}
			say(&status.Excess, ref, rules.Describe(excess)...)
		}
	}
	for ref, want := range standard.bindings {
		live, exists := inv.bindings[ref]
		switch {
		case !exists:
			say(&status.Lacks, ref, "missing")
		case live.role != want.role:
			say(&status.Lacks, ref, "does not bind "+want.role.String())
			say(&status.Excess, ref, "binds "+live.role.String())
		case a.user != "" && !slices.Contains(live.subjects, user(a.user)):
			say(&status.Lacks, ref, "does not name the agent")
		}
		for _, subject := range live.subjects {
			if subject != user(a.user) {
				say(&status.Excess, ref, fmt.Sprintf("also names %s %s", subject.Kind, subject.Name))
			}
		}
	}
	slices.Sort(status.Lacks)
	slices.Sort(status.Excess)
	return status
}
