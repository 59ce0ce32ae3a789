package join

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"time"
	"unique"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

func (c *Credentials) obtain(ctx context.Context, opts Options, trusted []byte) error {
	client, err := connect(opts.Endpoint, opts.Token.Reveal(), rest.TLSClientConfig{CAData: trusted})
	if err != nil {
		return err
	}
	deadline, _ := ctx.Deadline()
	csr, key, err := agentcsr.New(opts.ClusterName, opts.Validity, time.Until(deadline).Truncate(time.Second))
	if err != nil {
		return err
	}
	csr, err = agentcsr.Post(ctx, client, csr)
	switch {
	case apierrors.IsUnauthorized(err):
		return explain(err, "token "+opts.Token.ID()+" has expired, was deleted or is mistyped, or the server has bootstrap tokens off")
	case apierrors.IsForbidden(err):
		return explain(err, "the token is in the wrong group, or the control plane needs `karmada-bootstrap init` or a new invitation")
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return explain(err, wrongCertificate)
	case err != nil:
		return err
	}

	opts.Progress("waiting for CSR " + csr.Name + " to be approved and signed")
	csr, err = agentcsr.Follow(ctx, client, csr)
	switch {
	case errors.Is(err, agentcsr.ErrPending) && slices.Contains(csr.Spec.Groups, tokens.InvitedGroup):
		return fmt.Errorf("CSR %s: %w; an invitation needs `karmada-bootstrap approve --watch` running on the control plane", csr.Name, err)
	case errors.Is(err, agentcsr.ErrPending), errors.Is(err, agentcsr.ErrUnsigned):
		return fmt.Errorf("CSR %s: %w; `karmada-bootstrap doctor` on the control plane says why", csr.Name, err)
	case err != nil:
		return fmt.Errorf("CSR %s: %w", csr.Name, err)
	}
	if _, err := tls.X509KeyPair(csr.Status.Certificate, key); err != nil {
		return fmt.Errorf("CSR %s: its certificate is of no use: %w", csr.Name, err)
	}
	certs, err := certutil.ParseCertsPEM(csr.Status.Certificate)
	if err == nil {
		c.Certificate, c.Expires, c.key = csr.Status.Certificate, certs[0].NotAfter, unique.Make(string(key))
	}
	return err
}
