package invite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// goneCluster is a Cluster that may be deleted, with the workloads that go with it.
type goneCluster struct {
	clusters.Cluster
	workloads []string
}

func (o RemoveOptions) clustersToDelete(ctx context.Context, step *workflow.Step, names []string) ([]goneCluster, error) {
	if !o.DeleteCluster {
		return nil, nil
	}
	registered, err := readClusters(ctx, step.Client, names)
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
		if workloads, err := o.checkGone(ctx, step, cluster); err == nil {
			gone = append(gone, goneCluster{cluster, workloads})
		} else if problems = append(problems, err); len(problems) == maxProblems || ctx.Err() != nil {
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
			entry.Diff = append(entry.Diff, "- "+workload)
		}
		step.Record(entry)
	}
	return nil
}

func awaitGone(ctx context.Context, step *workflow.Step, names []string, timeout time.Duration) error {
	return request.Poll(ctx, timeout, func(ctx context.Context) error {
		registered, err := readClusters(ctx, step.Client, names)
		if err != nil {
			return request.Stop(err)
		}
		if names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return registered[name].Name == "" }); len(names) == 0 {
			return nil
		}
		return fmt.Errorf("cluster %s is still being deleted; check that karmada-controller-manager runs, and that karmada-scheduler can move its workloads elsewhere", some(names))
	})
}
