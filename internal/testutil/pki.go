package testutil

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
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
func NewCAUntil(t testing.TB, notAfter time.Time) KeyPair {
	return issue(t, nil, &x509.Certificate{
		Subject: pkix.Name{CommonName: "test-ca-" + rand.Text()[:6]}, NotAfter: notAfter,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	})
}

// Client issues a client certificate.
func (ca KeyPair) Client(t testing.TB, user string, groups ...string) KeyPair {
	return issue(t, &ca, &x509.Certificate{
		Subject: pkix.Name{CommonName: user, Organization: groups}, NotAfter: ca.cert.NotAfter,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
}

// Server issues a certificate for 127.0.0.1 and an in-cluster name, and not for localhost.
func (ca KeyPair) Server(t testing.TB) KeyPair {
	return issue(t, &ca, &x509.Certificate{
		Subject: pkix.Name{CommonName: "karmada-apiserver"}, NotAfter: ca.cert.NotAfter,
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, DNSNames: []string{"karmada-apiserver.karmada-system.svc"},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	})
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
	pair := ca.Server(t)
	server := httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{Must(tls.X509KeyPair(pair.Cert, pair.Key))(t)}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL
}
