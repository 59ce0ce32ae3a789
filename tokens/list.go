package tokens

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Stored is a token as the server holds it.
type Stored struct {
	ID string `json:"id"`
	// Token is zero if the Secret holds no well-formed token.
	Token Token `json:"-"`
	// Expires is nil for a token that never does. An expiry that cannot be read
	// is the zero time, since the server counts it as past.
	Expires     *time.Time        `json:"expires"`
	Description string            `json:"description,omitempty"`
	Groups      []string          `json:"groups"`
	Usages      []string          `json:"usages"`
	Labels      map[string]string `json:"labels,omitempty"`
	// Problem says why the server, silently, rejects this token at any time.
	Problem string `json:"problem,omitempty"`
}

// Expired reports whether the token is past its expiry at now.
func (s Stored) Expired(now time.Time) bool { return s.Expires != nil && !s.Expires.After(now) }

// Live reports whether the token is well-formed and has not expired.
func (s Stored) Live(now time.Time) bool { return s.Problem == "" && !s.Expired(now) }

// List returns every bootstrap token by id, whoever made it, and the expired
// and malformed ones too.
func List(ctx context.Context, client kubernetes.Interface) ([]Stored, error) {
	secrets, err := listSecrets(ctx, client)
	if err != nil {
		return nil, err
	}
	stored := make([]Stored, len(secrets))
	for i, secret := range secrets {
		stored[i] = FromSecret(secret)
	}
	return stored, nil
}

func secretPermissions(verbs ...string) []workflow.Permission {
	return api.Needs[*corev1.Secret](metav1.NamespaceSystem, "", verbs...)
}

// listSecrets returns the tokens' Secrets, sorted by name.
func listSecrets(ctx context.Context, client kubernetes.Interface) ([]*corev1.Secret, error) {
	byName := map[string]*corev1.Secret{}
	opts := metav1.ListOptions{FieldSelector: "type=" + string(bootstrapapi.SecretTypeBootstrapToken)}
	err := api.List(ctx, client, metav1.NamespaceSystem, opts, func(secret *corev1.Secret) {
		// Fake clientsets ignore field selectors.
		if secret.Type == bootstrapapi.SecretTypeBootstrapToken && strings.HasPrefix(secret.Name, bootstrapapi.BootstrapTokenSecretPrefix) {
			byName[secret.Name] = secret
		}
	})
	return slices.SortedFunc(maps.Values(byName), func(a, b *corev1.Secret) int { return strings.Compare(a.Name, b.Name) }), err
}

// FromSecret reads a token from its Secret, for callers who have that already.
func FromSecret(secret *corev1.Secret) Stored {
	value := func(key string) string { return string(secret.Data[key]) }
	s := Stored{
		ID:          strings.TrimPrefix(secret.Name, bootstrapapi.BootstrapTokenSecretPrefix),
		Description: value(bootstrapapi.BootstrapTokenDescriptionKey),
		Groups:      []string{}, Usages: []string{}, Labels: secret.Labels,
	}
	for _, usage := range sortedSet(bootstrapapi.KnownTokenUsages) {
		if value(bootstrapapi.BootstrapTokenUsagePrefix+usage) == "true" {
			s.Usages = append(s.Usages, usage)
		}
	}
	if text := value(bootstrapapi.BootstrapTokenExpirationKey); text != "" {
		expires, err := time.Parse(time.RFC3339, text)
		s.Expires = &expires
		if err != nil {
			s.Problem = "its expiration is not an RFC 3339 time"
		}
	}
	if text := value(bootstrapapi.BootstrapTokenExtraGroupsKey); text != "" {
		s.Groups = sortedSet(strings.Split(text, ","))
	}
	for _, group := range s.Groups {
		if bootstraputil.ValidateBootstrapGroupName(group) != nil {
			s.Problem = fmt.Sprintf("its group %q is malformed", group)
		}
	}
	// Parse forgives stray space, and the server does not.
	text := value(bootstrapapi.BootstrapTokenIDKey) + "." + value(bootstrapapi.BootstrapTokenSecretKey)
	if token, err := Parse(text); err == nil && token.Reveal() == text && token.id == s.ID {
		s.Token = token
	} else {
		s.Problem = "its token-id or token-secret is malformed, or does not match the Secret's name"
	}
	switch {
	case secret.Type != bootstrapapi.SecretTypeBootstrapToken:
		s.Problem = fmt.Sprintf("its Secret is not of type %s", bootstrapapi.SecretTypeBootstrapToken)
	case secret.DeletionTimestamp != nil:
		s.Problem = "its Secret is being deleted"
	}
	return s
}
