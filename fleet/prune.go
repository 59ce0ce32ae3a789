package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/bulk"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/roles"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Prune returns the task [PruneTask], which deletes the rights and Leases of
// members that have left, as `karmadactl unregister` leaves them behind. With
// those rights, a departed agent's certificate could register again. It shuts
// nobody out, and forgets no removal.
//
// A member has left if it has neither a Cluster nor an execution namespace, which
// Karmada deletes with the Cluster. One that is yet to join has the namespace, and
// is kept. In a run with workflow.All, every name that has no Cluster goes, with its
// invitation and its execution namespace. The task does nothing until it is run.
func Prune() workflow.Task {
	// To give rights back takes all that rbac.Agents needs.
	needs := slices.Concat(ListPermissions(RightsPart, ClusterPart), leasePermissions(), roles.Needs("get list create update delete", "", "namespaces"),
		roles.Needs("list", karmada.WorkGroup, "works"), api.Needs[*corev1.Secret](metav1.NamespaceSystem, "", "list", "delete"),
		roles.Needs("get create update delete", rbacv1.GroupName, roles.AllKinds), roles.Needs("escalate bind", rbacv1.GroupName, "clusterroles roles"))
	return workflow.Func(PruneTask, func(ctx context.Context, step *workflow.Step) error {
		left, err := departed(ctx, step)
		if err != nil || len(left) == 0 {
			return err
		}
		pruneErr := deleteRights(ctx, step, left)
		// Also a run that has failed or was interrupted may have taken a new member's rights.
		detached, stop := bulk.Finish(ctx)
		defer stop()
		gone, err := restoreReturned(detached, step, left)
		if err := errors.Join(pruneErr, err); err != nil {
			return err
		}
		return deleteLeases(ctx, step, gone)
	}).WithPermissions(needs...)
}

func departed(ctx context.Context, step *workflow.Step) ([]Member, error) {
	members, err := List(ctx, step.Client, RightsPart, ClusterPart)
	if err != nil {
		return nil, fmt.Errorf("cannot tell who has left: %w", err)
	}
	// Namespaces are read after rights, since they are created before them.
	active, err := activeNamespaces(ctx, step)
	if err == nil && step.All {
		err = abandon(ctx, step, members, active)
	}
	return slices.DeleteFunc(members, func(m Member) bool {
		if m.Cluster != nil || active[karmada.ExecutionPrefix+m.Name] != nil {
			return true
		}
		// Rights can have any name, and only a cluster's can be removed as an agent's.
		_, invalid := rbac.AgentObjects(rbac.AgentOptions{}, m.Name)
		onlyRecorded := m.Rights.Removed && m.Rights.ClusterNamespace == "" && len(m.Rights.Excess) == 0
		return invalid != nil || onlyRecorded
	}), err
}

// activeNamespaces returns those that are not being deleted, by name.
func activeNamespaces(ctx context.Context, step *workflow.Step) (map[string]*corev1.Namespace, error) {
	active := map[string]*corev1.Namespace{}
	return active, api.List(ctx, step.Client, "", metav1.ListOptions{}, func(namespace *corev1.Namespace) {
		if namespace.DeletionTimestamp == nil {
			active[namespace.Name] = namespace
		}
	})
}

// abandon cancels the invitations of the names that have no Cluster, and deletes their
// execution namespaces, which it also takes out of active. They then count as having left.
func abandon(ctx context.Context, step *workflow.Step, members []Member, active map[string]*corev1.Namespace) error {
	known, joined := sets.New[string](), sets.New[string]()
	for _, m := range members {
		known.Insert(m.Name)
		if m.Cluster != nil {
			joined.Insert(m.Name)
		}
	}
	invitations, err := invitation.List(ctx, step.Client, invitation.ClusterLabel)
	if err != nil {
		return err
	}
	if err := invitation.Cancel(ctx, step, slices.DeleteFunc(invitations, func(s invitation.Stored) bool { return joined.Has(s.Cluster) })); err != nil {
		return err
	}
	var toDelete []bulk.Deletion
	for _, name := range slices.Sorted(maps.Keys(active)) {
		namespace := active[name]
		cluster, isExecution := strings.CutPrefix(name, karmada.ExecutionPrefix)
		if !isExecution || joined.Has(cluster) || !known.Has(cluster) && namespace.Labels[workflow.ManagedLabel] == "" {
			continue
		}
		works, err := clusters.Works(ctx, step.Client, cluster)
		if err != nil {
			return err
		}
		// An agent that still runs would delete their workloads.
		if len(works) > 0 {
			step.Record(workflow.Entry{Ref: api.Ref(namespace), Action: workflow.Kept, Note: "it holds Works"})
			continue
		}
		toDelete = append(toDelete, bulk.Deletion{Object: namespace})
		delete(active, name)
	}
	return bulk.Delete(ctx, step, toDelete)
}

