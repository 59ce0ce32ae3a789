package doctor

import (
	"context"
	"errors"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
)

const signerUser = "system:serviceaccount:kube-system:bootstrap-signer"

// signerNeeds are the rights that kube-apiserver's built-in Roles give the signer.
var signerNeeds = []authorizationv1.ResourceAttributes{
	{Verb: "update", Resource: "configmaps", Namespace: metav1.NamespacePublic, Name: bootstrapapi.ConfigMapClusterInfo},
	{Verb: "list", Resource: "secrets", Namespace: metav1.NamespaceSystem},
}

func (c *checker) checkSignatures(ctx context.Context, f *findings) error {
	if c.noDiscovery(ctx) {
		f.add(OK, "", "members need no signature, since invitations carry the CA")
		return nil
	}
	live, err := c.liveTokens(ctx, signing)
	if len(live) == 0 {
		return err
	}
	if _, err := c.published(ctx); err != nil {
		return err
	}
	var missing, stale []string
	err = request.Poll(ctx, c.grace(), func(context.Context) error {
		configMap, err := clusterinfo.Get(ctx, c.admin)
		if err != nil {
			return request.Stop(err)
		}
		missing, stale = nil, nil
		for _, token := range live {
			if err := clusterinfo.VerifySignature(configMap, token); errors.Is(err, clusterinfo.ErrUnsigned) {
				missing = append(missing, token.ID())
			} else if err != nil {
				stale = append(stale, token.ID())
			}
		}
		if len(missing)+len(stale) > 0 {
			return clusterinfo.ErrUnsigned
		}
		return nil
	})
	if len(missing)+len(stale) == 0 {
		if err == nil {
			f.add(OK, "", "cluster-info is signed for every live token")
		}
		return err
	}
	cause, fix := c.whyUnsigned(ctx)
	if len(missing) > 0 {
		f.add(Fail, fix, "cluster-info's signature is missing for %s: %s", some(missing, ", "), cause)
	}
	if len(stale) > 0 {
		f.add(Fail, fix, "cluster-info's signature is stale for %s, since its content changed: %s", some(stale, ", "), cause)
	}
	return nil
}

func (c *checker) whyUnsigned(ctx context.Context) (cause, fix string) {
	if configMap, err := c.clusterInfo(ctx); err == nil && configMap.Immutable != nil && *configMap.Immutable {
		return "the ConfigMap is immutable", "kubectl -n kube-public delete configmap cluster-info, and then " + runInit
	}
	cause, fix = c.whyIdle(ctx, kubeManager, "bootstrapsigner", "")
	denied := slices.IndexFunc(signerNeeds, func(need authorizationv1.ResourceAttributes) bool {
		allowed, err := request.Allowed(ctx, c.admin, signerUser, nil, &need)
		return err == nil && !allowed
	})
	if state, _ := c.leaders[kubeManager](ctx); denied < 0 || state.stopped != "" {
		return cause, fix
	}
	// The Role matters only under --use-service-account-credentials, which Karmada's installers set.
	need := signerNeeds[denied]
	return "the signer may not " + need.Verb + " " + need.Resource + " in " + need.Namespace + ", since the Role or RoleBinding system:controller:bootstrap-signer there is gone or changed; or " + cause,
		"restart kube-apiserver, which restores its built-in Roles, and then kube-controller-manager, whose signer does not try twice; if that is not enough, " + fix
}

func (c *checker) checkMembersSignature(ctx context.Context, f *findings) error {
	if len(c.CA) > 0 {
		f.add(OK, "", "a member that has the CA needs no signature")
		return nil
	}
	if _, err := c.published(ctx); err != nil {
		return err
	}
	configMap, _ := c.clusterInfo(ctx)
	const askAdmin = "on the control plane, karmada-bootstrap doctor --token TOKEN tells which"
	if err := clusterinfo.VerifySignature(configMap, c.Token); errors.Is(err, clusterinfo.ErrUnsigned) {
		f.add(Fail, askAdmin, "%v: the token has expired, is absent or lacks the usage signing, or no signer is at work", err)
	} else if err != nil {
		f.add(Fail, askAdmin, "%v: the token is mistyped, or the signature is stale", err)
	}
	f.okIfNone("the token's signature on cluster-info verifies")
	return nil
}
