package clusterinfo

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/textfile"
)

const (
	// maxCAMiB is also the most that a ConfigMap holds.
	maxCAMiB = 1
	// maxPublished is what fits in a ConfigMap after base64, with room for signatures.
	maxPublished = 512 << 10

	beginCertificate = "-----BEGIN CERTIFICATE-----"
	endCertificate   = "-----END CERTIFICATE-----"
)

// ReadCAFile returns the certificates in a PEM file of at most 1 MiB, and
// nothing else that it holds.
func ReadCAFile(path string) ([]byte, error) {
	data, err := textfile.Read(path, maxCAMiB)
	if err != nil {
		return nil, fmt.Errorf("CA: %w", err)
	}
	certs, err := parseCA(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return encodeCA(certs), nil
}

// parseCA does not use encoding/pem, which skips an indented or damaged
// block in silence: a bundle would lose a CA, and its members their trust.
func parseCA(data []byte) ([]*x509.Certificate, error) {
	if err := textfile.CheckSize(data, maxCAMiB); err != nil {
		return nil, fmt.Errorf("CA: %w", err)
	}
	text := textfile.Clean(data)
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, ErrNoCA
	}
	blocks := bytes.Split(text, []byte(beginCertificate))[1:]
	if len(blocks) == 0 {
		return nil, errors.New("CA: no PEM certificate found: want text that starts with " + beginCertificate)
	}
	if bytes.Count(text, []byte(endCertificate)) > len(blocks) {
		return nil, errors.New("CA: a certificate has lost its BEGIN line")
	}
	var certs []*x509.Certificate
	for n, block := range blocks {
		cert, err := parseBlock(block)
		if err != nil {
			return nil, fmt.Errorf("CA: certificate %d of %d does not parse: %w", n+1, len(blocks), err)
		}
		if !slices.ContainsFunc(certs, cert.Equal) {
			certs = append(certs, cert)
		}
	}
	if size := len(encodeCA(certs)); size > maxPublished {
		return nil, fmt.Errorf("CA: the certificates take %d KiB, and the limit for cluster-info is %d KiB", size>>10, maxPublished>>10)
	}
	return certs, nil
}

func parseBlock(block []byte) (*x509.Certificate, error) {
	body, _, ended := bytes.Cut(block, []byte(endCertificate))
	if !ended {
		return nil, errors.New("it has no END line")
	}
	der, err := base64.StdEncoding.AppendDecode(nil, bytes.Join(bytes.Fields(body), nil))
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

func encodeCA(certs []*x509.Certificate) []byte {
	var bundle []byte
	for _, cert := range certs {
		bundle = append(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})...)
	}
	return bundle
}

// sameCA reports whether two bundles hold the same certificates, in any order.
func sameCA(a, b []byte) bool { return holdsCA(a, b) && holdsCA(b, a) }

// holdsCA reports whether a bundle holds every certificate of part.
func holdsCA(bundle, part []byte) bool {
	have, errHave := parseCA(bundle)
	want, errWant := parseCA(part)
	return errHave == nil && errWant == nil &&
		!slices.ContainsFunc(want, func(cert *x509.Certificate) bool { return !slices.ContainsFunc(have, cert.Equal) })
}

// Pins returns the pin of each public key in CA, for
// --discovery-token-ca-cert-hash. A member needs one of them to match.
func (i Info) Pins() ([]string, error) {
	certs, err := parseCA(i.CA)
	if err != nil {
		return nil, err
	}
	var pins []string
	for _, cert := range certs {
		if pin := pinOf(cert); !slices.Contains(pins, pin) {
			pins = append(pins, pin)
		}
	}
	return pins, nil
}

func pinOf(cert *x509.Certificate) string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256(cert.RawSubjectPublicKeyInfo))
}
