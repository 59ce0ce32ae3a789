package controller

import (
	"context"
	"slices"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func (k *keeper) ensure(ctx context.Context) error {
	if !k.isChecked() {
		if err := k.checkServer(ctx); err != nil {
			return err
		}
		// One object that cannot be written must not stop approvals.
		defer close(k.checked)
	}
	remember := workflow.Func("remember-mode", k.rememberMode).WithLabels(k.Recipe.Labels)
	tasks := slices.Insert(bootstrap.Tasks(k.Recipe), 1, remember)
	report, err := workflow.Run(ctx, k.Interface, append([]workflow.Task{remember}, tasks...))
	k.repaired(ctx, report)
	return err
}

// rememberMode runs before and after the generator's task. A removal forgets the mode,
// and the controller, which then makes everything again, must not make it wildcard.
func (k *keeper) rememberMode(ctx context.Context, step *workflow.Step) error {
	record, err := choices.Current(ctx, step, choices.Generator)
	switch {
	case err != nil:
	case record.Exists():
		k.lastMode = rbac.Mode(record.Of(choices.Generator)[choices.Mode])
	case k.Recipe.Generator == "" && k.lastMode != rbac.Wildcard && slices.Contains(modes, k.lastMode):
		step.Warnf("the record of choices is gone, so the generator's mode is set to %s again", k.lastMode)
		_, err = step.Run(ctx, []workflow.Task{rbac.Generator(rbac.GeneratorOptions{Mode: k.lastMode, AssumeInForce: k.Recipe.AssumeInForce})})
	}
	return err
}

// checkServer holds the first pass back until it can do no harm.
func (k *keeper) checkServer(ctx context.Context) error {
	check := bootstrap.ServerCheck{AnyCluster: k.AnyCluster}
	if k.Recipe.Generator == rbac.Confined {
		// The Job of Karmada's chart applies the wildcard, and if a policy refuses that, Karmada never starts.
		recorded, err := rbac.RecordedGenerator(ctx, k.Interface)
		check.Installed = err != nil || recorded.Mode != rbac.Confined
	}
	_, err := workflow.Run(ctx, k.Interface, []workflow.Task{bootstrap.CheckServer(check)})
	return err
}

func (k *keeper) isChecked() bool {
	select {
	case <-k.checked:
		return true
	default:
		return false
	}
}

// prune deletes the expired tokens, and comes back when the next one expires.
func (k *keeper) prune(ctx context.Context) error {
	stored, err := tokens.List(ctx, k.Interface)
	anyExpired := false
	for _, token := range stored {
		if token.Expired(time.Now()) {
			anyExpired = true
		} else {
			k.pruneAtExpiry(token)
		}
	}
	if err != nil || !anyExpired {
		return err
	}
	report, err := workflow.Run(ctx, k.Interface, []workflow.Task{tokens.Prune()})
	k.logged(ctx, report)
	return err
}

func (k *keeper) pruneAtExpiry(token tokens.Stored) {
	// The second lets one pass take all the tokens of a batch.
	switch {
	case token.Expired(time.Now()):
		k.queue.AddAfter(pruneJob, time.Second)
	case token.Expires != nil:
		k.queue.AddAfter(pruneJob, time.Until(*token.Expires)+time.Second)
	}
}

func (k *keeper) measureExpiry(ctx context.Context) error {
	var agent, ca time.Time
	records, err := invite.Certificates(ctx, k.Interface)
	for _, record := range records {
		if agent.IsZero() || record.NotAfter.Before(agent) {
			agent = record.NotAfter
		}
	}
	if err != nil {
		return err
	}
	k.expires("agent", agent)

	// A cluster-info that is missing or damaged is for the recipe to report, and its repair brings us back.
	info, _ := clusterinfo.Read(ctx, k.Interface)
	certs, _ := certutil.ParseCertsPEM(info.CA)
	for _, cert := range certs {
		if ca.IsZero() || cert.NotAfter.Before(ca) {
			ca = cert.NotAfter
		}
	}
	if len(certs) > 0 {
		k.expires("ca", ca)
	}
	return nil
}

// measureDelay lets one list cover the certificates of a wave of joins.
const measureDelay = 5 * time.Second

func (k *keeper) approve(ctx context.Context) {
	approver := k.approver()
	approver.OnDecision = func(decision invite.Decision) { k.decided(ctx, decision) }
	approver.OnReport = func(report workflow.Report, err error) {
		if err != nil {
			k.failed(ctx, "approver", err)
		}
		k.warned(ctx, report)
		for _, entry := range report.Entries {
			// A ConfigMap is the record of a certificate.
			if entry.Kind == "ConfigMap" && entry.Action != workflow.Unchanged {
				k.queue.AddAfter(expiryJob, measureDelay)
			}
		}
	}
	// The approver gives up if it is refused from the start, and an admin may yet mend that.
	for {
		err := approver.Run(ctx, k.Interface)
		if ctx.Err() != nil {
			return
		}
		k.failed(ctx, "approver", err)
		if !sleep(ctx, lastRetry) {
			return
		}
	}
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
