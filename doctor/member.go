package doctor

import (
	"context"
	"errors"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

// memberClient returns a client that sends the token, if there is a CA to trust
// with it. A valid signature is enough: whoever made it has the token already.
func (e *exam) memberClient(ctx context.Context) (kubernetes.Interface, error) {
	const untrusted = skipped("the token is not sent to a server that no matching --discovery-token-ca-cert-hash, --ca-file or signature vouches for")
	c, err := e.contact(ctx)
	if err != nil {
		return nil, skipped("the endpoint cannot be reached")
	}
	ca := e.CA
	if len(ca) == 0 {
		info, err := e.published(ctx)
		if err != nil {
			return nil, err
		}
		configMap, _ := e.clusterInfo(ctx)
		if len(e.Pins) > 0 {
			ca, _ = info.PinnedCA(e.Pins)
		} else if clusterinfo.VerifySignature(configMap, e.Token) == nil {
			ca = info.CA
		}
	}
	if len(ca) == 0 {
		return nil, untrusted
	}
	if verify(c.chain, ca) != nil || c.chain[0].VerifyHostname(c.endpoint.Hostname()) != nil {
		return nil, skipped("the token is not sent to a server whose certificate does not verify")
	}
	config := e.anonymousConfig()
	config.CAData, config.BearerToken = ca, e.Token.Reveal()
	return kubernetes.NewForConfig(config)
}

func (e *exam) checkMembersSignature(ctx context.Context, f *findings) error {
	if _, err := e.published(ctx); err != nil {
		return err
	}
	configMap, _ := e.clusterInfo(ctx)
	const askAdmin = "on the control plane, karmada-bootstrap doctor --token TOKEN tells which"
	if err := clusterinfo.VerifySignature(configMap, e.Token); errors.Is(err, clusterinfo.ErrUnsigned) {
		f.add(Fail, askAdmin, "%v: the token is absent, expired or lacks the usage signing, or no signer is running", err)
	} else if err != nil {
		f.add(Fail, askAdmin, "%v: the token is mistyped, or the signature is stale", err)
	}
	f.okIfNone("the token's signature on cluster-info verifies")
	return nil
}

func (e *exam) checkMembersToken(ctx context.Context, f *findings) error {
	client, err := e.memberClient(ctx)
	if err != nil {
		return err
	}
	who, err := client.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if apierrors.IsUnauthorized(err) {
		if configMap, err := e.clusterInfo(ctx); err == nil && clusterinfo.VerifySignature(configMap, e.Token) == nil {
			f.add(Fail, enableAuth+"; or "+e.newToken(ctx), "the server signs for token %s and rejects it: bootstrap token authentication is off, or the token lacks that usage", e.Token.ID())
		} else {
			f.add(Fail, e.newToken(ctx), "the server rejects token %s: it is absent, expired or mistyped", e.Token.ID())
		}
		return nil
	}
	if err != nil {
		return err
	}
	groups := who.Status.UserInfo.Groups
	if !forKarmada(groups) {
		f.add(Fail, e.newToken(ctx), "token %s is in the wrong group: it has %q, and needs %s", e.Token.ID(), groups, tokens.Group)
		return nil
	}

	needs, fix := []string{""}, inviteAgain
	if slices.Contains(groups, tokens.Group) {
		needs, fix = append(needs, agentcsr.Approval), runInit
	}
	for _, subresource := range needs {
		ask := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: agentcsr.Creating(subresource)}}
		review, err := client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, ask, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		if !review.Status.Allowed {
			f.add(Fail, "on the control plane, "+fix, "User %s may not create %s (API group %s)",
				who.Status.UserInfo.Username, strings.TrimSuffix("certificatesigningrequests/"+subresource, "/"), certificatesv1.GroupName)
		}
	}
	f.okIfNone("the server accepts token %s, which may ask for a certificate", e.Token.ID())
	return nil
}
