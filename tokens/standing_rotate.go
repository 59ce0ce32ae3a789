package tokens

import (
	"cmp"
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// maxRounds allows for a ledger to make, a leftover to step over, a mint and a few lost races.
const maxRounds = 8

func (s Standing) reconcile(ctx context.Context, step *workflow.Step) error {
	if spec := s.spec(Token{}); spec.IsPlain() {
		record, err := choices.Current(ctx, step)
		if err != nil {
			return err
		}
		if spec.checkAllowed(record) != nil {
			_, err := step.Remove(ctx, []workflow.Task{s.Task()}, workflow.All())
			return err
		}
	}
	minted := map[string]bool{}
	for round := range maxRounds {
		// In this order, the list holds every token that the ledger has known.
		l, err := readLedger(ctx, step.Client, s.name())
		if err != nil {
			return err
		}
		all, err := listSecrets(ctx, step.Client)
		if err != nil {
			return err
		}
		now, own := s.spec(Token{}).now(), s.own(all)
		if stored, found := s.pick(l, own); found && now.Before(s.renewAt(stored)) {
			if !minted[stored.ID] {
				step.Record(workflow.Entry{Ref: secretRef(secretFor(stored.ID).Name), Action: workflow.Unchanged})
			}
			return prune(ctx, step, own, s.unwanted)
		}
		// However many rounds it takes, the ledger gets one line in the report.
		if round == 0 {
			step.Record(l.entry())
		}
		if step.DryRun {
			step.Record(workflow.Entry{Ref: secretRef(secretFor(cmp.Or(l.next(), "??????")).Name), Action: workflow.Created})
			return prune(ctx, step, own, s.unwanted)
		}
		if id := l.next(); id != "" && indexOf(all, id) < 0 {
			if err := s.mint(ctx, step, id); err != nil {
				return err
			}
			minted[id] = true
		}
		if err := l.advance(ctx, step); err != nil {
			return err
		}
	}
	return errors.New("the token did not settle; check that every replica has the same TTL and time")
}

// mint stores a new secret under the id that all replicas agree on. The server
// lets one create succeed, and the others take that token as it is.
func (s Standing) mint(ctx context.Context, step *workflow.Step, id string) error {
	token, err := Generate()
	if err != nil {
		return err
	}
	token.id = id
	spec := s.spec(token)
	spec.Usages = spec.usages()
	createOnly := workflow.ObjectWithRule("mint", spec.secret(), func(live, next *corev1.Secret) ([]string, error) {
		if live == nil {
			return spec.rule(nil, next)
		}
		live.DeepCopyInto(next)
		return nil, nil
	})
	_, err = step.Run(ctx, []workflow.Task{createOnly})
	return err
}

func (s Standing) remove(ctx context.Context, step *workflow.Step) error {
	all, err := listSecrets(ctx, step.Client)
	if err != nil {
		return err
	}
	objs := []workflow.Object{newLedger(s.name())}
	for _, secret := range s.own(all) {
		objs = append(objs, secretFor(FromSecret(secret).ID))
	}
	_, err = step.Remove(ctx, []workflow.Task{workflow.Objects("standing-token", objs...)})
	return err
}

func (s Standing) own(secrets []*corev1.Secret) []*corev1.Secret {
	return slices.DeleteFunc(slices.Clone(secrets), func(secret *corev1.Secret) bool { return secret.Labels[StandingLabel] != s.name() })
}

func indexOf(secrets []*corev1.Secret, id string) int {
	name := secretFor(id).Name
	return slices.IndexFunc(secrets, func(secret *corev1.Secret) bool { return secret.Name == name })
}
