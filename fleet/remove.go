package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/bulk"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/roles"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// The names of this package's tasks.
const (
	RemoveTask = "remove-members"
	PruneTask  = "prune-agents"
)

// ErrUnknown is the error of [Remove] for a name that is no member's, and never was.
var ErrUnknown = errors.New("no agent, invitation or earlier removal of that name was found")

// The errors of [Remove] with [RemoveOptions.DeleteCluster].
var (
	// ErrStillReady means that the member is not gone.
	ErrStillReady = errors.New("it is still Ready, so it is not gone")
	// ErrWorkloads means that the member has workloads, which the error lists.
	ErrWorkloads = clusters.ErrWorkloads
)

// RemoveOptions say how much of a member goes. The zero value leaves its Cluster.
type RemoveOptions struct {
	// ClusterNamespace is where to look for the agent's Secret role if RoleBindings may not be listed.
	ClusterNamespace string
	// DeleteCluster is for a pull-mode member that is gone for good. Karmada then
	// deletes its Works, its execution namespace and its stored credentials.
	DeleteCluster bool
	// DeleteWorkloads lets DeleteCluster go on although the member has workloads.
	DeleteWorkloads bool
	// Wait, if set, is how long to wait for Karmada to finish deleting the Clusters.
	Wait time.Duration
}

// Remove returns the task [RemoveTask], which shuts members out: it cancels their
// invitations, deletes their agents' rights, and records the removal, so that their
// certificates get no rights again without rbac.AgentOptions.Restore. An invitation
// can still admit the cluster, under a new user name.
//
// It checks every name before it deletes anything, and can be run twice. In place of
// a cluster's name it takes an agent's user name, of which the control plane need
// have no trace. It does nothing until it is run.
func Remove(opts RemoveOptions, names ...string) workflow.Task {
	rights := []workflow.Task{rbac.RemoveAgents(rbac.AgentOptions{ClusterNamespace: opts.ClusterNamespace}, names...)}
	needs, err := workflow.Permissions(rights)
	if err != nil {
		return rights[0]
	}
	if opts.DeleteWorkloads && !opts.DeleteCluster {
		return workflow.Invalid(RemoveTask, errors.New("workloads can only be deleted with their Cluster"))
	}
	needs = slices.Concat(needs, agentuser.WritePermissions(), api.Needs[*corev1.Secret](metav1.NamespaceSystem, "", "list", "delete"), ListPermissions(ClusterPart))
	if opts.DeleteCluster {
		needs = slices.Concat(needs, roles.Needs("get delete", karmada.ClusterGroup, "clusters"), roles.Needs("list", karmada.WorkGroup, "works"), leasePermissions())
	}
	given := bulk.Distinct(names)
	names = make([]string, len(given))
	for i, name := range given {
		names[i], _ = agentuser.Split(name)
	}
	return workflow.Func(RemoveTask, func(ctx context.Context, step *workflow.Step) error {
		gone, err := opts.clustersToDelete(ctx, step, names)
		if err != nil {
			return err
		}
		invitations, listErr := invitationsOf(ctx, step, names)
		users, usersErr := usersToRemove(ctx, step, given, names, invitations)
		if errors.Is(usersErr, ErrUnknown) || errors.Is(usersErr, rbac.ErrOtherUser) {
			return errors.Join(usersErr, listErr)
		}
		// Invitations go first, so that nobody gets a certificate for rights that are about to go.
		cancelErr := invitation.Cancel(ctx, step, invitations)
		// The record comes next, so that a loop which reconciles the rights does not put them back.
		if usersErr == nil {
			usersErr = agentuser.Remember(ctx, step, users...)
		}
		if usersErr != nil {
			usersErr = fmt.Errorf("the removal is not recorded, so the rights can be given again: %w", usersErr)
		}
		// Rights go whatever became of the rest, and before the Cluster, so that an agent which comes back cannot register again.
		report, err := step.Run(ctx, rights)
		if report.Changed() {
			step.Warnf("a watch that an agent has open goes on delivering, for up to an hour; to end it now, restart every replica of karmada-apiserver")
		}
		if err := errors.Join(listErr, cancelErr, usersErr, err); err != nil || !opts.DeleteCluster {
			return err
		}
		if err := deleteClusters(ctx, step, gone); err != nil {
			return err
		}
		if err := deleteLeases(ctx, step, names); err != nil || opts.Wait == 0 || step.DryRun {
			return err
		}
		return awaitGone(ctx, step, names, opts.Wait)
	}).WithPermissions(needs...)
}

func invitationsOf(ctx context.Context, step *workflow.Step, names []string) ([]invitation.Stored, error) {
	all, err := invitation.List(ctx, step.Client, invitation.ClusterLabel)
	if err != nil {
		return nil, fmt.Errorf("any invitation of these names is still good: %w", err)
	}
	wanted := sets.New(names...)
	return slices.DeleteFunc(all, func(s invitation.Stored) bool { return !wanted.Has(s.Cluster) }), nil
}

