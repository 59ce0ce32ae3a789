// Package pins is the member's side of clusterinfo.Info.Pins: it reads pins, and picks the certificates that match.
package pins

import (
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
)

var pinPattern = regexp.MustCompile(`\Asha256:[0-9a-f]{64}\z`)

// Parse checks pins as people pass them: in either case, with space around
// them, and several to a string with commas between.
func Parse(pins ...string) ([]string, error) {
	var parsed []string
	for pin := range strings.SplitSeq(strings.Join(pins, ","), ",") {
		pin = strings.ToLower(strings.TrimSpace(strings.TrimPrefix(pin, "\ufeff")))
		if pin == "" {
			continue
		}
		if !pinPattern.MatchString(pin) {
			return nil, fmt.Errorf("pin %d: malformed: want sha256: and 64 hex digits", len(parsed)+1)
		}
		parsed = append(parsed, pin)
	}
	return parsed, nil
}

// Match returns those certificates of ca that match a pin from [Parse]. ca is bare PEM, as the package
// clusterinfo returns it. Trust only these: anyone can put a genuine CA in a bundle beside their own.
func Match(ca []byte, pins []string) ([]byte, error) {
	var matching []byte
	for block, rest := pem.Decode(ca); block != nil; block, rest = pem.Decode(rest) {
		cert := pem.EncodeToMemory(block)
		own, err := clusterinfo.Info{CA: cert}.Pins()
		if err != nil {
			return nil, err
		}
		if slices.Contains(pins, own[0]) {
			matching = append(matching, cert...)
		}
	}
	if len(matching) == 0 {
		return nil, errors.New("no pin matches the CA in cluster-info")
	}
	return matching, nil
}
