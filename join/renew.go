package join

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
)

// RenewOptions are the choices in a renewal. The zero value will do.
type RenewOptions struct {
	// CA, in PEM, takes the place of the CAs that cluster-info publishes.
	CA []byte
	// Validity, Timeout and Progress are as in [Options].
	Validity, Timeout time.Duration
	Progress          func(message string)
}

// Renew returns new, proven credentials: another key and certificate, and the
// CAs that the control plane publishes now. It needs no token, since it asks as
// the agent, over TLS that c's CAs verify. c stays good until it expires.
func (c Credentials) Renew(ctx context.Context, renew RenewOptions) (Credentials, error) {
	var caErr error
	if len(renew.CA) > 0 {
		var info clusterinfo.Info
		// Only the CA is in question; the address is the kubeconfig's, whatever its form.
		info, caErr = clusterinfo.Info{Server: "karmada.example", CA: renew.CA}.Normalize()
		c.CA = info.CA
	}
	opts, err := Options{Validity: renew.Validity, Timeout: renew.Timeout, Progress: renew.Progress}.withDefaults(caErr)
	if err != nil {
		return Credentials{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, opts.Timeout)
	defer cancel()

	if c, err = c.Verify(ctx); err != nil {
		return Credentials{}, err
	}
	if !c.MayRenew && c.Unreviewed == "" {
		return Credentials{}, mark(ErrMayNotAsk, errors.New("the control plane does not approve renewals: it lacks its bootstrap objects"))
	}
	config, err := c.RESTConfig()
	if err != nil {
		return Credentials{}, err
	}
	if len(renew.CA) == 0 {
		if c.CA, err = c.publishedCA(ctx); err != nil {
			return Credentials{}, err
		}
		if err := c.tryRoute(ctx, c.CA); err != nil {
			return Credentials{}, fmt.Errorf("the CAs in cluster-info would cut the agent off: %w", err)
		}
	}
	if err := c.obtain(ctx, config, opts); err != nil {
		return Credentials{}, err
	}
	if c, err = c.Verify(ctx); err != nil {
		// The text is kept and ErrRejected is not, since the old certificate still works.
		return Credentials{}, mark(ErrUnproven, errors.New("the new certificate does not work: "+c.Unreviewed))
	}
	return c, nil
}

// published reads cluster-info anonymously, as Karmada's own objects allow, or else as the agent.
func (c Credentials) published(ctx context.Context) (*corev1.ConfigMap, error) {
	configMap, err := c.readInfo(ctx, c.anonymous(c.CA))
	if errors.Is(err, ErrNoDiscovery) {
		// Verify has seen that there is a key.
		config, _ := c.RESTConfig()
		if configMap, err = c.readInfo(ctx, config); errors.Is(err, ErrNoDiscovery) {
			err = mark(ErrNoDiscovery, errors.New("neither the agent nor anonymous users may read cluster-info, so give the CAs themselves"))
		}
	}
	return configMap, err
}

func (c Credentials) publishedCA(ctx context.Context) ([]byte, error) {
	configMap, err := c.published(ctx)
	if err != nil {
		return nil, err
	}
	info, err := clusterinfo.FromConfigMap(configMap)
	if len(info.CA) == 0 {
		return nil, err
	}
	return info.CA, nil
}