func deleteRights(ctx context.Context, step *workflow.Step, left []Member) error {
	var names []string
	for _, m := range left {
		names = append(names, m.Name)
	}
	secretBindings, err := roles.SecretBindings(ctx, step.Client, names...)
	if err != nil {
		return err
	}
	var objs []workflow.Object
	for _, m := range left {
		all := roles.Agent{Namespace: cmp.Or(m.Rights.ClusterNamespace, karmada.ClusterNamespace)}.Everywhere(m.Name, secretBindings[m.Name])
		// The work role goes with the execution namespace, unless that is a new member's.
		objs = append(objs, slices.DeleteFunc(all, func(obj workflow.Object) bool { return strings.HasSuffix(obj.GetName(), karmada.WorkRoleSuffix) })...)
	}
	_, err = step.Remove(ctx, []workflow.Task{workflow.Objects(PruneTask, objs...)}, workflow.All())
	return err
}

// restoreReturned gives their rights back to the names that were admitted again meanwhile, and returns the others.
// Whoever admits a name makes its namespace first, so it has either been seen here or finds the rights missing.
func restoreReturned(ctx context.Context, step *workflow.Step, left []Member) (gone []string, err error) {
	active, err := activeNamespaces(ctx, step)
	if err != nil {
		return nil, err
	}
	for _, m := range left {
		// A dry run has left the namespaces that it would delete.
		if step.DryRun || active[karmada.ExecutionPrefix+m.Name] == nil {
			gone = append(gone, m.Name)
			continue
		}
		step.Warnf("%s was admitted again meanwhile, and keeps its rights", m.Name)
		opts := rbac.AgentOptions{ClusterNamespace: m.Rights.ClusterNamespace, UpdateCluster: m.Rights.UpdateCluster, Unbound: true}
		_, err := step.Run(ctx, []workflow.Task{rbac.Agents(opts, cmp.Or(m.Rights.User, m.Name))})
		if errors.Is(err, rbac.ErrOtherUser) {
			_, err = step.Run(ctx, []workflow.Task{rbac.Agents(opts, m.Name)})
		}
		if err != nil {
			return nil, fmt.Errorf("%s was admitted again meanwhile, and may lack its rights: %w", m.Name, err)
		}
	}
	return gone, nil
}

// deleteLeases deletes the agents' heartbeats and their leader election Leases.
func deleteLeases(ctx context.Context, step *workflow.Step, names []string) error {
	wanted := sets.New(names...)
	for _, kind := range []struct{ namespace, prefix string }{{karmada.ClusterNamespace, ""}, {karmada.SystemNamespace, karmada.LeaderLeasePrefix}} {
		var toDelete []bulk.Deletion
		err := api.List(ctx, step.Client, kind.namespace, metav1.ListOptions{}, func(lease *coordinationv1.Lease) {
			if name, found := strings.CutPrefix(lease.Name, kind.prefix); found && wanted.Has(name) {
				// The Lease goes even if it has been renewed since.
				lease.ResourceVersion = ""
				toDelete = append(toDelete, bulk.Deletion{Object: lease})
			}
		})
		if err != nil {
			return err
		}
		if err := bulk.Delete(ctx, step, toDelete); err != nil {
			return err
		}
	}
	return nil
}

func leasePermissions() []workflow.Permission {
	return append(api.Needs[*coordinationv1.Lease](karmada.ClusterNamespace, "", "list", "delete"), api.Needs[*coordinationv1.Lease](karmada.SystemNamespace, "", "list", "delete")...)
}
