package route

import (
	"bytes"
	"crypto/x509"
	"slices"
	"strings"
	"time"

	certutil "k8s.io/client-go/util/cert"
)

const renewAdvice = "renew the API server's certificate (--tls-cert-file), or correct this machine's clock"

func (c connection) checkCertificate(ca []byte) []*Problem {
	var problems []*Problem
	leaf, now := c.chain[0], time.Now()
	if leaf.VerifyHostname(c.name) != nil {
		names := slices.Clone(leaf.DNSNames)
		for _, ip := range leaf.IPAddresses {
			names = append(names, ip.String())
		}
		problems = append(problems, problem(ErrName, "add the name to the API server's certificate (certSANs)",
			"%s is not among the certificate's names: %s", c.name, strings.Join(names, ", ")))
	}
	switch {
	case now.After(leaf.NotAfter):
		problems = append(problems, problem(ErrExpired, renewAdvice, "the certificate of %s expired on %s", c.address, Date(leaf.NotAfter)))
		now = leaf.NotAfter
	case now.Before(leaf.NotBefore):
		problems = append(problems, problem(ErrExpired, "set both clocks by NTP", "the certificate of %s is not valid until %s", c.address, Date(leaf.NotBefore)))
		now = leaf.NotBefore
	}
	if len(ca) == 0 {
		return problems
	}
	err := verify(c.chain, ca, now)
	if err == nil {
		return problems
	}
	// The verifier takes an expired issuer for an unknown one.
	roots, _ := certutil.ParseCertsPEM(ca)
	for _, issuer := range slices.Concat(c.chain[1:], roots) {
		if now.After(issuer.NotAfter) && verify(c.chain, ca, issuer.NotAfter) == nil {
			return append(problems, problem(ErrExpired, "renew that CA, and the API server's certificate with it",
				"the CA %q, on which the certificate of %s depends, expired on %s", issuer.Subject.CommonName, c.address, Date(issuer.NotAfter)))
		}
	}
	return append(problems, problem(ErrUntrusted, trustAdvice, "the CA does not verify the server at %s, whose certificate is from %q: %v", c.address, leaf.Issuer.CommonName, err))
}

func verify(chain []*x509.Certificate, ca []byte, at time.Time) error {
	opts := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), CurrentTime: at}
	opts.Roots.AppendCertsFromPEM(ca)
	for _, cert := range chain[1:] {
		opts.Intermediates.AddCert(cert)
	}
	_, err := chain[0].Verify(opts)
	return err
}

func fingerprint(chain []*x509.Certificate) string {
	var b strings.Builder
	for _, cert := range chain {
		b.Write(cert.Raw)
	}
	return b.String()
}

// Date formats a certificate's time for a message.
func Date(t time.Time) string { return t.UTC().Format("2006-01-02 15:04 MST") }

// Certificates returns each certificate that a backend sent, once, intermediate ones included.
func (r Result) Certificates() []*x509.Certificate {
	var certs []*x509.Certificate
	for _, c := range r.connections {
		for _, cert := range c.chain {
			if !slices.ContainsFunc(certs, cert.Equal) {
				certs = append(certs, cert)
			}
		}
	}
	return certs
}

// Refuses reports whether a backend lists the CAs whose client certificates it
// accepts, and none of them issued a certificate of the chain. It goes by
// names, so false proves nothing; [Route.Prove] does.
func (r Result) Refuses(chain []*x509.Certificate) bool {
	return slices.ContainsFunc(r.connections, func(c connection) bool {
		return c.asked != nil && len(c.asked.AcceptableCAs) > 0 && !slices.ContainsFunc(c.asked.AcceptableCAs, func(name []byte) bool {
			return slices.ContainsFunc(chain, func(cert *x509.Certificate) bool { return bytes.Equal(cert.RawIssuer, name) })
		})
	})
}
