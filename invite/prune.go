package invite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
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
// is kept. The task does nothing until it is run.
func Prune() workflow.Task {
	return workflow.Func(PruneTask, func(ctx context.Context, step *workflow.Step) error {
		left, err := departed(ctx, step)
		if err != nil || len(left) == 0 {
			return err
		}
		pruneErr := deleteRights(ctx, step, left)
		// Also a run that has failed or was interrupted may have taken a new member's rights.
		detached, stop := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
		defer stop()
		gone, err := restoreReturned(detached, step, left)
		if err := errors.Join(pruneErr, err); err != nil {
			return err
		}
		return deleteLeases(ctx, step, gone)
	}).WithPermissions(slices.Concat(rightsPermissions(), allowOn("delete", rbacv1.GroupName, "clusterroles roles"), allow("list", clusters.Ref("")), leasePermissions())...)
}

// deleteRights leaves what is in the execution namespace. That goes with the namespace, unless it is a new member's.
func deleteRights(ctx context.Context, step *workflow.Step, left []rbac.AgentStatus) error {
	var objs []workflow.Object
	for _, agent := range left {
		meta := metav1.ObjectMeta{Name: karmada.AgentRole(agent.Name)}
		objs = append(objs, &rbacv1.ClusterRole{ObjectMeta: meta}, &rbacv1.ClusterRoleBinding{ObjectMeta: meta})
		bindings, err := agentuser.SecretBindings(ctx, step.Client, agent.Name)
		if err != nil {
			return err
		}
		meta.Name += karmada.SecretRoleSuffix
		holding := sets.New(cmp.Or(agent.ClusterNamespace, karmada.ClusterNamespace))
		for _, binding := range bindings {
			holding.Insert(binding.Namespace)
		}
		for _, meta.Namespace = range sets.List(holding) {
			objs = append(objs, &rbacv1.Role{ObjectMeta: meta}, &rbacv1.RoleBinding{ObjectMeta: meta})
		}
	}
	_, err := step.Remove(ctx, []workflow.Task{workflow.Objects(PruneTask, objs...)}, workflow.All())
	return err
}

// restoreReturned gives their rights back to the names that were admitted again meanwhile, and returns the others.
// Whoever admits a name makes its namespace first, so it has either been seen here or finds the rights missing.
func restoreReturned(ctx context.Context, step *workflow.Step, left []rbac.AgentStatus) (gone []string, err error) {
	active, err := activeNamespaces(ctx, step)
	if err != nil {
		return nil, err
	}
	for _, agent := range left {
		if !active.Has(karmada.ExecutionPrefix + agent.Name) {
			gone = append(gone, agent.Name)
			continue
		}
		step.Warnf("%s was admitted again meanwhile, and keeps its rights", agent.Name)
		opts := rbac.AgentOptions{ClusterNamespace: agent.ClusterNamespace, UpdateCluster: agent.UpdateCluster, Unbound: true}
		_, err := step.Run(ctx, []workflow.Task{bootstrap.Agents(opts, cmp.Or(agent.User, agent.Name))})
		if errors.Is(err, rbac.ErrOtherUser) {
			_, err = step.Run(ctx, []workflow.Task{bootstrap.Agents(opts, agent.Name)})
		}
		if err != nil {
			return nil, fmt.Errorf("%s was admitted again meanwhile, and may lack its rights: %w", agent.Name, err)
		}
	}
	return gone, nil
}

func activeNamespaces(ctx context.Context, step *workflow.Step) (sets.Set[string], error) {
	active := sets.New[string]()
	return active, workflow.Do(ctx, "list", namespaces, func() error {
		return request.EachItem(ctx, request.Once(step.Client).CoreV1().Namespaces().List, func(item runtime.Object) {
			if namespace := item.(*corev1.Namespace); namespace.DeletionTimestamp == nil {
				active.Insert(namespace.Name)
			}
		})
	})
}

func departed(ctx context.Context, step *workflow.Step) ([]rbac.AgentStatus, error) {
	agents, err := rbac.ListAgents(ctx, step.Client)
	if err != nil {
		return nil, err
	}
	// Namespaces are read after rights, since they are created before them.
	active, err := activeNamespaces(ctx, step)
	if err != nil {
		return nil, err
	}
	var left []rbac.AgentStatus
	for _, agent := range agents {
		if agent.Cluster == rbac.ClusterUnknown {
			return nil, errors.Join(errors.New("cannot tell who has left, since Clusters cannot be listed"), clusters.Probe(ctx, step.Client))
		}
		// Rights can have any name, and only a cluster's can be removed as an agent's.
		_, invalid := rbac.RemoveAgents(rbac.AgentOptions{}, agent.Name).Objects()
		onlyRecorded := agent.Removed && agent.ClusterNamespace == "" && len(agent.Excess) == 0
		if agent.Cluster == rbac.ClusterAbsent && !active.Has(karmada.ExecutionPrefix+agent.Name) && invalid == nil && !onlyRecorded {
			left = append(left, agent)
		}
	}
	return left, nil
}

// deleteLeases deletes the agents' heartbeats and their leader election Leases.
func deleteLeases(ctx context.Context, step *workflow.Step, names []string) error {
	for _, kind := range []struct{ namespace, prefix string }{{karmada.ClusterNamespace, ""}, {karmada.SystemNamespace, karmada.LeaderLeasePrefix}} {
		wanted := sets.New[string]()
		for _, name := range names {
			wanted.Insert(kind.prefix + name)
		}
		var toDelete []deletion
		leases := request.Once(step.Client).CoordinationV1().Leases(kind.namespace)
		err := workflow.Do(ctx, "list", leaseRef(kind.namespace, ""), func() error {
			toDelete = nil
			return request.EachItem(ctx, leases.List, func(item runtime.Object) {
				if lease := item.(*coordinationv1.Lease); wanted.Has(lease.Name) {
					toDelete = append(toDelete, deletion{ref: leaseRef(kind.namespace, lease.Name), uid: lease.UID})
				}
			})
		})
		if err != nil {
			return err
		}
		if err := deleteAll(ctx, step, leases.Delete, toDelete); err != nil {
			return err
		}
	}
	return nil
}

func leasePermissions() []workflow.Permission {
	return slices.Concat(allow("list delete", leaseRef(karmada.ClusterNamespace, "")), allow("list delete", leaseRef(karmada.SystemNamespace, "")))
}
