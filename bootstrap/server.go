package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/identify"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// CheckServerTask is the name of [CheckServer]'s task.
const CheckServerTask = "check-server"

// ErrNotKarmada means that the server is some other Kubernetes cluster.
var ErrNotKarmada = errors.New("the server is not a Karmada control plane")

// ServerCheck is what [CheckServer] asks for. The zero value asks once, for Karmada.
type ServerCheck struct {
	// AnyCluster accepts any Kubernetes API server.
	AnyCluster bool
	// Wait is how long to wait for a server that is still starting.
	Wait time.Duration
}

// CheckServer returns a task that, once run, fails with [ErrNotKarmada] unless the server is a
// Karmada control plane: one that has Karmada's CRDs and the APIService for Clusters, and no
// Nodes, or on which karmada-aggregated-apiserver answers. A fake clientset passes.
//
// [Tasks] starts with this check, since the recipe would overwrite an ordinary cluster's
// cluster-info. Only a run's first check counts, so put your own before the recipe to
// wait for a server, or to accept any cluster.
func CheckServer(check ServerCheck) workflow.Task {
	if check.Wait < 0 {
		return workflow.Invalid(CheckServerTask, fmt.Errorf("wait: %s is negative", check.Wait))
	}
	return silent(CheckServerTask, check.run, nothing).WithPermissions(identify.Permission)
}

// serverChecked is the key under which a run remembers that its server has passed.
type serverChecked struct{}

func (check ServerCheck) run(ctx context.Context, step *workflow.Step) (err error) {
	ask := func(ctx context.Context) error {
		isKarmada, saw, err := identify.Karmada(ctx, step.Client)
		if err == nil && !isKarmada && !check.AnyCluster {
			return fmt.Errorf("%w: %s; use the kubeconfig of the Karmada API server, not of its host cluster", ErrNotKarmada, saw)
		}
		return err
	}
	_, passed := request.Cache(ctx).Load(serverChecked{})
	switch {
	case passed || request.IsFake(step.Client):
	case check.Wait > 0:
		// Even a 401 or a 403 can be transient: a starting server has no RBAC yet.
		err = request.Poll(ctx, check.Wait, ask)
	case !check.AnyCluster:
		err = ask(ctx)
	}
	if err == nil {
		request.Cache(ctx).Store(serverChecked{}, true)
	}
	return err
}

// checkBeforeRemoval is the recipe's last task, and so a removal's first. The check matters
// only with workflow.All, which would take an ordinary cluster's own cluster-info.
func checkBeforeRemoval() workflow.Task {
	return silent(CheckServerTask, nothing, func(ctx context.Context, step *workflow.Step) error {
		return ServerCheck{AnyCluster: !step.All}.run(ctx, step)
	})
}
