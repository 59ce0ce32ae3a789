package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/poll"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// ErrNotKarmada means that the server is some other Kubernetes cluster.
var ErrNotKarmada = errors.New("the server serves no karmada.io API group")

// ServerCheck is what [CheckServer] asks for. The zero value asks once, for Karmada.
type ServerCheck struct {
	// AnyCluster accepts any Kubernetes API server.
	AnyCluster bool
	// Wait is how long to wait for a server that is still starting.
	Wait time.Duration
}

// CheckServer returns the task "check-server", which fails with [ErrNotKarmada]
// unless the server is a Karmada control plane. Put it first: on a host cluster,
// the recipe would let any token become that cluster's admin.
// operator.karmada.io does not count, since host clusters serve it.
func CheckServer(check ServerCheck) workflow.Task {
	const name = "check-server"
	if check.Wait < 0 {
		return workflow.Invalid(name, fmt.Errorf("wait: %s is negative", check.Wait))
	}
	fn := func(ctx context.Context, step *workflow.Step) error {
		ask := func(ctx context.Context) error {
			isKarmada, err := karmada.Served(ctx, step.Client)
			if err == nil && !isKarmada && !check.AnyCluster {
				return fmt.Errorf("%w: use the kubeconfig of the Karmada API server, not of its host cluster, or pass --any-cluster", ErrNotKarmada)
			}
			return err
		}
		switch {
		case check.Wait > 0:
			// Even a 401 or a 403 can pass: a starting server has no RBAC yet.
			return poll.Until(ctx, check.Wait, ask)
		case check.AnyCluster:
			return nil
		}
		return ask(ctx)
	}
	return workflow.Func(name, fn)
}
