package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/bulk"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/pins"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/route"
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
		if problem := whyRejected(c.Token, stored, len(c.CA) == 0 && !c.noDiscovery(ctx)); problem != "" {
			f.fail(c.newToken(ctx), "token %s %s", c.Token.ID(), problem)
		} else if c.mode(ctx) == rbac.None && slices.ContainsFunc(stored, c.isGivenPlainToken) {
			f.fail(inviteAgain, "token %s is a plain token, and the mode none admits members by invitation only", c.Token.ID())
		} else {
			f.ok("token %s is live, with the right group and usages", c.Token.ID())
		}
	}
	var immortal []string
	for _, s := range stored {
		switch {
		case s.Problem != "" && s.ID != c.Token.ID():
			f.warn("kubectl -n kube-system delete secret "+shell.Join(bootstraputil.BootstrapTokenSecretName(s.ID)), "token %s is malformed: %s", s.ID, s.Problem)
		case s.Problem == "" && s.Expires == nil:
			immortal = append(immortal, s.ID)
		}
	}
	if len(immortal) > 0 {
		f.warn("karmada-bootstrap token delete "+strings.Join(immortal, " "), "these tokens never expire: %s", bulk.Some(immortal))
	}
	f.ok("every token is well-formed and expires")
	return nil
}

func (c *checker) isGivenPlainToken(s tokens.Stored) bool {
	return s.ID == c.Token.ID() && slices.Contains(s.Groups, tokens.Group)
}

// whyRejected says why the server would turn the token away, which the server itself never does.
func whyRejected(token tokens.Token, stored []tokens.Stored, discovers bool) string {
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
		f.fail(enableAuth, "bootstrap token authentication is off: the server rejects the valid token %s", live[0].ID())
	} else if err != nil {
		return err
	}
	f.ok("the server accepts bootstrap tokens")
	return nil
}

// checkInvitations has something to say only while an invitation exists.
func (c *checker) checkInvitations(ctx context.Context, f *findings) error {
	stored, err := c.tokens(ctx)
	stored = slices.DeleteFunc(slices.Clone(stored), func(s tokens.Stored) bool {
		return s.Labels[invitation.ClusterLabel] == "" || !s.Live(time.Now())
	})
	if len(stored) == 0 {
		return err
	}
	denials, err := rbac.NotInForce(ctx, c.admin, rbac.PostInvitedCSRs())
	if err != nil {
		return err
	}
	if len(denials) > 0 {
		f.fail(inviteAgain, "%s", denials[0])
	}
	if err := invitation.CheckNotAutoApproved(ctx, c.admin); errors.Is(err, invitation.ErrAutoApproved) {
		f.fail("bind that permission to "+tokens.Group+" alone", "%v", err)
	} else if err != nil {
		return err
	}

	if i := slices.IndexFunc(stored, func(s tokens.Stored) bool { return s.ID == c.Token.ID() }); i >= 0 {
		id, cluster := stored[i].ID, stored[i].Labels[invitation.ClusterLabel]
		if c.ClusterName != "" && c.ClusterName != cluster {
			f.fail(inviteAgain, "token %s invites %s, not %s", id, cluster, c.ClusterName)
		}
		secret, err := api.Get[*corev1.Secret](ctx, c.admin, metav1.NamespaceSystem, bootstraputil.BootstrapTokenSecretName(id))
		if err != nil {
			return err
		}
		if secret.Annotations[invitation.SpentAnnotation] != "" {
			f.fail(inviteAgain, "token %s is an invitation that has been used", id)
		}
	}
	f.ok("invitations may post CSRs, which only their own approver decides; only --probe shows whether it runs")
	return nil
}

// withToken returns a client that sends the token, if there is a CA to trust
// with it. A valid signature is enough: whoever made it has the token already.
func (c *checker) withToken(ctx context.Context) (kubernetes.Interface, error) {
	t, err := c.route(ctx)
	if err != nil || t.Anonymous == 0 {
		return nil, errNoRoute
	}
	ca := c.CA
	if len(ca) == 0 {
		info, err := c.published(ctx)
		if err != nil {
			return nil, err
		}
		if len(c.Pins) > 0 {
			ca, _ = pins.Match(info.CA, c.Pins)
		} else if c.signed(ctx) {
			ca = info.CA
		}
	}
	if len(ca) == 0 {
		return nil, skipped("the token is not sent to a server that no matching --discovery-token-ca-cert-hash, --ca-file or signature vouches for")
	}
	if is(t.Err(ca), route.ErrUntrusted, route.ErrName, route.ErrExpired) {
		return nil, skipped("the token is not sent to a server whose certificate does not verify")
	}
	return t.client(ca, c.Token)
}

func (c *checker) signed(ctx context.Context) bool {
	configMap, err := c.clusterInfo(ctx)
	return err == nil && clusterinfo.VerifySignature(configMap, c.Token) == nil
}

func (c *checker) checkMembersToken(ctx context.Context, f *findings) error {
	client, err := c.withToken(ctx)
	if err != nil {
		return err
	}
	who, err := client.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if apierrors.IsUnauthorized(err) {
		// With no token cleaner, an expired token keeps its signature until the signer next runs.
		causes := "it has expired, is absent or is mistyped, or bootstrap token authentication is off"
		if c.signed(ctx) {
			causes = "it has expired since cluster-info was signed for it, or bootstrap token authentication is off, or it lacks that usage"
		}
		f.fail("on the control plane, "+c.newToken(ctx)+"; if a new token is rejected too, "+enableAuth, "the server rejects token %s: %s", c.Token.ID(), causes)
		return nil
	}
	if err != nil {
		return err
	}
	groups := who.Status.UserInfo.Groups
	if !forKarmada(groups) {
		f.fail(c.newToken(ctx), "token %s is in the wrong group: it has %q, and needs %s", c.Token.ID(), groups, tokens.Group)
		return nil
	}

	plain, fix := slices.Contains(groups, tokens.Group), inviteAgain
	if plain {
		fix = runInit
	}
	mayPost, err := request.SelfAllowed(ctx, client, agentcsr.Creating(""))
	if err != nil {
		return err
	}
	if !mayPost {
		f.fail("on the control plane, "+fix, "User %s may not create certificatesigningrequests (API group %s)", who.Status.UserInfo.Username, certificatesv1.GroupName)
		return nil
	}
	if plain {
		byKarmada, err := request.SelfAllowed(ctx, client, agentcsr.Creating(karmada.ApprovalSubresource))
		if err != nil {
			return err
		}
		if !byKarmada {
			f.add(Unknown, "on the control plane, karmada-bootstrap doctor --probe", "the server accepts token %s, but it may not create certificatesigningrequests/%s, so Karmada will not "+
				"approve it. A member cannot see whether the controller approves in its place, the mode is none, or that RBAC is missing", c.Token.ID(), karmada.ApprovalSubresource)
		}
	}
	f.ok("the server accepts token %s, which may ask for a certificate", c.Token.ID())
	return nil
}
