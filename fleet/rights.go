package fleet

import (
	"cmp"
	"context"
	"maps"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/audit"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/roles"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
)

// Rights compares one agent's rights with the standard ones, which include the recorded rbac.AgentRules.
type Rights struct {
	// User has the rights. It is empty if they wait for an invitation to be used, or are missing.
	User string `json:"user,omitempty"`
	// Removed is true if the agent was shut out, and no other has been admitted. It then lacks nothing.
	Removed bool `json:"removed,omitempty"`
	// ClusterNamespace is where its Secret role is, and empty if it has none.
	ClusterNamespace string `json:"clusterNamespace"`
	// UpdateCluster is true if it has the right of that name in rbac.AgentOptions.
	UpdateCluster bool `json:"updateCluster,omitempty"`
	// Lacks has a line for each standard right that is not granted.
	Lacks []string `json:"lacks,omitempty"`
	// Excess has a line for each thing that the agent's six objects grant beyond
	// them. UpdateCluster, and writing events in events.k8s.io, count as standard.
	Excess []string `json:"excess,omitempty"`
}

// agents is all the RBAC of a control plane, with what it is compared with.
type agents struct {
	roles.Set
	added   *roles.Added
	removed agentuser.Removed
}

func readAgents(ctx context.Context, client kubernetes.Interface) (*agents, error) {
	all, err := audit.ReadRBAC(ctx, client)
	if err != nil {
		return nil, err
	}
	record, err := choices.Read(ctx, client)
	// The rights are worth showing to a caller who may list RBAC and nothing else.
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	// With no subject to check, this cannot fail.
	recorded, _ := record.Settings()
	added, err := audit.AgentRules(recorded)
	if err != nil {
		return nil, err
	}
	return &agents{all, (*roles.Added)(added), agentuser.RemovedIn(all.Roles[roles.Key{Name: agentuser.RecordName}])}, nil
}

// names returns each name that has [Rights], with the sorted namespaces that hold its Secret role or binding.
func (a *agents) names(registered map[string]clusters.Cluster) map[string][]string {
	namespaces := map[string][]string{}
	for name, cluster := range registered {
		if cluster.Spec.SyncMode == karmada.PullMode {
			namespaces[name] = nil
		}
	}
	for name := range a.removed {
		if a.removed.Has(name) {
			namespaces[name] = nil
		}
	}
	for _, key := range slices.AppendSeq(slices.Collect(maps.Keys(a.Roles)), maps.Keys(a.Bindings)) {
		cluster, row := roles.SplitName(key.Name)
		if row < 0 {
			continue
		}
		found := namespaces[cluster]
		at, known := slices.BinarySearch(found, key.Namespace)
		if row == roles.SecretRole && key.Namespace != "" && !known {
			found = slices.Insert(found, at, key.Namespace)
		}
		namespaces[cluster] = found
	}
	return namespaces
}

func (a *agents) rights(cluster string, namespaces []string, registered bool) *Rights {
	r := &Rights{}
	for _, key := range agentuser.Deciding(cluster) {
		r.User = cmp.Or(r.User, a.removed.Holder(cluster, a.Bindings[key].Subjects))
	}
	r.Removed = r.User == "" && a.removed.Has(cluster)
	r.ClusterNamespace = cmp.Or(namespaces...)
	if slices.Contains(namespaces, karmada.ClusterNamespace) {
		r.ClusterNamespace = karmada.ClusterNamespace
	}
	standard := roles.Agent{Namespace: cmp.Or(r.ClusterNamespace, karmada.ClusterNamespace), Added: a.added}.Roles(cluster)
	for _, namespace := range namespaces {
		if namespace != r.ClusterNamespace {
			say(&r.Excess, "Role", roles.Key{Namespace: namespace, Name: standard[roles.SecretRole].Name}, "a second Secret role, beside that in "+r.ClusterNamespace)
		}
	}
	for _, want := range standard {
		key := roles.Key{Namespace: want.Namespace, Name: want.Name}
		a.compareRole(r, cluster, key, want.Rules)
		a.compareBinding(r, key)
	}
	slices.Sort(r.Lacks)
	slices.Sort(r.Excess)
	if r.Removed {
		r.Lacks = nil
	} else if registered && r.User == "" && len(r.Lacks) == 0 {
		r.Lacks = []string{"its roles are bound to no agent"}
	}
	return r
}

func (a *agents) compareRole(r *Rights, cluster string, key roles.Key, want []rbacv1.PolicyRule) {
	live, exists := a.Roles[key]
	if !exists {
		say(&r.Lacks, "Role", key, "missing")
	}
	if !exists || rules.Equal(live, want) {
		return
	}
	say(&r.Lacks, "Role", key, rules.Lines(rules.Missing(live, want))...)
	if key.Namespace == "" {
		update := rules.One("update", karmada.ClusterGroup, "clusters", cluster)
		r.UpdateCluster = rules.Lists(live, update) && !rules.Lists(want, update)
		want = append(slices.Concat(want, roles.Accepted()), update)
	}
	say(&r.Excess, "Role", key, rules.Lines(rules.Missing(want, live))...)
}

func (a *agents) compareBinding(r *Rights, key roles.Key) {
	const kind = "RoleBinding"
	live, exists := a.Bindings[key]
	switch {
	case !exists:
		say(&r.Lacks, kind, key, "missing")
	case live.Role != key:
		say(&r.Lacks, kind, key, "does not bind "+audit.Describe("Role", key))
		say(&r.Excess, kind, key, "binds "+audit.Describe("Role", live.Role))
	case r.User != "" && !slices.Contains(live.Subjects, roles.User(r.User)):
		say(&r.Lacks, kind, key, "does not name the agent")
	}
	for _, subject := range live.Subjects {
		if subject != roles.User(r.User) {
			say(&r.Excess, kind, key, "also names "+subject.Kind+" "+subject.Name)
		}
	}
}

func say(lines *[]string, kind string, key roles.Key, texts ...string) {
	for _, text := range texts {
		*lines = append(*lines, audit.Describe(kind, key)+": "+text)
	}
}
