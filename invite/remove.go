package invite

import (
	"context"
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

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

// Remove returns the task [RemoveTask], which cancels the clusters' invitations
// and takes their agents' rights, as rbac.RemoveAgents does. It checks every name
// before it deletes anything, and can be run twice. It does nothing until it is run.
func Remove(opts RemoveOptions, names ...string) workflow.Task {
	rights := []workflow.Task{rbac.RemoveAgents(rbac.AgentOptions{ClusterNamespace: opts.ClusterNamespace}, names...)}
	needs, err := workflow.Permissions(rights)
	if err != nil {
		return rights[0]
	}
	if opts.DeleteWorkloads && !opts.DeleteCluster {
		return workflow.Invalid(RemoveTask, errors.New("workloads can only be deleted with their Cluster"))
	}
	if needs = append(needs, allow("list delete", tokenSecrets)...); opts.DeleteCluster {
		needs = slices.Concat(needs, allow("get list delete", clusters.Ref("")), allowOn("list", karmada.WorkGroup, "works"), leasePermissions())
	}
	names = distinct(names)
	return workflow.Func(RemoveTask, func(ctx context.Context, step *workflow.Step) error {
		gone, err := opts.clustersToDelete(ctx, step, names)
		if err != nil {
			return err
		}
		// Invitations go first, so that nobody gets a certificate for rights that are about to go.
		if err := cancelInvitations(ctx, step, names); err != nil {
			return err
		}
		// Rights go before the Cluster, so that an agent which comes back cannot register again.
		if _, err := step.Run(ctx, rights); err != nil || !opts.DeleteCluster {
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

func cancelInvitations(ctx context.Context, step *workflow.Step, names []string) error {
	all, err := listTokens(ctx, step.Client, onlyInvitations)
	if apierrors.IsForbidden(err) {
		// Taking a member's rights must not fail for want of another right.
		step.Warnf("any invitation of these names is still good: %v", err)
		return nil
	}
	if err != nil {
		return err
	}
	wanted := sets.New(names...)
	return cancel(ctx, step, slices.DeleteFunc(all, func(s stored) bool { return !wanted.Has(s.cluster) }))
}
