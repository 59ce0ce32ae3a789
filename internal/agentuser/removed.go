package agentuser

import (
	"context"
	"maps"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// RecordName names the ClusterRole that lists the removed users, and its binding to
// all agents. The role grants only [Mark], which no server serves. It is a role so
// that the generator's admission policy, and an agent that has no rights left, can
// both look a name up by asking the authorizer.
const RecordName = "karmada-bootstrap:removed-agents"

// Mark is the right that agents have on each name in the record.
var Mark = workflow.Permission{Verb: "match", Group: "karmada-bootstrap", Resource: "removed-agents"}

// ReadPermission is what [ReadRemoved] needs.
var ReadPermission = workflow.Permission{Verb: "get", Group: rbacv1.GroupName, Resource: "clusterroles", Name: RecordName}

// WritePermissions returns what [Remember] and [Removed.Forget] need. Holding the Mark itself saves the caller from needing escalate.
func WritePermissions() []workflow.Permission {
	return slices.Concat([]workflow.Permission{Mark},
		api.Needs[*rbacv1.ClusterRole]("", "", "create"), api.Needs[*rbacv1.ClusterRole]("", RecordName, "get", "update"),
		api.Needs[*rbacv1.ClusterRoleBinding]("", "", "create"), api.Needs[*rbacv1.ClusterRoleBinding]("", RecordName, "get", "update"))
}

// MarkRule returns the rule that marks these users. With none, it marks all.
func MarkRule(users ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: []string{Mark.Verb}, APIGroups: []string{Mark.Group}, Resources: []string{Mark.Resource}, ResourceNames: users}
}

// Removed has, for each cluster, the users that were removed or replaced, the latest last.
// From a removal until the next admission, it also has the cluster's own name.
type Removed map[string][]string

// RemovedIn reads the rules of the record. It ignores wildcards, and any other rule.
func RemovedIn(rules []rbacv1.PolicyRule) Removed {
	removed := Removed{}
	for _, rule := range rules {
		if slices.Contains(rule.APIGroups, Mark.Group) {
			removed.add(rule.ResourceNames)
		}
	}
	return removed
}

// ReadRemoved reads the record. Most control planes have none.
func ReadRemoved(ctx context.Context, client kubernetes.Interface) (Removed, error) {
	role, err := api.Find[*rbacv1.ClusterRole](ctx, client, "", RecordName)
	if role == nil {
		return Removed{}, err
	}
	return RemovedIn(role.Rules), nil
}

// Has reports whether a user, or a cluster, is in the record.
func (r Removed) Has(name string) bool {
	cluster, _ := Split(name)
	return slices.Contains(r[cluster], name)
}

// Latest returns the cluster's user who was removed last, or Karmada's user name.
func (r Removed) Latest(cluster string) string {
	for _, name := range slices.Backward(r[cluster]) {
		if name != cluster {
			return name
		}
	}
	return Standard(cluster)
}

func (r Removed) add(names []string) {
	for _, name := range names {
		if cluster, _ := Split(name); !r.Has(name) {
			r[cluster] = append(r[cluster], name)
		}
	}
}

// Remember adds users and clusters to the record.
func Remember(ctx context.Context, step *workflow.Step, names ...string) error {
	return edit(ctx, step, func(r Removed) { r.add(names) })
}

// Forget takes those of the names that r has off the record.
func (r Removed) Forget(ctx context.Context, step *workflow.Step, names ...string) error {
	if !slices.ContainsFunc(names, r.Has) {
		return nil
	}
	return edit(ctx, step, func(live Removed) {
		for _, name := range names {
			cluster, _ := Split(name)
			live[cluster] = slices.DeleteFunc(live[cluster], func(other string) bool { return other == name })
		}
	})
}

func edit(ctx context.Context, step *workflow.Step, change func(Removed)) error {
	meta := metav1.ObjectMeta{Name: RecordName}
	role := workflow.ObjectWithRule(RecordName, &rbacv1.ClusterRole{ObjectMeta: meta}, func(live, next *rbacv1.ClusterRole) ([]string, error) {
		removed := Removed{}
		if live != nil {
			removed = RemovedIn(live.Rules)
		}
		change(removed)
		var users []string
		for _, cluster := range slices.Sorted(maps.Keys(removed)) {
			users = append(users, removed[cluster]...)
		}
		next.Rules = nil
		if len(users) > 0 {
			next.Rules = []rbacv1.PolicyRule{MarkRule(users...)}
		}
		return nil, nil
	})
	binding := workflow.Objects(RecordName, &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: RecordName},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.GroupKind, Name: karmada.AgentGroup}},
	})
	// Undoing the run that happened to create the record must not take other removals with it.
	_, err := step.Run(ctx, []workflow.Task{role, binding}, workflow.Track(nil))
	return err
}
