package bootstrap

import (
	"context"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Agents is OLD.
func Agents(opts rbac.AgentOptions, clusters ...string) workflow.Task {
	return rbac.Agents(opts, clusters...)
}

// Current is OLD.
func Current(ctx context.Context, client kubernetes.Interface, cfg Config) (Command, time.Time, error) {
	token, at, err := cfg.Standing.Current(ctx, client)
	if err != nil {
		return Command{}, at, err
	}
	command, err := CommandFor(ctx, client, token)
	return command, at, err
}
