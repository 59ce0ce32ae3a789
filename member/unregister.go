package member

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const concurrentDeletes = 16

// errPushed is no failure: the control plane reaches this cluster by itself, with the accounts that an agent also makes.
var errPushed = errors.New("the cluster is a member in Push mode")

// unregister does the control plane's part of leaving, as the agent.
func (l LeaveOptions) unregister(ctx context.Context, step *workflow.Step, live Agent, sharesImpersonator bool) error {
	// This also outlasts the moment in which a restarting server refuses everyone.
	creds, err := live.Credentials.Verify(ctx)
	if err != nil {
		return err
	}
	controlPlane, err := connect(creds)
	if err != nil {
		return err
	}
	name := creds.ClusterName
	ref := clusters.Ref(name)
	cluster, err := clusters.Get(ctx, controlPlane, name)
	switch {
	case apierrors.IsForbidden(err) && len(creds.Lacks) > 0:
		step.Warnf("the agent's rights were removed, so whatever the control plane still has of %s, and the member's workloads, stay", name)
		return nil
	case err != nil:
		return err
	case cluster == nil:
		step.Record(workflow.Entry{Ref: ref, Action: workflow.Unchanged})
		return nil
	case cluster.Spec.ID == live.ID && cluster.Spec.SyncMode != karmada.PullMode:
		step.Record(workflow.Entry{Ref: ref, Action: workflow.Kept, Note: "it is in Push mode, so its accounts on the member stay too"})
		return errPushed
	case cluster.Spec.ID != live.ID:
		step.Record(workflow.Entry{Ref: ref, Action: workflow.Kept, Note: "it is not this agent's"})
		return nil
	}

	// The agent's rights to its Works go with the Cluster, so they are deleted first.
	if cluster.DeletionTimestamp == nil {
		if err := l.deleteWorks(ctx, step, controlPlane, cluster, sharesImpersonator); err != nil {
			return err
		}
	}
	if !step.DryRun {
		if err := clusters.Delete(ctx, controlPlane, name, cluster.UID); err != nil {
			return err
		}
		tell(l.Progress, "waiting for Karmada to delete the Cluster %s", name)
		err := request.Poll(ctx, l.Timeout, func(ctx context.Context) error {
			now, err := clusters.Get(ctx, controlPlane, name)
			if now != nil && now.UID == cluster.UID {
				return fmt.Errorf("the Cluster %s still has the finalizers %q; karmada-controller-manager and karmada-scheduler must be running", name, now.Finalizers)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	step.Record(workflow.Entry{Ref: ref, Action: workflow.Deleted})
	return nil
}

func (l LeaveOptions) deleteWorks(ctx context.Context, step *workflow.Step, controlPlane kubernetes.Interface, cluster *clusters.Cluster, sharesImpersonator bool) error {
	// The impersonator's role and binding come from Works.
	shared := func(kind, name string) bool {
		return sharesImpersonator && name == impersonator && strings.HasPrefix(kind, "ClusterRole")
	}
	deleted := map[types.UID]bool{}
	// Each pass checks again, since the control plane may propagate more meanwhile.
	return request.Poll(ctx, l.Timeout, func(ctx context.Context) error {
		works, err := clusters.Works(ctx, controlPlane, cluster.Name)
		if err != nil || len(works) == 0 {
			return request.Stop(err)
		}
		if err := clusters.MarkForeign(ctx, step.Client, works, shared); err != nil {
			return request.Stop(err)
		}
		if err := clusters.RefuseWorkloads(cluster.Name, clusters.Workloads(works...)); err != nil && !l.DeleteWorkloads {
			return request.Stop(err)
		}
		if cluster.Ready().Status != metav1.ConditionTrue {
			return request.Stop(fmt.Errorf("%w, and only a working agent can finish the deletion of its %d Works", ErrNotReady, len(works)))
		}
		fresh := slices.DeleteFunc(slices.Clone(works), func(work clusters.Work) bool { return deleted[work.UID] })
		if !step.DryRun {
			if err := clusters.Spare(ctx, controlPlane, works); err != nil {
				return request.Stop(err)
			}
		}
		if !step.DryRun && len(fresh) > 0 {
			var group errgroup.Group
			group.SetLimit(concurrentDeletes)
			for _, work := range fresh {
				group.Go(func() error { return clusters.DeleteWork(ctx, controlPlane, work) })
			}
			if err := group.Wait(); err != nil {
				return request.Stop(err)
			}
			tell(l.Progress, "waiting for the agent to finish the deletion of %d Works", len(works))
		}
		for _, work := range fresh {
			deleted[work.UID] = true
			step.Record(workflow.Entry{Ref: work.Ref(), Action: workflow.Deleted, Note: strings.Join(clusters.Workloads(work), ", ")})
		}
		if step.DryRun {
			return nil
		}
		return fmt.Errorf("%w: its agent has not finished the deletion of %d Works, such as %s", ErrNotReady, len(works), works[0].Name)
	})
}
