package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/shell"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	inviteAgain = "karmada-bootstrap invite NAME"
	enableAuth  = "run kube-apiserver with --enable-bootstrap-token-auth"
	signing     = "signing"
	authUsage   = "authentication"
	errNoToken  = skipped("there is no live token to try; --probe makes one")
)

// newToken is the command that gives a working token in the control plane's mode.
func (c *checker) newToken(ctx context.Context) string {
	if c.mode(ctx) == rbac.None || c.noDiscovery(ctx) {
		return inviteAgain
	}
	return "karmada-bootstrap token create --print-register-command, or " + inviteAgain
}

// grace is for a token that was made a moment ago. It leaves half of the check's time to spare.
func (c *checker) grace() time.Duration { return min(2*time.Second, c.Timeout/2) }

func (c *checker) checkTokens(ctx context.Context, f *findings) error {
	stored, err := c.tokens(ctx)
	if err != nil {
		return err
	}
	if !c.Token.IsZero() {
		if problem := judge(c.Token, stored, len(c.CA) == 0 && !c.noDiscovery(ctx)); problem != "" {
			f.add(Fail, c.newToken(ctx), "token %s %s", c.Token.ID(), problem)
		} else if c.mode(ctx) == rbac.None && slices.ContainsFunc(stored, c.isGivenPlainToken) {
			f.add(Fail, inviteAgain, "token %s is a plain token, and the mode none admits members by invitation only", c.Token.ID())
		} else {
			f.add(OK, "", "token %s is live, with the right group and usages", c.Token.ID())
		}
	}
	var immortal []string
	for _, s := range stored {
		switch {
		case s.Problem != "" && s.ID != c.Token.ID():
			f.add(Warn, "kubectl -n kube-system delete secret "+shell.Join(bootstraputil.BootstrapTokenSecretName(s.ID)), "token %s is malformed: %s", s.ID, s.Problem)
		case s.Problem == "" && s.Expires == nil:
			immortal = append(immortal, s.ID)
		}
	}
	if len(immortal) > 0 {
		f.add(Warn, "karmada-bootstrap token delete "+strings.Join(immortal, " "), "these tokens never expire: %s", some(immortal, ", "))
	}
	f.okIfNone("every token is well-formed and expires")
	return nil
}

func (c *checker) isGivenPlainToken(s tokens.Stored) bool {
	return s.ID == c.Token.ID() && slices.Contains(s.Groups, tokens.Group)
}

// judge says why the server would turn the token away, which the server itself never does.
func judge(token tokens.Token, stored []tokens.Stored, discovers bool) string {
	i := slices.IndexFunc(stored, func(s tokens.Stored) bool { return s.ID == token.ID() })
	if i < 0 {
		return "is absent: it was deleted, is another control plane's, or its id is mistyped"
	}
	switch s := stored[i]; {
	case s.Problem != "":
		return "is malformed: " + s.Problem
	case s.Token != token:
		return "is mistyped: the part after the dot is not the stored one"
	case s.Expired(time.Now()):
		return "expired at " + s.Expires.UTC().Format(time.RFC3339)
	case !slices.Contains(s.Usages, authUsage):
		return "lacks the usage " + authUsage
	case discovers && !slices.Contains(s.Usages, signing):
		return "lacks the usage " + signing
	case !forKarmada(s.Groups):
		return fmt.Sprintf("is in the wrong group: it has %q, and needs %s", s.Groups, tokens.Group)
	}
	return ""
}

func forKarmada(groups []string) bool {
	return slices.Contains(groups, tokens.Group) || slices.Contains(groups, tokens.InvitedGroup)
}

// liveTokens returns the tokens with the usage that will outlast this pass. With
// none the check is skipped, unless the probe is about to make up for it.
func (c *checker) liveTokens(ctx context.Context, usage string) ([]tokens.Token, error) {
	stored, err := c.tokens(ctx)
	var live []tokens.Token
	for _, s := range stored {
		if s.Live(time.Now().Add(c.Timeout)) && slices.Contains(s.Usages, usage) {
			live = append(live, s.Token)
		}
	}
	if err == nil && len(live) == 0 && !c.Probe {
		err = errNoToken
	}
	return live, err
}

func (c *checker) checkTokenAuth(ctx context.Context, f *findings) error {
	live, err := c.liveTokens(ctx, authUsage)
	if len(live) == 0 {
		return err
	}
	_, err = workflow.Run(ctx, c.admin, []workflow.Task{tokens.WaitAccepted(live[0], c.grace())})
	if errors.Is(err, tokens.ErrNotAccepted) {
		f.add(Fail, enableAuth, "bootstrap token authentication is off: the server rejects the valid token %s", live[0].ID())
	} else if err != nil {
		return err
	}
	f.okIfNone("the server accepts bootstrap tokens")
	return nil
}
