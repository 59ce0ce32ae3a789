package doctor

import (
	"context"
	"errors"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/route"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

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
			ca, _ = info.PinnedCA(c.Pins)
		} else if c.signed(ctx) {
			ca = info.CA
		}
	}
	if len(ca) == 0 {
		return nil, skipped("the token is not sent to a server that no matching --discovery-token-ca-cert-hash, --ca-file or signature vouches for")
	}
	if err := t.Err(ca); errors.Is(err, route.ErrUntrusted) || errors.Is(err, route.ErrName) || errors.Is(err, route.ErrExpired) {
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
		f.add(Fail, "on the control plane, "+c.newToken(ctx)+"; if a new token is rejected too, "+enableAuth, "the server rejects token %s: %s", c.Token.ID(), causes)
		return nil
	}
	if err != nil {
		return err
	}
	groups := who.Status.UserInfo.Groups
	if !forKarmada(groups) {
		f.add(Fail, c.newToken(ctx), "token %s is in the wrong group: it has %q, and needs %s", c.Token.ID(), groups, tokens.Group)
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
		f.add(Fail, "on the control plane, "+fix, "User %s may not create certificatesigningrequests (API group %s)", who.Status.UserInfo.Username, certificatesv1.GroupName)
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
	f.okIfNone("the server accepts token %s, which may ask for a certificate", c.Token.ID())
	return nil
}
