package join

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
)

// signerTimeout is ample for a signer that is running. Beyond it, the token is
// far more likely to be unknown, and waiting would only hide that.
const signerTimeout = 15 * time.Second

// discover returns the CAs that the pins vouch for, and the whole published
// bundle, which a server verified by those has vouched for in turn.
func (c Credentials) discover(ctx context.Context, opts Options) (pinned, bundle []byte, err error) {
	// No credential goes over this connection, and nothing from it is trusted yet.
	unverified := c.anonymous(nil)
	unverified.Insecure = true
	var first *corev1.ConfigMap
	err = request.Poll(ctx, signerTimeout, func(ctx context.Context) (err error) {
		if first, err = c.readInfo(ctx, unverified); err != nil {
			return request.Stop(err)
		}
		err = clusterinfo.VerifySignature(first, opts.Token)
		switch {
		case errors.Is(err, clusterinfo.ErrUnsigned):
			return fmt.Errorf("%w: the token has expired or does not exist, or the control plane runs no bootstrapsigner", err)
		case err != nil:
			return request.Stop(fmt.Errorf("%w: the token is mistyped, or this is not the control plane that issued it", err))
		}
		return nil
	})
	if err != nil {
		return nil, nil, err
	}

	// We need only the CA. What else is wrong with cluster-info is the admin's concern.
	info, err := clusterinfo.FromConfigMap(first)
	if len(info.CA) == 0 {
		return nil, nil, err
	}
	if pinned, err = info.PinnedCA(opts.Pins); err != nil {
		return nil, nil, fmt.Errorf("%w: the CA was rotated, or this is an impostor; get a new command from the control plane's admin", err)
	}
	second, err := c.readInfo(ctx, c.anonymous(pinned))
	if err != nil {
		return nil, nil, err
	}
	if first.Data[bootstrapapi.KubeConfigKey] != second.Data[bootstrapapi.KubeConfigKey] {
		return nil, nil, errors.New("cluster-info differs between the unverified read and the verified one: it has just changed, or someone is in between; try again")
	}
	return pinned, info.CA, nil
}

func (c Credentials) readInfo(ctx context.Context, config *rest.Config) (*corev1.ConfigMap, error) {
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	configMap, err := clusterinfo.Get(ctx, client)
	if err == nil {
		return configMap, nil
	}
	switch cause := c.blameRoute(ctx, err, config.CAData); {
	case cause != nil:
		return nil, cause
	case apierrors.IsUnauthorized(err):
		return nil, mark(ErrNoDiscovery, explain(err, "the server has anonymous access off, so give the CA itself"))
	case apierrors.IsForbidden(err), apierrors.IsNotFound(err):
		return nil, mark(ErrNoDiscovery, explain(err, "the control plane lacks its bootstrap objects, or lets no anonymous user read cluster-info"))
	}
	return nil, err
}
