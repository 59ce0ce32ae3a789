package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	certutil "k8s.io/client-go/util/cert"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/fleet"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func (k *keeper) ensure(ctx context.Context) error {
	if !k.isChecked() {
		check := bootstrap.CheckServer(bootstrap.ServerCheck{AnyCluster: k.AnyCluster})
		if _, err := workflow.Run(ctx, k.Interface, []workflow.Task{check}); err != nil {
			return err
		}
		// One object that cannot be written must not stop approvals.
		defer close(k.checked)
	}
	offer := workflow.Func("offer-choices", k.offerChoices).WithLabels(k.Recipe.ObjectLabels())
	tasks := slices.Insert(bootstrap.Tasks(k.Recipe), 0, offer)
	report, err := workflow.Run(choices.Enforcing(ctx), k.Interface, tasks, workflow.Skip(bootstrap.CheckServerTask))
	k.repaired(ctx, report)
	return err
}

// offerChoices has the controller approve plain tokens, unless an admin has chosen otherwise. It also puts
// back the choices that a removal took: the controller makes everything again, and must not make it wider.
func (k *keeper) offerChoices(ctx context.Context, step *workflow.Step) error {
	record, err := choices.Current(ctx, step)
	if err != nil {
		return err
	}
	// The generator comes first, while the run still has the record that shows whether its choices are there.
	if err := k.restore(ctx, step, record, choices.Generator); err != nil {
		return err
	}
	if k.lastChoices[choices.Generator.String()] == nil && k.Recipe.Generator == "" {
		// If the record was lost, a new one would hide that, and would have this controller approve plain tokens.
		if _, err := step.Preview(ctx, []workflow.Task{rbac.Generator(rbac.GeneratorOptions{})}); errors.Is(err, rbac.ErrModeUnknown) {
			return err
		}
	}
	if k.Recipe.TokenApprover == "" {
		err = choices.Offer(ctx, step, choices.Generator, choices.Values{choices.TokenApprover: string(rbac.ControllerApprover)})
	}
	return errors.Join(err, k.restore(ctx, step, record, choices.Address), k.restore(ctx, step, record, choices.Anonymous), k.restore(ctx, step, record, choices.Agents))
}

// restore remembers a subject's choices, or records again those that the last pass saw.
func (k *keeper) restore(ctx context.Context, step *workflow.Step, record choices.Record, subject choices.Subject) error {
	last := k.lastChoices[subject.String()]
	if record.Has(subject) {
		last = record.Of(subject)
		delete(last, choices.Removing)
		k.lastChoices[subject.String()] = last
		return nil
	}
	if last == nil {
		return nil
	}
	step.Warnf("the record has lost the choices for %s, as in a removal, so they are made again; stop the controller before a removal", subject)
	return choices.Offer(ctx, step, subject, last)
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
	members, err := fleet.List(ctx, k.Interface, fleet.CertificatePart)
	if err != nil {
		return err
	}
	var agents, cas []int64
	byMember := make(map[string]time.Time, len(members))
	for _, member := range members {
		agents, byMember[member.Name] = append(agents, member.Certificate.NotAfter.Unix()), member.Certificate.NotAfter
	}
	k.health.setExpiries(byMember)
	k.expires("agent", agents)

	// A cluster-info that is missing or damaged is for the recipe to report, and its repair brings us back.
	info, _ := clusterinfo.Read(ctx, k.Interface)
	certs, _ := certutil.ParseCertsPEM(info.CA)
	for _, cert := range certs {
		cas = append(cas, cert.NotAfter.Unix())
	}
	if len(certs) > 0 {
		k.expires("ca", cas)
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
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		err := approver.Run(ctx, k.Interface)
		if ctx.Err() == nil {
			k.failed(ctx, "approver", err)
		}
	}, lastRetry)
}