// usersToRemove returns what to record of each cluster: its name, Karmada's user name, and last the user that a restore is to pick.
// given has the names as the caller gave them, and names their clusters.
func usersToRemove(ctx context.Context, step *workflow.Step, given, names []string, invitations []invitation.Stored) ([]string, error) {
	removed, err := agentuser.ReadRemoved(ctx, step.Client)
	if err != nil {
		return nil, err
	}
	holders, err := removed.Holders(ctx, step.Client, names...)
	if err != nil {
		return nil, err
	}
	var users []string
	unknown := sets.New[string]()
	for _, name := range given {
		cluster, named := agentuser.Split(name)
		holder := holders[cluster]
		if named != "" && holder != "" && named != holder {
			return nil, fmt.Errorf("%s: %w, %s", named, rbac.ErrOtherUser, holder)
		}
		if named == "" && holder == "" && len(removed[cluster]) == 0 {
			unknown.Insert(cluster)
		}
		users = append(users, cluster, rbac.AgentUser(cluster), cmp.Or(named, holder, rbac.AgentUser(cluster)))
	}
	for _, s := range invitations {
		unknown.Delete(s.Cluster)
	}
	if unknown.Len() == 0 {
		return users, nil
	}
	members, err := List(ctx, step.Client, RightsPart, ClusterPart)
	// A name that has rights can be removed while the Cluster API is down.
	if unread := (Unread{}); errors.As(err, &unread) && unread[RightsPart] != nil {
		return nil, unread[RightsPart]
	}
	for _, m := range members {
		if m.Rights != nil {
			unknown.Delete(m.Name)
		}
	}
	if unknown.Len() > 0 {
		return nil, fmt.Errorf("cluster %s: %w", bulk.Some(sets.List(unknown)), ErrUnknown)
	}
	return users, nil
}

// goneCluster is a Cluster that may be deleted, with the workloads that go with it.
type goneCluster struct {
	clusters.Cluster
	workloads []string
}

func (o RemoveOptions) clustersToDelete(ctx context.Context, step *workflow.Step, names []string) ([]goneCluster, error) {
	if !o.DeleteCluster {
		return nil, nil
	}
	registered, err := clusters.Named(ctx, step.Client, names)
	if err != nil {
		return nil, err
	}
	var (
		gone     []goneCluster
		problems []error
	)
	const maxProblems = 10
	for _, name := range names {
		cluster, exists := registered[name]
		if !exists || cluster.DeletionTimestamp != nil {
			continue
		}
		workloads, err := o.checkGone(ctx, step, cluster)
		if err == nil {
			gone = append(gone, goneCluster{cluster, workloads})
			continue
		}
		problems = append(problems, err)
		if len(problems) == maxProblems || ctx.Err() != nil {
			break
		}
	}
	return gone, errors.Join(problems...)
}

func (o RemoveOptions) checkGone(ctx context.Context, step *workflow.Step, cluster clusters.Cluster) ([]string, error) {
	if cluster.Spec.SyncMode != karmada.PullMode {
		return nil, fmt.Errorf("cluster %s: it is not in Pull mode; use `karmadactl unjoin`", cluster.Name)
	}
	// Karmada waits for a Ready member's agent to delete its Works, which it cannot once its rights are gone.
	if cluster.Ready().Status == metav1.ConditionTrue {
		return nil, fmt.Errorf("cluster %s: %w", cluster.Name, ErrStillReady)
	}
	works, err := clusters.Works(ctx, step.Client, cluster.Name)
	if err != nil {
		return nil, err
	}
	workloads := clusters.Workloads(works...)
	if o.DeleteWorkloads {
		return workloads, nil
	}
	return nil, clusters.RefuseWorkloads(cluster.Name, workloads)
}

func deleteClusters(ctx context.Context, step *workflow.Step, gone []goneCluster) error {
	for _, cluster := range gone {
		if !step.DryRun {
			if err := clusters.Delete(ctx, step.Client, cluster.Name, cluster.UID); err != nil {
				return err
			}
		}
		entry := workflow.Entry{Ref: clusters.Ref(cluster.Name), Action: workflow.Deleted}
		for _, workload := range cluster.workloads {
			entry.Diff, entry.Note = append(entry.Diff, "- "+workload), "Karmada stops placing these there; nothing is deleted on the member"
		}
		step.Record(entry)
	}
	return nil
}

func awaitGone(ctx context.Context, step *workflow.Step, names []string, timeout time.Duration) error {
	return request.Poll(ctx, timeout, func(ctx context.Context) error {
		registered, err := clusters.Named(ctx, step.Client, names)
		if err != nil {
			return request.Stop(err)
		}
		names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return registered[name].Name == "" })
		if len(names) == 0 {
			return nil
		}
		return fmt.Errorf("cluster %s is still being deleted; check that karmada-controller-manager runs, and that karmada-scheduler can move its workloads elsewhere", bulk.Some(names))
	})
}
