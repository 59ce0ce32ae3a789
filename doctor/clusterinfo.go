package doctor

import (
	"context"
	"crypto/x509"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	certutil "k8s.io/client-go/util/cert"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

// discover reads cluster-info as a member does first. Nothing secret is sent, and other checks judge the certificate.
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
		f.okIfNone("a member that has the CA does not read cluster-info")
		return nil
	}
	configMap, err := c.clusterInfo(ctx)
	if apierrors.IsNotFound(err) {
		f.add(Fail, runInit, "ConfigMap kube-public/cluster-info is missing")
		return nil
	}
	if _, err := c.published(ctx); err != nil {
		return err
	}
	info, err := clusterinfo.FromConfigMap(configMap)
	if errors.Is(err, clusterinfo.ErrCredentials) {
		f.add(Fail, runInit+", and then replace those credentials: anyone could read them", "%v", err)
	} else if err != nil {
		f.add(Fail, runInit, "malformed %v", err)
	}
	f.addExpiry(info.CA, runInit+" --ca-file FILE, with the current CA; then, on each member, "+renewAgent)
	if len(c.Pins) > 0 && len(info.CA) > 0 {
		if _, err := info.PinnedCA(c.Pins); err != nil {
			f.add(Fail, c.newToken(ctx), "%v", err)
		}
	}
	f.okIfNone("cluster-info is well-formed, and publishes %s", info.Server)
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
			f.add(status, fix, "the CA %q %s", cert.Subject.CommonName, ending(cert.NotAfter))
		}
	}
}
