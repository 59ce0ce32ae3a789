package doctor

import (
	"context"
	"crypto/x509"
	"errors"
	"slices"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	"k8s.io/utils/ptr"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/bulk"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/pins"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

// discover reads cluster-info as a member does first. Nothing secret is sent, and other checks whyRejected the certificate.
func (c *checker) discover(ctx context.Context) (*corev1.ConfigMap, error) {
	t, err := c.route(ctx)
	if err != nil || t.Anonymous == 0 {
		return nil, errNoRoute
	}
	client, err := t.client(nil, tokens.Token{})
	if err != nil {
		return nil, err
	}
	return clusterinfo.Get(ctx, client)
}

// published returns as much of cluster-info as can be read.
func (c *checker) published(ctx context.Context) (clusterinfo.Info, error) {
	configMap, err := c.clusterInfo(ctx)
	if apierrors.IsNotFound(err) || c.admin == nil && isRefusal(err) {
		return clusterinfo.Info{}, skipped("cluster-info cannot be read")
	}
	if err != nil {
		return clusterinfo.Info{}, err
	}
	// What is wrong with it is for checkClusterInfo to say.
	info, _ := clusterinfo.FromConfigMap(configMap)
	return info, nil
}

func (c *checker) checkClusterInfo(ctx context.Context, f *findings) error {
	if c.admin == nil && len(c.CA) > 0 {
		f.addExpiry(c.CA, "ask the control plane's admin for a command with the current CA")
		f.ok("a member that has the CA does not read cluster-info")
		return nil
	}
	configMap, err := c.clusterInfo(ctx)
	if apierrors.IsNotFound(err) {
		f.fail(runInit, "ConfigMap kube-public/cluster-info is missing")
		return nil
	}
	if _, err := c.published(ctx); err != nil {
		return err
	}
	info, err := clusterinfo.FromConfigMap(configMap)
	if errors.Is(err, clusterinfo.ErrCredentials) {
		f.fail(runInit+", and then replace those credentials: anyone could read them", "%v", err)
	} else if err != nil {
		f.fail(runInit, "malformed %v", err)
	}
	f.addExpiry(info.CA, runInit+" --ca-file FILE, with the current CA; then karmada-bootstrap enroll --all, or on each member "+renewAgent)
	if len(c.Pins) > 0 && len(info.CA) > 0 {
		if _, err := pins.Match(info.CA, c.Pins); err != nil {
			f.fail(c.newToken(ctx), "%v", err)
		}
	}
	f.ok("cluster-info is well-formed, and publishes %s", info.Server)
	return nil
}

// addExpiry reports the CAs of a bundle that end soon or have ended. It is a failure if none is left.
func (f *findings) addExpiry(bundle []byte, fix string) {
	// A bundle with no certificates has a finding already.
	certs, _ := certutil.ParseCertsPEM(bundle)
	status := Fail
	if slices.ContainsFunc(certs, func(cert *x509.Certificate) bool { return time.Now().Before(cert.NotAfter) }) {
		status = Warn
	}
	for _, cert := range certs {
		if time.Until(cert.NotAfter) < expiryNotice {
			f.add(status, fix, "the CA %q %s", cert.Subject.CommonName, expiry(cert.NotAfter))
		}
	}
}

const signerUser = "system:serviceaccount:kube-system:bootstrap-signer"

// signerNeeds are the rights that kube-apiserver's built-in Roles give the signer.
var signerNeeds = []authorizationv1.ResourceAttributes{
	{Verb: "update", Resource: "configmaps", Namespace: metav1.NamespacePublic, Name: bootstrapapi.ConfigMapClusterInfo},
	{Verb: "list", Resource: "secrets", Namespace: metav1.NamespaceSystem},
}

func (c *checker) checkSignatures(ctx context.Context, f *findings) error {
	if c.noDiscovery(ctx) {
		f.ok("members need no signature, since invitations carry the CA")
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
			f.ok("cluster-info is signed for every live token")
		}
		return err
	}
	cause, fix := c.whyUnsigned(ctx)
	if len(missing) > 0 {
		f.fail(fix, "cluster-info's signature is missing for %s: %s", bulk.Some(missing), cause)
	}
	if len(stale) > 0 {
		f.fail(fix, "cluster-info's signature is stale for %s, since its content changed: %s", bulk.Some(stale), cause)
	}
	return nil
}

func (c *checker) whyUnsigned(ctx context.Context) (cause, fix string) {
	if configMap, err := c.clusterInfo(ctx); err == nil && ptr.Deref(configMap.Immutable, false) {
		return "the ConfigMap is immutable", "kubectl -n kube-public delete configmap cluster-info, and then " + runInit
	}
	cause, fix = c.whyIdle(ctx, kubeManager, "bootstrapsigner", "")
	denied := slices.IndexFunc(signerNeeds, func(need authorizationv1.ResourceAttributes) bool {
		allowed, err := request.Allowed(ctx, c.admin, signerUser, nil, &need)
		return err == nil && !allowed
	})
	if denied < 0 || c.leader(ctx, kubeManager.name).stopped != "" {
		return cause, fix
	}
	// The Role matters only under --use-service-account-credentials, which Karmada's installers set.
	need := signerNeeds[denied]
	return "the signer may not " + need.Verb + " " + need.Resource + " in " + need.Namespace + ", since the Role or RoleBinding system:controller:bootstrap-signer there is gone or changed; or " + cause,
		"restart kube-apiserver, which restores its built-in Roles, and then kube-controller-manager, whose signer does not try twice; if that is not enough, " + fix
}

func (c *checker) checkMembersSignature(ctx context.Context, f *findings) error {
	if len(c.CA) > 0 {
		f.ok("a member that has the CA needs no signature")
		return nil
	}
	if _, err := c.published(ctx); err != nil {
		return err
	}
	configMap, _ := c.clusterInfo(ctx)
	const askAdmin = "on the control plane, karmada-bootstrap doctor --token TOKEN tells which"
	if err := clusterinfo.VerifySignature(configMap, c.Token); errors.Is(err, clusterinfo.ErrUnsigned) {
		f.fail(askAdmin, "%v: the token has expired, is absent or lacks the usage signing, or no signer is at work", err)
	} else if err != nil {
		f.fail(askAdmin, "%v: the token is mistyped, or the signature is stale", err)
	}
	f.ok("the token's signature on cluster-info verifies")
	return nil
}
