package tokens

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// StandingLabel holds the name of a standing token, on its Secrets and on the
// ConfigMap that says which of them is current.
const StandingLabel = "karmada-bootstrap/standing-token"

// ErrNoCurrent means that a standing token has no usable token until its task runs.
var ErrNoCurrent = errors.New("no current token")

// Standing is a token for a reconcile loop: found again by its name, and
// replaced by a new one at half its life. Its zero value is ready to use.
type Standing struct {
	// Name is a DNS label, and defaults to "default".
	Name string
	// TTL is the life of each token: DefaultTTL if zero, and at least a minute.
	TTL time.Duration
	// Groups and Usages are as in Spec.
	Groups, Usages []string
	// Now defaults to time.Now.
	Now func() time.Time
}

// Task returns the task "standing-token/<name>". It mints a token when there is
// none or the current one is half spent, leaves the old one to expire, and
// deletes this name's expired ones. Replicas that race settle on one token.
// After the TTL is shortened, tokens that would outlive it are deleted.
func (s Standing) Task() workflow.Task {
	name := "standing-token/" + s.name()
	if err := s.validate(); err != nil {
		return workflow.Invalid(name, err)
	}
	s.Groups, s.Usages = slices.Clone(s.Groups), slices.Clone(s.Usages)
	needs := ledgerPermissions(s.name())
	for _, verb := range []string{"get", "list", "create", "delete"} {
		needs = append(needs, secretPermission(verb))
	}
	return workflow.Func(name, s.reconcile).WithRemoval(s.remove).WithPermissions(needs...)
}

// Current returns the token that [Standing.Task] settled on, and the time from
// which the task will replace it. It writes nothing.
func (s Standing) Current(ctx context.Context, client kubernetes.Interface) (token Token, renewAt time.Time, err error) {
	if err := s.validate(); err != nil {
		return Token{}, time.Time{}, err
	}
	l, err := readLedger(ctx, client, s.name())
	if err != nil {
		return Token{}, time.Time{}, err
	}
	if l.current() != "" {
		stored, err := get(ctx, client, l.current())
		if err != nil && !apierrors.IsNotFound(err) {
			return Token{}, time.Time{}, err
		}
		if err == nil && s.usable(stored) {
			return stored.Token, s.renewAt(stored), nil
		}
	}
	return Token{}, time.Time{}, fmt.Errorf("standing token %q: %w; run its task", s.name(), ErrNoCurrent)
}

func (s Standing) name() string { return cmp.Or(s.Name, "default") }

func (s Standing) spec(token Token) Spec {
	return Spec{
		Token: token, TTL: s.TTL, Groups: s.Groups, Usages: s.Usages, Now: s.Now,
		Description: "standing token " + s.name(), Labels: map[string]string{StandingLabel: s.name()},
	}
}

func (s Standing) validate() error {
	spec := s.spec(Token{})
	spec.TTL = 0
	problems := []error{spec.validate()}
	if bad := validation.IsDNS1123Label(s.name()); len(bad) > 0 {
		problems = append(problems, fmt.Errorf("name %q: %s", s.Name, strings.Join(bad, "; ")))
	}
	if s.TTL != 0 && s.TTL < time.Minute {
		problems = append(problems, fmt.Errorf("ttl: %s is less than a minute", s.TTL))
	}
	return errors.Join(problems...)
}

// renewAt is at half the token's life. Whoever is handed a token then has at
// least half a TTL to use it, and each token expires before the next but one is
// minted, so at most two are live.
func (s Standing) renewAt(stored Stored) time.Time {
	return stored.Expires.Add(-(s.spec(Token{}).ttl() / 2).Truncate(time.Second))
}

// clockSlack keeps a replica whose clock is behind from taking a fresh token for too long-lived.
const clockSlack = 5 * time.Minute

// unwanted says why a token of this name should be deleted, if it should.
func (s Standing) unwanted(stored Stored) string {
	spec := s.spec(Token{})
	if stored.Expires == nil || stored.Expires.Sub(spec.now()) > spec.ttl()+clockSlack {
		return "it would outlive the TTL"
	}
	return expired(stored, spec.now())
}

func (s Standing) usable(stored Stored) bool {
	spec := s.spec(Token{})
	return stored.Labels[StandingLabel] == s.name() && stored.Problem == "" && s.unwanted(stored) == "" &&
		slices.Equal(stored.Groups, spec.groups()) && slices.Equal(stored.Usages, sortedSet(spec.usages()))
}

// maxRounds allows for a ledger to make, a leftover to step over, a mint and a few lost races.
const maxRounds = 8

func (s Standing) reconcile(ctx context.Context, step *workflow.Step) error {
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
		if i := indexOf(own, l.current()); i >= 0 {
			if stored := FromSecret(own[i]); s.usable(stored) && now.Before(s.renewAt(stored)) {
				if !minted[stored.ID] {
					step.Record(workflow.Entry{Ref: secretRef(own[i].Name), Action: workflow.Unchanged})
				}
				return prune(ctx, step, own, s.unwanted)
			}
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
	return errors.New("the token did not settle; check that every replica has the same TTL, groups and time")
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
