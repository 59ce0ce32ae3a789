package rbac

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
)

const (
	maxClusterName = 48
	// dnsLabel also goes into the policy, whose regular expressions are Go's.
	dnsLabel = `^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
)

var dnsLabelPattern = regexp.MustCompile(dnsLabel)

// ValidateClusterName refuses a name that Karmada would, and the names that
// would give an agent someone else's identity or Secret.
func ValidateClusterName(name string) error {
	if name == generatorName {
		return fmt.Errorf("cluster name %q: reserved, since its agent would be the generator", name)
	}
	if owner, found := strings.CutSuffix(name, impersonatorSuffix); found {
		return fmt.Errorf("cluster name %q: reserved, since its agent could read the Secret of %s", name, owner)
	}
	return checkClusterSyntax(name)
}

// checkClusterSyntax is Karmada's own rule, which lets the reserved names register.
func checkClusterSyntax(name string) error {
	switch {
	case name == "":
		return errors.New("cluster name: missing")
	case redact.Tokens(name) != name:
		return errors.New("cluster name: this looks like a token, not a name")
	case len(name) > maxClusterName:
		return fmt.Errorf("cluster name %.60q: longer than %d characters", name, maxClusterName)
	case !dnsLabelPattern.MatchString(name):
		return fmt.Errorf("cluster name %q: want lower-case letters, digits and dashes, with no dash at either end", name)
	}
	return nil
}
