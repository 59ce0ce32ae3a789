package tokens

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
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

// Task returns a task that, once run, mints a token when there is
// none or the current one is half spent, leaves the old one to expire, and
// deletes this name's expired ones. Replicas that race settle on one token.
// Replicas that differ in groups or usages, as in a rolling upgrade, keep one each.
// After the TTL is shortened, tokens that would outlive it are deleted. Where the
// control plane admits members by invitation only, a token in [Group] is withdrawn.
func (s Standing) Task() workflow.Task {
	name := StandingTaskPrefix + s.name()
	if err := s.validate(); err != nil {
		return workflow.Invalid(name, err)
	}
	s.Groups, s.Usages = slices.Clone(s.Groups), slices.Clone(s.Usages)
	needs := append(ledgerPermissions(s.name()), choices.ReadPermission)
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
		all, err := listSecrets(ctx, client)
		if err != nil {
			return Token{}, time.Time{}, err
		}
		if stored, found := s.pick(l, all); found {
			return stored.Token, s.renewAt(stored), nil
		}
	}
	// The record only explains the failure, so one that cannot be read is no further fault.
	record, _ := choices.Read(ctx, client)
	if err := s.spec(Token{}).checkAllowed(record); err != nil {
		return Token{}, time.Time{}, fmt.Errorf("standing token %q: %w: %w", s.name(), ErrNoCurrent, err)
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
	problems := []error{spec.validate(), dnslabel.Check("name", s.name())}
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
		slices.Equal(stored.Groups, spec.groups()) && slices.Equal(stored.Usages, spec.usages())
}

// pick returns the ledger's current token if it is usable. Otherwise a replica with
// other groups or usages may have moved the ledger on, and it returns the usable
// token that lasts longest, if that is not yet due for replacement.
func (s Standing) pick(l ledger, secrets []*corev1.Secret) (best Stored, found bool) {
	now := s.spec(Token{}).now()
	for _, secret := range secrets {
		switch stored := FromSecret(secret); {
		case !s.usable(stored) || stored.ID == l.next() || l.current() == "":
		case stored.ID == l.current():
			return stored, true
		case now.Before(s.renewAt(stored)) && (!found || stored.Expires.After(*best.Expires)):
			best, found = stored, true
		}
	}
	return best, found
}
