package tokens

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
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
	// The name is a DNS label by now, which is all that could fail.
	needs, _ := workflow.Permissions([]workflow.Task{workflow.Objects(name, s.newLedger())})
	return workflow.Func(name, s.reconcile).WithRemoval(s.remove).
		WithPermissions(append(needs, choices.ReadPermission)...).WithPermissions(secretPermissions("get", "list", "create", "delete")...)
}

// Current returns the token that [Standing.Task] settled on, and the time from
// which the task will replace it. It writes nothing.
func (s Standing) Current(ctx context.Context, client kubernetes.Interface) (token Token, renewAt time.Time, err error) {
	stored, err := s.current(ctx, client)
	if err != nil {
		return Token{}, time.Time{}, err
	}
	return stored.Token, s.renewAt(stored), nil
}

func (s Standing) current(ctx context.Context, client kubernetes.Interface) (Stored, error) {
	if err := s.validate(); err != nil {
		return Stored{}, err
	}
	l, err := s.readLedger(ctx, client)
	if err != nil {
		return Stored{}, err
	}
	if l.current != "" {
		secret, err := api.Find[*corev1.Secret](ctx, client, metav1.NamespaceSystem, secretFor(l.current).Name)
		if err != nil {
			return Stored{}, err
		}
		if secret != nil && s.usable(FromSecret(secret)) {
			return FromSecret(secret), nil
		}
		all, err := listSecrets(ctx, client)
		if stored, found := s.pick(l, all); found || err != nil {
			return stored, err
		}
	}
	cure := errors.New("run its task")
	// The record only explains the failure, so one that cannot be read is no further fault.
	record, _ := choices.Read(ctx, client)
	if recorded, _ := record.Settings(); recorded.Mode == choices.None && s.spec().IsPlain() {
		cure = choices.ErrInvitationsOnly
	}
	return Stored{}, fmt.Errorf("standing token %q: %w; %w", s.name(), ErrNoCurrent, cure)
}

func (s Standing) name() string { return cmp.Or(s.Name, "default") }

// spec describes each of the tokens, but for the token itself.
func (s Standing) spec() Spec {
	return Spec{
		TTL: s.TTL, Groups: s.Groups, Usages: s.Usages, Now: s.Now,
		Description: "standing token " + s.name(), Labels: map[string]string{StandingLabel: s.name()},
	}
}

func (s Standing) validate() error {
	problems := []error{Spec{Groups: s.Groups, Usages: s.Usages}.validate(), dnslabel.Check("name", s.name())}
	if s.TTL != 0 && s.TTL < time.Minute {
		problems = append(problems, fmt.Errorf("ttl: %s is less than a minute", s.TTL))
	}
	return errors.Join(problems...)
}

// renewAt is at half the token's life. Whoever is handed a token then has at
// least half a TTL to use it, and each token expires before the next but one is
// minted, so at most two are live.
func (s Standing) renewAt(stored Stored) time.Time {
	return stored.Expires.Add(-(s.spec().ttl() / 2).Truncate(time.Second))
}

// clockSlack keeps a replica whose clock is behind from taking a fresh token for too long-lived.
const clockSlack = 5 * time.Minute

// unwanted says why a token of this name should be deleted, if it should.
func (s Standing) unwanted(stored Stored) string {
	spec := s.spec()
	if stored.Expires == nil || stored.Expires.Sub(spec.now()) > spec.ttl()+clockSlack {
		return "it would outlive the TTL"
	}
	return expired(stored, spec.now())
}

func (s Standing) usable(stored Stored) bool {
	spec := s.spec()
	return stored.Labels[StandingLabel] == s.name() && stored.Problem == "" && s.unwanted(stored) == "" &&
		slices.Equal(stored.Groups, spec.groups()) && slices.Equal(stored.Usages, spec.usages())
}

// pick returns the ledger's current token if it is usable. Otherwise a replica with
// other groups or usages may have moved the ledger on, and it returns the usable
// token that lasts longest, if that is not yet due for replacement.
func (s Standing) pick(l ledger, secrets []*corev1.Secret) (best Stored, found bool) {
	now := s.spec().now()
	for _, secret := range secrets {
		switch stored := FromSecret(secret); {
		case !s.usable(stored) || stored.ID == l.next || l.current == "":
		case stored.ID == l.current:
			return stored, true
		case now.Before(s.renewAt(stored)) && (!found || stored.Expires.After(*best.Expires)):
			best, found = stored, true
		}
	}
	return best, found
}

