package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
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
	switch {
	case err != nil:
		return agent, err
	case agent.source != ownSource || agent.foreignSecret != nil:
		return agent, cmp.Or(agent.Foreign, agent.foreignSecret)
	case agent.CredentialsErr != nil:
		return agent, agent.CredentialsErr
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

// Renews reports whether the agent will ask for a new certificate in time, and
// if it will not or that is not known, why. Whether the control plane would
// approve is join.Credentials.MayRenew.
func (a Agent) Renews() (renews, known bool, why string) {
	controllers := a.args.list(flagControllers)
	on, off := slices.Index(controllers, renewalController), slices.Index(controllers, "-"+renewalController)
	renews, known = agentcsr.ImageRenews(a.Options.Image)
	switch {
	case a.args == nil:
		return false, true, "no agent is deployed"
	case known && !renews:
		return false, true, a.Options.Warnings()[0]
	case on < 0 || off >= 0 && off < on:
		return false, true, "the agent's " + renewalController + " controller is off"
	case a.source != ownSource:
		return false, true, "the agent renews only the key " + ownSource.key + " of the Secret " + ownSource.name + ", and mounts another"
	case cmp.Or(a.args.value(flagSecretNamespace), karmada.SystemNamespace) != a.Options.Namespace:
		return false, true, "the agent looks for its Secret in another namespace; see its " + flagSecretNamespace
	case !known:
		return false, false, "the image's tag does not tell its version, and agents can renew from " + agentcsr.RenewingVersions
	}
	return true, true, ""
}
