package invite

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// concurrency is the most requests in flight, as in a workflow by default.
const concurrency = 16

// forEach calls fn for each index below n. After a failure it starts no more,
// but lets those in flight finish, so that the report holds every write.
func forEach(ctx context.Context, n int, fn func(i int) error) error {
	group, failed := errgroup.WithContext(ctx)
	group.SetLimit(concurrency)
	for i := 0; i < n && failed.Err() == nil; i++ {
		group.Go(func() error { return fn(i) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// deletion is an object to delete. An empty UID matches any.
type deletion struct {
	ref  workflow.Ref
	uid  types.UID
	note string
}

// deleteAll deletes objects without reading them, which the engine would, and
// reports those that were neither gone nor replaced. A dry run takes all to be there.
func deleteAll(ctx context.Context, step *workflow.Step, del func(context.Context, string, metav1.DeleteOptions) error, toDelete []deletion) error {
	deleted := make([]bool, len(toDelete))
	err := forEach(ctx, len(toDelete), func(i int) error {
		d, opts := toDelete[i], metav1.DeleteOptions{}
		if d.uid != "" {
			opts.Preconditions = &metav1.Preconditions{UID: &d.uid}
		}
		return workflow.Do(ctx, "delete", d.ref, func() (err error) {
			if !step.DryRun {
				err = del(ctx, d.ref.Name, opts)
			}
			if deleted[i] = err == nil; apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
				return nil
			}
			return err
		})
	})
	for i, d := range toDelete {
		if deleted[i] {
			step.Record(workflow.Entry{Ref: d.ref, Action: workflow.Deleted, Note: d.note})
		}
	}
	return err
}

// cancel deletes the tokens of invitations.
func cancel(ctx context.Context, step *workflow.Step, invitations []stored) error {
	toDelete := make([]deletion, len(invitations))
	for i, s := range invitations {
		toDelete[i] = deletion{ref: tokenRef(s.ID), note: "the " + string(s.state()) + " invitation of " + s.cluster}
	}
	return deleteAll(ctx, step, request.Once(step.Client).CoreV1().Secrets(metav1.NamespaceSystem).Delete, toDelete)
}

// readClusters returns at least the Clusters of these names.
func readClusters(ctx context.Context, client kubernetes.Interface, names []string) (map[string]clusters.Cluster, error) {
	// A Cluster is about 8 KB, so a few gets beat a list of a large fleet.
	const maxGets = 10
	// A fake clientset has no Clusters, and cannot list them.
	if len(names) > maxGets && !request.IsFake(client) {
		return clusters.List(ctx, client)
	}
	found := map[string]clusters.Cluster{}
	for _, name := range names {
		cluster, err := clusters.Get(ctx, client, name)
		if err != nil {
			return nil, err
		}
		if cluster != nil {
			found[name] = *cluster
		}
	}
	return found, nil
}

// some lists the first of the items, so that a message stays short.
func some(items []string) string {
	const most = 10
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
	}
	return strings.Join(items, ", ")
}

// distinct returns the names in their order, without repeats.
func distinct(names []string) []string {
	seen := make(map[string]bool, len(names))
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		repeat := seen[name]
		seen[name] = true
		return repeat
	})
}
