package memserver

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// backdate is how far kube-controller-manager sets the start of a certificate back.
const backdate = 5 * time.Minute

// authority is one control plane's CA, for clients and for serving.
type authority struct {
	cert *x509.Certificate
	key  crypto.Signer
	pool *x509.CertPool
}

func newKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func newAuthority() *authority {
	ca := &authority{key: newKey(), pool: x509.NewCertPool()}
	ca.cert = must(certutil.NewSelfSignedCACert(certutil.Config{CommonName: "bootstraptest-" + rand.Text()[:8], NotBefore: time.Now().Add(-time.Hour)}, ca.key))
	ca.pool.AddCert(ca.cert)
	return ca
}

// issue returns a PEM certificate.
func (ca *authority) issue(template *x509.Certificate, key crypto.PublicKey, usage x509.ExtKeyUsage, validity time.Duration) ([]byte, error) {
	template.NotBefore, template.NotAfter = time.Now().Add(-backdate), time.Now().Add(validity)
	template.KeyUsage, template.ExtKeyUsage = x509.KeyUsageDigitalSignature, []x509.ExtKeyUsage{usage}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.cert, key, ca.key)
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: certutil.CertificateBlockType, Bytes: der}), nil
}

func (ca *authority) keyPair(template *x509.Certificate, usage x509.ExtKeyUsage) (certPEM, keyPEM []byte) {
	key := newKey()
	return must(ca.issue(template, key.Public(), usage, maxValidity)), must(keyutil.MarshalPrivateKeyToPEM(key))
}

// CA returns the PEM certificate of the control plane's CA.
func (s *Server) CA() []byte { return must(certutil.EncodeCertificates(s.ca().cert)) }

// ClientCertificate returns a PEM certificate and key that the server takes for this user.
func (s *Server) ClientCertificate(user string, groups []string) (cert, key []byte) {
	return s.ca().keyPair(&x509.Certificate{Subject: pkix.Name{CommonName: user, Organization: groups}}, x509.ExtKeyUsageClientAuth)
}

// TLSConfig serves on loopback. Like an API server's, it leaves a bad client certificate to be refused with a 401.
func (s *Server) TLSConfig() *tls.Config {
	serving := &x509.Certificate{Subject: pkix.Name{CommonName: "karmada-apiserver"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}}
	pair := must(tls.X509KeyPair(s.ca().keyPair(serving, x509.ExtKeyUsageServerAuth)))
	return &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequestClientCert, ClientCAs: s.ca().pool, MinVersion: tls.VersionTLS12}
}
