package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// CheckServerTask is the name of [CheckServer]'s task.
const CheckServerTask = "check-server"

// ErrNotKarmada means that the server is some other Kubernetes cluster.
var ErrNotKarmada = errors.New("the server serves no karmada.io API group")

// ServerCheck is what [CheckServer] asks for. The zero value asks once, for Karmada.
type ServerCheck struct {
	// AnyCluster accepts any Kubernetes API server.
	AnyCluster bool
	// Installed also asks that the Cluster API answers. Its server starts only after
	// Karmada's own installer has made its objects, which fails on a confined generator.
	Installed bool
	// Wait is how long to wait for a server that is still starting.
	Wait time.Duration
}

// CheckServer returns a task that, once run, fails with [ErrNotKarmada]
// unless the server is a Karmada control plane. Put it first: on a host cluster,
// the recipe would let any token become that cluster's admin.
// operator.karmada.io does not count, since host clusters serve it.
func CheckServer(check ServerCheck) workflow.Task {
	if check.Wait < 0 {
		return workflow.Invalid(CheckServerTask, fmt.Errorf("wait: %s is negative", check.Wait))
	}
	fn := func(ctx context.Context, step *workflow.Step) error {
		ask := func(ctx context.Context) error {
			isKarmada, err := clusters.IsKarmada(ctx, step.Client)
			if err == nil && !isKarmada && !check.AnyCluster {
				return fmt.Errorf("%w: use the kubeconfig of the Karmada API server, not of its host cluster", ErrNotKarmada)
			}
			if err == nil && isKarmada && check.Installed {
				if err := clusters.Probe(ctx, step.Client); err != nil && !apierrors.IsForbidden(err) {
					return fmt.Errorf("the installer of Karmada has not finished, since the Cluster API does not answer: %w", err)
				}
			}
			return err
		}
		switch {
		case check.Wait > 0:
			// Even a 401 or a 403 can be transient: a starting server has no RBAC yet.
			return request.Poll(ctx, check.Wait, ask)
		case check.AnyCluster && !check.Installed:
			return nil
		}
		return ask(ctx)
	}
	return workflow.Func(CheckServerTask, fn)
}
