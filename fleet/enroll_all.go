package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/bulk"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// ErrNotTried is the [Enrollment.Err] of a member that [EnrollAll] stopped before.
var ErrNotTried = errors.New("the run stopped before this member")

// AllOptions say how [EnrollAll] goes through a fleet. The zero value will do.
type AllOptions struct {
	// AtOnce is the number of members that are worked on at a time, and defaults to four.
	AtOnce int
	// Done, if set, is told of each member that was tried. Calls may overlap.
	Done func(Enrollment)
}

// EnrollAll calls [Enroll] for each of the members, a few at a time, and returns an Enrollment for each,
// in order. A failure does not stop it, unless an agent that it has changed does not come back Ready.
// It then starts on no further member. Its error names those that failed, and the Enrollments say why.
//
// It checks all options first. If any is invalid, it returns no Enrollment.
func EnrollAll(ctx context.Context, client kubernetes.Interface, members []EnrollOptions, opts AllOptions, runOpts ...workflow.Option) ([]Enrollment, error) {
	if err := opts.check(members); err != nil {
		return nil, err
	}
	var (
		results = make([]Enrollment, len(members))
		workers errgroup.Group
		halted  atomic.Pointer[string]
	)
	workers.SetLimit(cmp.Or(opts.AtOnce, 4))
	for i, m := range members {
		workers.Go(func() error {
			results[i] = Enrollment{Cluster: m.Cluster, Err: ErrNotTried}
			if halted.Load() != nil || ctx.Err() != nil {
				return ctx.Err()
			}
			result, err := Enroll(ctx, client, m, runOpts...)
			results[i] = result
			if errors.Is(err, member.ErrNotReady) && !result.New && result.Member.Changed() {
				halted.CompareAndSwap(nil, &m.Cluster)
			}
			if opts.Done != nil {
				opts.Done(result)
			}
			return nil
		})
	}
	// Each member has its own error.
	_ = workers.Wait()

	var failed []string
	for _, result := range results {
		if result.Err != nil {
			failed = append(failed, result.Cluster)
		}
	}
	switch {
	case len(failed) == 0:
		return results, nil
	case ctx.Err() != nil:
		return results, ctx.Err()
	case halted.Load() != nil:
		return results, fmt.Errorf("stopped, since the agent of %s did not come back Ready", *halted.Load())
	}
	return results, fmt.Errorf("%d of %d members are not done: %s", len(failed), len(results), bulk.Some(failed))
}

func (o AllOptions) check(members []EnrollOptions) error {
	if o.AtOnce < 0 {
		return fmt.Errorf("%w: members at once: %d is negative", workflow.ErrInvalid, o.AtOnce)
	}
	names, endpoints := map[string]bool{}, map[string]bool{}
	for _, m := range members {
		err := m.Validate()
		switch {
		case err != nil:
			// Most options are shared, so the next member would repeat the same problem.
			return fmt.Errorf("cluster %.60q: %w", m.Cluster, err)
		case names[m.Cluster]:
			return fmt.Errorf("%w: cluster %s is named twice", workflow.ErrInvalid, m.Cluster)
		// Behind a proxy of its own, each member may have the same address.
		case endpoints[m.Agent.APIEndpoint+" "+m.Agent.APIProxy]:
			return fmt.Errorf("%w: member's endpoint: cluster %s has the address of another", workflow.ErrInvalid, m.Cluster)
		}
		names[m.Cluster], endpoints[m.Agent.APIEndpoint+" "+m.Agent.APIProxy] = true, m.Agent.APIEndpoint != ""
	}
	return nil
}

// Enrolled returns the names of the members that have an agent: those whose Cluster is in Pull
// mode and is not being deleted, and that were not removed. They are sorted.
func Enrolled(ctx context.Context, client kubernetes.Interface) ([]string, error) {
	members, err := List(ctx, client, ClusterPart)
	if err != nil {
		return nil, err
	}
	removed, err := agentuser.ReadRemoved(ctx, client)
	var names []string
	for _, m := range members {
		if m.Cluster.SyncMode == karmada.PullMode && !m.Cluster.Deleting && !removed.Has(m.Name) {
			names = append(names, m.Name)
		}
	}
	return names, err
}
