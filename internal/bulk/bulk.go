// Package bulk has what it takes to work on thousands of members in one call. It uses workflow.
package bulk

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// concurrency is the most requests in flight, as in a workflow by default.
const concurrency = 16

// ForEach calls fn for each index below n. After a failure it starts no more,
// but lets those in flight finish, so that the report holds every write.
func ForEach(ctx context.Context, n int, fn func(i int) error) error {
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

// Some lists the first of the items, so that a message stays short.
func Some(items []string) string { return Join(items, ", ") }

// Join is [Some] with another separator.
func Join(items []string, separator string) string {
	const most = 10
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], separator), len(items)-most)
	}
	return strings.Join(items, separator)
}

// Distinct returns the names in their order, without repeats.
func Distinct(names []string) []string {
	seen := make(map[string]bool, len(names))
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		repeat := seen[name]
		seen[name] = true
		return repeat
	})
}

// Deletion is an object to delete, with the note for the report. An empty UID matches any.
type Deletion struct {
	Object workflow.Object
	Note   string
}

// Delete deletes objects without reading them, which the engine would, and reports
// those that were neither gone nor replaced. A dry run takes all to be there.
func Delete(ctx context.Context, step *workflow.Step, toDelete []Deletion) error {
	deleted := make([]bool, len(toDelete))
	err := ForEach(ctx, len(toDelete), func(i int) (err error) {
		if !step.DryRun {
			err = api.Delete(ctx, step.Client, toDelete[i].Object)
		}
		deleted[i] = err == nil
		if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
			return nil
		}
		return err
	})
	for i, d := range toDelete {
		if deleted[i] {
			step.Record(workflow.Entry{Ref: api.Ref(d.Object), Action: workflow.Deleted, Note: d.Note})
		}
	}
	return err
}

// Finish returns a context for work that must go on after ctx has ended. It ends after two minutes.
func Finish(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), 2*time.Minute)
}
