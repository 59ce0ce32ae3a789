package invite

import (
	"context"
	"errors"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Prune returns the task [PruneTask], which deletes the rights and Leases of
// members that have left, as `karmadactl unregister` leaves them behind. With
// those rights, a departed agent's certificate could register again.
//
// A member has left if it has neither a Cluster nor an execution namespace, which
// Karmada deletes with the Cluster. One that is yet to join has the namespace, and
// is kept. The task does nothing until it is run.
func Prune() workflow.Task {
	// A task with no names is valid.
	needs, _ := workflow.Permissions([]workflow.Task{rbac.RemoveAgents(rbac.AgentOptions{})})
	return workflow.Func(PruneTask, func(ctx context.Context, step *workflow.Step) error {
		left, err := departed(ctx, step)
		if err != nil || len(left) == 0 {
			return err
		}
		if _, err := step.Run(ctx, []workflow.Task{rbac.RemoveAgents(rbac.AgentOptions{}, left...)}); err != nil {
			return err
		}
		return deleteLeases(ctx, step, left)
	}).WithPermissions(slices.Concat(needs, allow("list", clusters.Ref("")), allow("list", namespaces), leasePermissions())...)
}

func departed(ctx context.Context, step *workflow.Step) ([]string, error) {
	agents, err := rbac.ListAgents(ctx, step.Client)
	if err != nil {
		return nil, err
	}
	// Namespaces are read after rights, since they are created before them.
	active := sets.New[string]()
	err = workflow.Do(ctx, "list", namespaces, func() error {
		return request.EachItem(ctx, request.Once(step.Client).CoreV1().Namespaces().List, func(item runtime.Object) {
			if namespace := item.(*corev1.Namespace); namespace.DeletionTimestamp == nil {
				active.Insert(namespace.Name)
			}
		})
	})
	if err != nil {
		return nil, err
	}
	var left []string
	for _, agent := range agents {
		if agent.Cluster == rbac.ClusterUnknown {
			return nil, errors.Join(errors.New("cannot tell who has left, since Clusters cannot be listed"), clusters.Probe(ctx, step.Client))
		}
		// Rights can have any name, and only a cluster's can be removed as an agent's.
		_, invalid := rbac.RemoveAgents(rbac.AgentOptions{}, agent.Name).Objects()
		if agent.Cluster == rbac.ClusterAbsent && !active.Has(karmada.ExecutionPrefix+agent.Name) && invalid == nil {
			left = append(left, agent.Name)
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
