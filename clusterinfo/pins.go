package clusterinfo

import (
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var pinPattern = regexp.MustCompile(`\Asha256:[0-9a-f]{64}\z`)

// ParsePins checks pins as people pass them: in either case, with space around
// them, and several to a string with commas between.
func ParsePins(pins ...string) ([]string, error) {
	var parsed []string
	for pin := range strings.SplitSeq(strings.Join(pins, ","), ",") {
		if pin = strings.ToLower(strings.TrimSpace(strings.TrimPrefix(pin, "\ufeff"))); pin == "" {
			continue
		}
		if !pinPattern.MatchString(pin) {
			return nil, fmt.Errorf("pin %d: malformed: want sha256: and 64 hex digits", len(parsed)+1)
		}
		parsed = append(parsed, pin)
	}
	return parsed, nil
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

// PinnedCA returns those certificates of CA that match a pin from [ParsePins].
// Trust only these: anyone can put a genuine CA in a bundle beside their own.
func (i Info) PinnedCA(pins []string) ([]byte, error) {
	certs, err := parseCA(i.CA)
	if err != nil {
		return nil, err
	}
	certs = slices.DeleteFunc(certs, func(cert *x509.Certificate) bool { return !slices.Contains(pins, pinOf(cert)) })
	if len(certs) == 0 {
		return nil, errors.New("no pin matches the CA in cluster-info")
	}
	return encodeCA(certs), nil
}

func pinOf(cert *x509.Certificate) string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256(cert.RawSubjectPublicKeyInfo))
}
