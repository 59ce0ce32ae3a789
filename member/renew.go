package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// RenewOptions are the input of [Renew]. The zero value will do.
type RenewOptions struct {
	// Namespace holds the agent, and defaults to karmada-system.
	Namespace string
	// Renew.Progress is used throughout.
	Renew join.RenewOptions
	// Wait is how long to wait until the restarted agent is Ready. Zero does not wait.
	Wait time.Duration
}

// Renew returns the task "renew", which does nothing until it is run. With
// the agent's own credentials it gets a new certificate and the published CAs,
// proves them, stores them and restarts the agent. With Renew.Endpoint it moves the agent, even if the old address is gone. It changes nothing else about
// the agent, so it suits one of any version, also under GitOps, as long as
// the Secret is its own. A dry run proves the present credentials, and asks for no certificate.
func Renew(opts RenewOptions) workflow.Task {
	var endpointErr error
	if opts.Renew.Endpoint != "" {
		opts.Renew.Endpoint, endpointErr = clusterinfo.ParseEndpoint(opts.Renew.Endpoint)
	}
	if err := errors.Join(endpointErr, dnslabel.CheckOptional("namespace", opts.Namespace), checkWait(opts.Wait)); err != nil {
		return workflow.Invalid("renew", err)
	}
	return workflow.Func("renew", opts.run)
}

func (r RenewOptions) run(ctx context.Context, step *workflow.Step) error {
	next, err := r.obtain(ctx, step)
	if err != nil {
		return err
	}
	controlPlane, err := next.Credentials.Client()
	if err != nil {
		return err
	}
	namespace := next.Options.Namespace
	rollout, err := beginRollout(ctx, controlPlane, next, r.Wait)
	if err != nil {
		return err
	}
	if step.DryRun {
		step.Record(workflow.Entry{Ref: api.Ref(agentSecret(namespace)), Action: workflow.Updated})
	} else if _, err := step.Run(ctx, []workflow.Task{next.Credentials.SecretTask(namespace)}); err != nil {
		return err
	}
	deployment := agentDeployment(namespace)
	if next.Deployment == nil || next.Deployment.Name != karmada.AgentName {
		step.Warnf("%s does not exist, so restart the agent yourself", api.Ref(deployment))
		return nil
	}
	restart := fmt.Sprintf(`{"spec": {"template": {"metadata": {"annotations": {%q: %q}}}}}`, credentialsAnnotation, fingerprint(next.Credentials))
	if err := patch(ctx, step, step.Client.AppsV1().Deployments(namespace), deployment, "restarted", restart); err != nil {
		return err
	}
	return rollout.finish(ctx, step, r.Renew.Progress)
}

// obtain makes the checks, and returns the agent with new credentials, unless this is a dry run.
func (r RenewOptions) obtain(ctx context.Context, step *workflow.Step) (Agent, error) {
	ctx, cancel := withTimeout(ctx, r.Renew.Timeout)
	defer cancel()
	agent, err := Read(ctx, step.Client, r.Namespace)
	if err := cmp.Or(err, agent.CheckRenewable(), agent.CredentialsErr); err != nil {
		return agent, err
	}
	if len(r.Renew.CA) > 0 {
		agent.Credentials.CA = r.Renew.CA
	}
	if r.Renew.Endpoint != "" {
		agent.Credentials.Server, agent.Credentials.ServerName = r.Renew.Endpoint, ""
	}
	agent.Credentials, err = agent.Credentials.Verify(ctx)
	if err != nil {
		return agent, err
	}
	creds := agent.Credentials
	if now := (agentcsr.Agent{Endpoint: creds.Server, OwnEndpoint: creds.OwnEndpoint}); r.Renew.Endpoint == "" && now.ShouldMove(creds.Published.Server) {
		step.Warnf("the agent goes on dialling %s, and the control plane now publishes %s; to move it, renew with that endpoint", creds.Server, creds.Published.Server)
	}
	// An agent that runs may still be unable to start.
	if agent.Deployment != nil {
		if err := agent.check(ctx); err != nil {
			return agent, fmt.Errorf("nothing was changed, since the agent would not survive a restart: %w", err)
		}
	}
	if !step.DryRun {
		agent.Credentials, err = agent.Credentials.Renew(ctx, r.Renew)
	}
	return agent, err
}

// CheckRenewable returns why [Renew] would refuse the agent: it writes no Secret of another installer's.
func (a Agent) CheckRenewable() error {
	if a.source != ownSource || a.foreignSecret != nil {
		return cmp.Or(a.Foreign, a.foreignSecret)
	}
	return nil
}
