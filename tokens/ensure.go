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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// DefaultTTL is how long a token lives unless told otherwise.
const DefaultTTL = 24 * time.Hour

// None means no group or no usage, as the only item of [Spec.Groups] or
// [Spec.Usages]. An empty list means the default.
const None = "none"

// Spec describes a token to store. Only Token is required.
type Spec struct {
	Token Token
	// TTL counts from the run that stores the token. Zero means DefaultTTL.
	TTL         time.Duration
	NeverExpire bool
	Description string
	// Groups defaults to Group. Each starts with "system:bootstrappers:". See None.
	Groups []string
	// Usages defaults to "signing" and "authentication"; registration needs both. See None.
	Usages []string
	// Labels are set on the token's Secret, whoever made it.
	Labels map[string]string
	// Now defaults to time.Now.
	Now func() time.Time
}

// Ensure returns a task that, once run, stores the token.
//
// A live token keeps its expiry. One that is missing, has expired or has no
// expiry without NeverExpire gets a whole TTL, so a loop that ensures one fixed
// token keeps it usable for good; use [Standing] there.
//
// A token in [Group] is refused where the control plane admits members by invitation only.
func Ensure(spec Spec) workflow.Task {
	name := strings.TrimSuffix(EnsureTaskPrefix+spec.Token.id, "/")
	err := spec.validate()
	if spec.Token.IsZero() {
		err = errors.Join(errors.New("token: missing: make one with tokens.Generate or tokens.Parse"), err)
	}
	if err != nil {
		return workflow.Invalid(name, err)
	}
	spec.Groups, spec.Usages = slices.Clone(spec.Groups), slices.Clone(spec.Usages)
	store := workflow.ObjectWithRule(name, spec.secret(), spec.rule)
	if !spec.IsPlain() {
		return store
	}
	return workflow.Func(name, func(ctx context.Context, step *workflow.Step) error {
		if err := spec.checkAllowed(ctx, step); err != nil {
			return err
		}
		_, err := step.Run(ctx, []workflow.Task{store})
		return err
	}, store).WithPermissions(choices.ReadPermission)
}

// IsPlain reports whether the token is in [Group], and so is tied to no cluster's name.
func (s Spec) IsPlain() bool { return slices.Contains(s.groups(), Group) }

// checkAllowed fails with choices.ErrInvitationsOnly for a plain token under the mode none.
func (s Spec) checkAllowed(ctx context.Context, step *workflow.Step) error {
	if !s.IsPlain() {
		return nil
	}
	recorded, err := choices.Get(ctx, step, choices.Generator)
	if recorded.Mode == choices.None {
		return choices.ErrInvitationsOnly
	}
	return err
}

func (s Spec) validate() error {
	var problems []error
	switch {
	case s.NeverExpire && s.TTL != 0:
		problems = append(problems, errors.New("ttl: set for a token that is never to expire; choose one"))
	case s.TTL != 0 && s.TTL < time.Second:
		problems = append(problems, fmt.Errorf("ttl: %s is less than a second", s.TTL))
	}
	for _, group := range s.groups() {
		if bootstraputil.ValidateBootstrapGroupName(group) != nil {
			problems = append(problems, fmt.Errorf("group %q: want system:bootstrappers: and then lower-case letters, digits, colons or dashes", group))
		}
	}
	if err := bootstraputil.ValidateUsages(s.usages()); err != nil {
		problems = append(problems, fmt.Errorf("usages: %w", err))
	}
	return errors.Join(problems...)
}

func (s Spec) groups() []string { return resolve(s.Groups, Group) }
func (s Spec) usages() []string { return resolve(s.Usages, bootstrapapi.KnownTokenUsages...) }

// resolve returns the sorted items that a list stands for. Beside others, None is left for validate to refuse.
func resolve(list []string, defaults ...string) []string {
	switch {
	case len(list) == 0:
		list = defaults
	case len(list) == 1 && list[0] == None:
		list = nil
	}
	return sortedSet(list)
}

func (s Spec) now() time.Time {
	if s.Now == nil {
		return time.Now()
	}
	return s.Now()
}

func (s Spec) ttl() time.Duration { return cmp.Or(s.TTL, DefaultTTL) }

// secret is the token's Secret without its expiry, which is for rule to decide.
func (s Spec) secret() *corev1.Secret {
	secret := secretFor(s.Token.id)
	secret.Labels = s.Labels
	secret.Data = map[string][]byte{
		bootstrapapi.BootstrapTokenIDKey:     []byte(s.Token.id),
		bootstrapapi.BootstrapTokenSecretKey: []byte(s.Token.secret.Value()),
	}
	if groups := s.groups(); len(groups) > 0 {
		secret.Data[bootstrapapi.BootstrapTokenExtraGroupsKey] = []byte(strings.Join(groups, ","))
	}
	if s.Description != "" {
		secret.Data[bootstrapapi.BootstrapTokenDescriptionKey] = []byte(s.Description)
	}
	for _, usage := range s.usages() {
		secret.Data[bootstrapapi.BootstrapTokenUsagePrefix+usage] = []byte("true")
	}
	return secret
}

func secretFor(id string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: bootstraputil.BootstrapTokenSecretName(id)},
		Type:       bootstrapapi.SecretTypeBootstrapToken,
	}
}

var errIDTaken = errors.New("another token has this id; generate a new token, or delete that one first")

func (s Spec) rule(live, next *corev1.Secret) ([]string, error) {
	const groupsKey, expiryKey = bootstrapapi.BootstrapTokenExtraGroupsKey, bootstrapapi.BootstrapTokenExpirationKey
	now, keepExpiry := s.now(), false
	if live != nil {
		stored := FromSecret(live)
		if stored.Token != s.Token && live.Labels[workflow.ManagedLabel] != "true" {
			return nil, errIDTaken
		}
		keepExpiry = stored.Expires != nil && !stored.Expired(now)
		if spelled, has := live.Data[groupsKey]; has && slices.Equal(stored.Groups, s.groups()) {
			next.Data[groupsKey] = spelled
		} else if len(s.groups()) == 0 {
			delete(next.Data, groupsKey)
		}
	}
	for _, usage := range bootstrapapi.KnownTokenUsages {
		if !slices.Contains(s.usages(), usage) {
			delete(next.Data, bootstrapapi.BootstrapTokenUsagePrefix+usage)
		}
	}
	switch {
	case s.NeverExpire:
		delete(next.Data, expiryKey)
	case !keepExpiry:
		expiry := now.Add(s.ttl()).UTC().Format(time.RFC3339)
		next.Data[expiryKey] = []byte(expiry)
		return []string{"+ expires in " + s.ttl().String()}, nil
	}
	return nil, nil
}

func sortedSet(items []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(items)))
}
