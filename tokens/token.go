// Package tokens manages bootstrap tokens, in the format that `karmadactl token`
// and the API server use.
//
// A [Token] is a value that you make with [Generate] and store with [Ensure].
// It hides its secret from fmt, JSON and loggers; [Token.Reveal] is the one way
// to get it. A reconcile loop wants [Standing], which replaces a token before it
// expires.
package tokens

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unique"

	authenticationv1 "k8s.io/api/authentication/v1"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	// Group is the group of plain tokens. rbac.TokenApprover says who approves their CSRs.
	Group = karmada.TokenGroup
	// InvitedGroup may post CSRs, which the invite package's approver decides.
	InvitedGroup = karmada.TokenGroupPrefix + "invited"
)

// The names of this package's tasks, none of which does anything until it is run.
const (
	// EnsureTaskPrefix is followed by the token's id, and StandingTaskPrefix by the standing token's name.
	EnsureTaskPrefix   = "token/"
	StandingTaskPrefix = "standing-token/"
	DeleteTask         = "delete-tokens"
	PruneTask          = "prune-tokens"
	WaitAcceptedTask   = "wait-token-accepted"
)

// Token is a bootstrap token. Tokens compare with ==, and the zero value is no token.
type Token struct {
	id string
	// fmt prints an unexported field without calling its methods, so the secret
	// sits behind a pointer, which unique keeps comparable.
	secret unique.Handle[string]
}

// Generate returns a random token.
func Generate() (Token, error) {
	text, err := bootstraputil.GenerateBootstrapToken()
	if err != nil {
		return Token{}, fmt.Errorf("generate a token: %w", err)
	}
	return Parse(text)
}

// Parse reads a token, ignoring space around it. Its error never quotes the input.
func Parse(text string) (Token, error) {
	text = trim(text)
	if !bootstraputil.IsValidBootstrapToken(text) {
		return Token{}, fmt.Errorf("token: malformed: want 6 lower-case letters or digits, a dot and 16 more, and got %d characters", len([]rune(text)))
	}
	id, secret, _ := strings.Cut(text, ".")
	return Token{id: strings.Clone(id), secret: unique.Make(secret)}, nil
}

// parseID takes an id or a whole token.
func parseID(text string) (string, error) {
	if token, err := Parse(text); err == nil {
		return token.id, nil
	}
	if id := trim(text); bootstraputil.IsValidBootstrapTokenID(id) {
		return id, nil
	}
	return "", errors.New("malformed: want an id of 6 lower-case letters or digits, or a whole token")
}

func trim(text string) string { return strings.TrimSpace(strings.TrimPrefix(text, "\ufeff")) }

// ID returns the public part of the token.
func (t Token) ID() string { return t.id }

// IsZero reports whether t is no token.
func (t Token) IsZero() bool { return t.id == "" }

// Reveal returns the whole token, secret included.
func (t Token) Reveal() string {
	if t.IsZero() {
		return ""
	}
	return bootstraputil.TokenFromIDAndSecret(t.id, t.secret.Value())
}

// String returns the id, with asterisks for the secret.
func (t Token) String() string {
	if t.IsZero() {
		return ""
	}
	return t.id + ".****************"
}

// MarshalText returns what [Token.String] does, so a token does not survive JSON.
func (t Token) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// ErrNotAccepted is what [WaitAccepted] wraps when it gives up.
var ErrNotAccepted = errors.New("the server does not accept token")

// WaitAccepted returns a task that, once run, waits until the
// server authenticates the token. In a dry run it does nothing.
func WaitAccepted(token Token, timeout time.Duration) workflow.Task {
	return workflow.Func(WaitAcceptedTask, func(ctx context.Context, step *workflow.Step) error {
		if step.DryRun {
			return nil
		}
		return request.Poll(ctx, timeout, func(ctx context.Context) error {
			answer, err := api.Create(ctx, step.Client, &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token.Reveal()}})
			if err == nil && !answer.Status.Authenticated {
				return fmt.Errorf("%w %s; check that kube-apiserver runs with --enable-bootstrap-token-auth", ErrNotAccepted, token.id)
			}
			return request.Stop(err)
		})
	}).WithPermissions(api.Needs[*authenticationv1.TokenReview]("", "", "create")...)
}
