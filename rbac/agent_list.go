package rbac

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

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
// whoever made them, and every pull-mode Cluster whose agent has none.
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
	statuses := make([]AgentStatus, 0, len(namespaces))
	for _, name := range slices.Sorted(maps.Keys(namespaces)) {
		status := inv.compare(name, namespaces[name], added)
		if _, present := registered[name]; present {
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
	table := AgentOptions{}.roles("")
	for _, ref := range slices.AppendSeq(slices.Collect(maps.Keys(inv.roles)), maps.Keys(inv.bindings)) {
		rest, ours := strings.CutPrefix(ref.Name, prefix)
		cluster, suffix, _ := strings.Cut(rest, ":")
		row := slices.IndexFunc(table, func(role agentRole) bool { return role.name == prefix+":"+suffix })
		if !ours || row < 0 {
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

func (inv inventory) compare(cluster string, namespaces []string, added *AgentRules) AgentStatus {
	opts := AgentOptions{Rules: added}
	if len(namespaces) > 0 && !slices.Contains(namespaces, DefaultClusterNamespace) {
		opts.ClusterNamespace = namespaces[0]
	}
	status := AgentStatus{Name: cluster, Cluster: ClusterAbsent}
	if len(namespaces) > 0 {
		status.ClusterNamespace = opts.namespace()
	}
	standard := newInventory(opts.rights(cluster)...)
	opts.UpdateCluster = true
	widest := newInventory(opts.rights(cluster)...)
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
		case !slices.Contains(live.subjects, want.subjects[0]):
			say(&status.Lacks, ref, "does not name the agent")
		}
		for _, subject := range live.subjects {
			if subject != want.subjects[0] {
				say(&status.Excess, ref, fmt.Sprintf("also names %s %s", subject.Kind, subject.Name))
			}
		}
	}
	slices.Sort(status.Lacks)
	slices.Sort(status.Excess)
	return status
}
