package clusterinfo

import (
	"crypto/x509"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// PublishWith is OLD.
func PublishWith(opts Options) workflow.Task { return Publish(Info{}, &opts) }

// PublishDefault is OLD.
func PublishDefault(info Info) workflow.Task { return Publish(Info{}, &Options{Default: info}) }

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
