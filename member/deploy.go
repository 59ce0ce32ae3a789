package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/utils/ptr"

	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// DeployOptions are the input of [Deploy].
type DeployOptions struct {
	// Agent.APIEndpoint defaults, for a new agent, to the address of the member's client.
	Agent Options
	// Credentials default to those in the agent's Secret.
	Credentials *join.Credentials
	// Overwrite lets Credentials replace those of another name or control plane.
	Overwrite bool
	// Wait is how long to wait until the Cluster is Ready. Zero does not wait.
	Wait time.Duration
	// Progress, if set, is told what the task is waiting for, and how it ended.
	Progress func(message string)
}

// Deploy returns the task "deploy", which does nothing until it is run. It
// installs the agent, upgrades it, adopts one that `karmadactl register` made, or
// finishes an interrupted [Join]. It writes nothing if the credentials do not
// work, if the agent would exit, or if the agent is another installer's.
func Deploy(opts DeployOptions) workflow.Task {
	if err := errors.Join(opts.Agent.problems(), checkWait(opts.Wait)); err != nil {
		return workflow.Invalid("deploy", err)
	}
	return workflow.Func("deploy", opts.run)
}

func (d DeployOptions) run(ctx context.Context, step *workflow.Step) error {
	live, err := read(ctx, step.Client, d.Agent.Namespace, cmp.Or(d.Agent.ClusterName, ptr.Deref(d.Credentials, join.Credentials{}).ClusterName))
	if err != nil {
		return err
	}
	if err := live.checkOurs(ctx); err != nil {
		return err
	}
	next, err := d.plan(live)
	if err != nil {
		return err
	}
	tasks := []workflow.Task{next.Options.namespaceTask()}
	newSecret := !sameKubeconfig(next.Credentials, live.Credentials)
	if newSecret {
		if live.foreignSecret != nil {
			return live.foreignSecret
		}
		tasks = append(tasks, next.Credentials.SecretTask(next.Options.Namespace))
	}
	controlPlane, err := next.Credentials.Client()
	if err != nil {
		return err
	}

	next.Credentials, err = next.Credentials.Verify(ctx)
	switch {
	case err == nil:
		err = next.followCluster(ctx, step, controlPlane, d.Agent, d.Wait > 0)
		err = cmp.Or(err, next.check(ctx))
	case d.Wait == 0 && ctx.Err() == nil && !errors.Is(err, join.ErrRejected) && (!newSecret || !live.hasSecret):
		// The member's pods may have a way to the control plane that this machine lacks.
		step.Warnf("whether the agent can work is unknown: %v", err)
		err = nil
	}
	if err != nil {
		return err
	}
	if err := next.warn(ctx, step, next.Credentials.Server); err != nil {
		return err
	}
	rollout, err := beginRollout(ctx, controlPlane, next, d.Wait)
	if err != nil {
		return err
	}
	if _, err := step.Run(ctx, append(tasks, next.Options.rbacTask(), next.deploymentTask())); err != nil {
		return err
	}
	return rollout.finish(ctx, step, d.Progress)
}

// plan returns the agent as it will be after the task.
func (d DeployOptions) plan(live Agent) (Agent, error) {
	creds, opts := live.Credentials, d.Agent
	switch {
	case d.Credentials != nil:
		creds = *d.Credentials
		opts.ClusterNamespace, opts.ProxyURL = cmp.Or(opts.ClusterNamespace, creds.ClusterNamespace), cmp.Or(opts.ProxyURL, creds.ProxyURL)
	case live.CredentialsErr != nil:
		return Agent{}, live.CredentialsErr
	}
	if _, err := creds.RESTConfig(); err != nil {
		return Agent{}, invalid(err)
	}
	opts.ClusterName = cmp.Or(opts.ClusterName, creds.ClusterName)
	if opts.ClusterName != creds.ClusterName {
		return Agent{}, invalid(fmt.Errorf("cluster name %q: the agent's certificate is for %q", opts.ClusterName, creds.ClusterName))
	}
	if err := live.checkSame(creds.ClusterName, creds.Server); err != nil && !d.Overwrite {
		return Agent{}, err
	}
	next, err := live.with(opts)
	creds.ClusterNamespace, creds.ProxyURL = next.Options.ClusterNamespace, next.Options.ProxyURL
	next.Credentials, next.CredentialsErr = creds, nil
	return next, err
}
