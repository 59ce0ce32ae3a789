package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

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

// Renew returns the task [RenewTask], which does nothing until it is run. With
// the agent's own credentials it gets a new certificate and the published CAs,
// proves them, stores them and restarts the agent. It changes nothing else about
// the agent, so it suits one of any version, also under GitOps, as long as
// the Secret is its own. A dry run proves the present credentials, and asks for no certificate.
func Renew(opts RenewOptions) workflow.Task {
	if err := errors.Join(dnslabel.CheckOptional("namespace", opts.Namespace), checkWait(opts.Wait)); err != nil {
		return workflow.Invalid(RenewTask, err)
	}
	return workflow.Func(RenewTask, opts.run)
}

func (r RenewOptions) run(ctx context.Context, step *workflow.Step) error {
	live, next, err := r.obtain(ctx, step)
	if err != nil {
		return err
	}
	controlPlane, err := connect(next.Credentials)
	if err != nil {
		return err
	}
	namespace := live.Options.Namespace
	rollout, err := begin(ctx, step.Client, controlPlane, live, next, r.Wait)
	if err != nil {
		return err
	}
	if step.DryRun {
		step.Record(workflow.Entry{Ref: secretRef(namespace, karmada.AgentSecret), Action: workflow.Updated})
	} else if _, err := step.Run(ctx, []workflow.Task{next.Credentials.SecretTask(namespace)}); err != nil {
		return err
	}
	if live.Deployment == nil || live.Deployment.Name != karmada.AgentName {
		step.Warnf("%s does not exist, so restart the agent yourself", deploymentRef(namespace, karmada.AgentName))
		return nil
	}
	if err := restart(ctx, step, namespace, fingerprint(next.Credentials)); err != nil {
		return err
	}
	return rollout.finish(ctx, step, r.Renew.Progress)
}

// obtain makes the checks, and then gets the new credentials, unless this is a dry run.
func (r RenewOptions) obtain(ctx context.Context, step *workflow.Step) (live, next Agent, err error) {
	ctx, cancel := withTimeout(ctx, r.Renew.Timeout)
	defer cancel()
	live, err = Read(ctx, step.Client, r.Namespace)
	switch {
	case err != nil:
		return live, next, err
	case live.source != ownSource || live.foreignSecret != nil:
		return live, next, cmp.Or(live.Foreign, live.foreignSecret)
	case live.CredentialsErr != nil:
		return live, next, live.CredentialsErr
	}
	if next = live; len(r.Renew.CA) > 0 {
		next.Credentials.CA = r.Renew.CA
	}
	if next.Credentials, err = next.Credentials.Verify(ctx); err != nil {
		return live, next, err
	}
	if live.Deployment != nil {
		controlPlane, err := connect(next.Credentials)
		if err == nil {
			// An agent that runs may still be unable to start.
			err = next.check(ctx, controlPlane)
		}
		if err != nil {
			return live, next, fmt.Errorf("nothing was changed, since the agent would not survive a restart: %w", err)
		}
	}
	if !step.DryRun {
		next.Credentials, err = next.Credentials.Renew(ctx, r.Renew)
	}
	return live, next, err
}

func restart(ctx context.Context, step *workflow.Step, namespace, fingerprint string) error {
	ref := deploymentRef(namespace, karmada.AgentName)
	patch := fmt.Appendf(nil, `{"spec": {"template": {"metadata": {"annotations": {%q: %q}}}}}`, credentialsAnnotation, fingerprint)
	if !step.DryRun {
		err := workflow.Do(ctx, "patch", ref, func() error {
			_, err := step.Client.AppsV1().Deployments(namespace).Patch(ctx, ref.Name, types.MergePatchType, patch, metav1.PatchOptions{})
			return err
		})
		if err != nil {
			return err
		}
	}
	step.Record(workflow.Entry{Ref: ref, Action: workflow.Updated, Note: "restarted"})
	return nil
}
