package clusters

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/reach"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/replies"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
)

// A Ready Cluster shows only that its agent reaches the control plane. The trials
// here take the two paths in the other direction: a Work, and the cluster proxy.

// ErrWebhook means that the server cannot call an admission webhook for Works.
var ErrWebhook = errors.New("no Work can be written, so no workload reaches a member or leaves it")

// TryWork creates an empty Work in a dry run.
func TryWork(ctx context.Context, client kubernetes.Interface, namespace string) error {
	if request.IsFake(client) {
		return nil
	}
	const work = `{"apiVersion": "` + karmada.WorkGroup + `/v1alpha1", "kind": "Work", "metadata": {"name": "karmada-bootstrap-trial"}, "spec": {}}`
	err := client.Discovery().RESTClient().Post().AbsPath(worksPath(namespace)).Param("dryRun", metav1.DryRunAll).MaxRetries(0).
		SetHeader("Accept", "application/json").SetHeader("Content-Type", "application/json").Body([]byte(work)).Do(ctx).Error()
	if apierrors.IsInternalError(err) && strings.Contains(err.Error(), "failed calling webhook") {
		return fmt.Errorf("%w: %w", ErrWebhook, err)
	}
	return err
}

// WebhookFix says what has to change for an [ErrWebhook].
func WebhookFix(err error) string {
	if strings.Contains(err.Error(), "x509:") {
		return "on the control plane, put the CA of that webhook's certificate in each caBundle of its Mutating- and ValidatingWebhookConfiguration, or give the webhook a certificate that they verify"
	}
	return "on the control plane's host, get that webhook running where the API server reaches it"
}

// The errors of [TryProxy] and [TryDirect].
var (
	// ErrStale means that the member's token on the control plane is rejected or missing.
	ErrStale = errors.New("the control plane has no token that the member accepts")
	// ErrUntrusted means that the member's CA on the control plane does not verify what answers at its endpoint.
	ErrUntrusted = errors.New("the control plane does not trust the server at the member's endpoint")
	// ErrUnreached is no fault: pull mode is for members that the control plane cannot reach.
	ErrUnreached = errors.New("the member is out of reach")
)

// trialTime is spent on each member behind a firewall that drops packets.
const trialTime = 2 * time.Second

// TryProxy sends one request through the cluster proxy, to the member with this endpoint.
func TryProxy(ctx context.Context, controlPlane kubernetes.Interface, name, endpoint string) error {
	member, err := Proxy(controlPlane, name)
	if err != nil {
		return err
	}
	return try(ctx, member, endpoint)
}

// TryDirect is [TryProxy] for an agent, which may not use the proxy. It makes the proxy's request
// from here, with the token and the CA that the control plane holds.
func TryDirect(ctx context.Context, controlPlane kubernetes.Interface, cluster *Cluster) error {
	spec := cluster.Spec
	if spec.ImpersonatorSecretRef == nil || spec.InsecureSkipTLSVerification || !strings.HasPrefix(spec.APIEndpoint, "https://") {
		return ErrUnreached
	}
	var stored [2]corev1.Secret
	for i, ref := range []*corev1.SecretReference{spec.SecretRef, spec.ImpersonatorSecretRef} {
		if ref == nil {
			continue
		}
		secret, err := api.Get[*corev1.Secret](ctx, controlPlane, ref.Namespace, ref.Name)
		if request.MissingResource(err) != "" {
			return fmt.Errorf("%w: %w", ErrStale, err)
		}
		if err != nil {
			return err
		}
		stored[i] = *secret
	}
	proxy, err := url.Parse(spec.ProxyURL)
	if err != nil || spec.ProxyURL == "" {
		proxy = nil
	}
	member, err := kubernetes.NewForConfig(&rest.Config{
		Host: spec.APIEndpoint, Proxy: http.ProxyURL(proxy), WrapTransport: replies.Limit,
		BearerToken: string(stored[1].Data[TokenKey]), TLSClientConfig: rest.TLSClientConfig{CAData: stored[0].Data[CAKey]},
	})
	if err != nil {
		return err
	}
	return try(ctx, member, spec.APIEndpoint)
}

// The keys of the Secrets that an agent stores.
const (
	TokenKey = "token"
	CAKey    = "caBundle"
)

func try(ctx context.Context, member kubernetes.Interface, endpoint string) error {
	ctx, cancel := context.WithTimeout(ctx, trialTime)
	defer cancel()
	switch err := member.Discovery().RESTClient().Get().AbsPath("/version").MaxRetries(0).Do(ctx).Error(); {
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), "clusters/proxy"):
		return err
	// A member that refuses the impersonated user has accepted the token.
	case err == nil, apierrors.IsForbidden(err):
		return nil
	case apierrors.IsUnauthorized(err), request.MissingResource(err) == "secrets":
		return fmt.Errorf("%w: %w", ErrStale, err)
	// The proxy passes the failure on as text.
	case strings.Contains(err.Error(), "x509:") && !isInCluster(endpoint):
		return fmt.Errorf("%w, %s: %w", ErrUntrusted, endpoint, err)
	}
	return ErrUnreached
}

// isInCluster reports whether the endpoint is how any pod reaches its own cluster, and so leads elsewhere from another cluster.
func isInCluster(endpoint string) bool {
	// The Service "kubernetes" has the first address of its range.
	service, err := netip.ParseAddrPort(strings.TrimPrefix(endpoint, "https://"))
	return reach.Of(endpoint) == reach.InCluster || err == nil && service.Port() == 443 && service.Addr().As16()[15] == 1 && !service.Addr().IsLoopback()
}