// maxRounds allows for a ledger to make, a leftover to step over, a mint and a few lost races.
const maxRounds = 8

func (s Standing) reconcile(ctx context.Context, step *workflow.Step) error {
	err := s.spec().checkAllowed(ctx, step)
	if errors.Is(err, choices.ErrInvitationsOnly) {
		_, err = step.Remove(ctx, []workflow.Task{s.Task()}, workflow.All())
		return err
	}
	if err != nil {
		return err
	}
	minted := map[string]bool{}
	for round := range maxRounds {
		// In this order, the list holds every token that the ledger has known.
		l, err := s.readLedger(ctx, step.Client)
		if err != nil {
			return err
		}
		all, err := listSecrets(ctx, step.Client)
		if err != nil {
			return err
		}
		if stored, found := s.pick(l, all); found && s.spec().now().Before(s.renewAt(stored)) {
			if !minted[stored.ID] {
				step.Record(workflow.Entry{Ref: api.Ref(secretFor(stored.ID)), Action: workflow.Unchanged})
			}
			return prune(ctx, step, s.own(all), s.unwanted)
		}
		// However many rounds it takes, the ledger gets one line in the report.
		if round == 0 {
			step.Record(workflow.Entry{Ref: api.Ref(s.newLedger()), Action: l.write})
		}
		next := secretFor(cmp.Or(l.next, "??????"))
		if step.DryRun {
			step.Record(workflow.Entry{Ref: api.Ref(next), Action: workflow.Created})
			return prune(ctx, step, s.own(all), s.unwanted)
		}
		if l.next != "" && !slices.ContainsFunc(all, func(secret *corev1.Secret) bool { return secret.Name == next.Name }) {
			if err := s.mint(ctx, step, l.next); err != nil {
				return err
			}
			minted[l.next] = true
		}
		if err := s.advance(ctx, step, l); err != nil {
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
	spec := s.spec()
	spec.Token = Token{id: id, secret: token.secret}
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
	objs := []workflow.Object{s.newLedger()}
	for _, secret := range s.own(all) {
		objs = append(objs, secretFor(FromSecret(secret).ID))
	}
	return remove(ctx, step, objs)
}

func (s Standing) own(secrets []*corev1.Secret) []*corev1.Secret {
	return slices.DeleteFunc(slices.Clone(secrets), func(secret *corev1.Secret) bool { return secret.Labels[StandingLabel] != s.name() })
}

// ledger is what a ConfigMap says, in which the replicas of a standing token agree on
// the id of the current token and, before anyone mints it, of the next. Ids only
// move forward, so a crash leaves no stray token and a deleted one stays gone.
type ledger struct {
	current, next string
	// write is how a change of the ledger is reported.
	write workflow.Action
}

const currentKey, nextKey = "current", "next"

func (s Standing) newLedger() *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Namespace: metav1.NamespaceSystem, Name: "karmada-bootstrap-token-" + s.name(), Labels: s.spec().Labels,
	}}
}

// readLedger returns an empty ledger if there is none.
func (s Standing) readLedger(ctx context.Context, client kubernetes.Interface) (ledger, error) {
	live, err := api.Find[*corev1.ConfigMap](ctx, client, metav1.NamespaceSystem, s.newLedger().Name)
	if live == nil {
		return ledger{write: workflow.Created}, err
	}
	return ledger{current: idIn(live, currentKey), next: idIn(live, nextKey), write: workflow.Updated}, err
}

func idIn(stored *corev1.ConfigMap, key string) string {
	if id := stored.Data[key]; bootstraputil.IsValidBootstrapTokenID(id) {
		return id
	}
	return ""
}

// advance makes the next id current and draws another, unless a replica has
// moved the ledger on since l was read.
func (s Standing) advance(ctx context.Context, step *workflow.Step, l ledger) error {
	drawn, err := Generate()
	if err != nil {
		return err
	}
	want := s.newLedger()
	want.Data = map[string]string{currentKey: l.next, nextKey: drawn.id}
	move := workflow.ObjectWithRule("ledger", want, func(live, next *corev1.ConfigMap) ([]string, error) {
		if live != nil && idIn(live, nextKey) != l.next {
			live.DeepCopyInto(next)
		}
		return nil, nil
	})
	// A run of its own keeps these writes out of the report.
	_, err = workflow.Run(ctx, step.Client, []workflow.Task{move.WithLabels(step.Labels)})
	return err
}
