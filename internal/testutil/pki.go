package testutil

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/http"
	"slices"
	"testing"
	"time"

	"k8s.io/client-go/util/keyutil"
)

// KeyPair is a certificate and its key. Cert and Key are PEM.
type KeyPair struct {
	Cert, Key []byte
	cert      *x509.Certificate
	key       *ecdsa.PrivateKey
}

// NewCA returns a CA that is good for two years.
func NewCA(t testing.TB) KeyPair { return NewCAUntil(t, time.Now().AddDate(2, 0, 0)) }

// NewCAUntil returns a CA that expires at notAfter.
func NewCAUntil(t testing.TB, notAfter time.Time) KeyPair { return issue(t, nil, caTemplate(notAfter)) }

func caTemplate(notAfter time.Time) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: "test-ca-" + rand.Text()[:6]}, NotAfter: notAfter,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
}

// Client issues a client certificate.
func (ca KeyPair) Client(t testing.TB, user string, groups ...string) KeyPair {
	return ca.ClientUntil(t, ca.cert.NotAfter, user, groups...)
}

// ClientUntil is Client for a certificate that expires at notAfter.
func (ca KeyPair) ClientUntil(t testing.TB, notAfter time.Time, user string, groups ...string) KeyPair {
	return issue(t, &ca, &x509.Certificate{
		Subject: pkix.Name{CommonName: user, Organization: groups}, NotAfter: notAfter,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
}

// Server issues a certificate for 127.0.0.1 and an in-cluster name, and not for localhost.
func (ca KeyPair) Server(t testing.TB) KeyPair {
	return ca.ServerFor(t, ca.cert.NotAfter, "127.0.0.1", "karmada-apiserver.karmada-system.svc")
}

// ServerFor issues a certificate for these names and addresses, which expires at notAfter.
func (ca KeyPair) ServerFor(t testing.TB, notAfter time.Time, names ...string) KeyPair {
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "karmada-apiserver"}, NotAfter: notAfter, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	return issue(t, &ca, template)
}

// Intermediate issues a CA that expires at notAfter.
func (ca KeyPair) Intermediate(t testing.TB, notAfter time.Time) KeyPair {
	return issue(t, &ca, caTemplate(notAfter))
}

// WithChain returns the pair with its issuer's certificate after its own, as a server sends them.
func (ca KeyPair) WithChain(issuer KeyPair) KeyPair {
	ca.Cert = slices.Concat(ca.Cert, issuer.Cert)
	return ca
}

func issue(t testing.TB, ca *KeyPair, template *x509.Certificate) KeyPair {
	key := Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	if ca == nil {
		ca = &KeyPair{cert: template, key: key}
	}
	template.NotBefore = time.Now().AddDate(-1, 0, 0)
	der := Must(x509.CreateCertificate(rand.Reader, template, ca.cert, &key.PublicKey, ca.key))(t)
	return KeyPair{
		Cert: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		Key:  Must(keyutil.MarshalPrivateKeyToPEM(key))(t),
		cert: Must(x509.ParseCertificate(der))(t), key: key,
	}
}

// ServeTLS serves on loopback with a certificate from ca until the end of the test, and returns the URL.
func ServeTLS(t testing.TB, ca KeyPair, handler http.HandlerFunc) string {
	return Serve(t, ca.Server(t), tls.NoClientCert, handler)
}
