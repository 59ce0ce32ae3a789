package rbac

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/textfile"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

const (
	maxClusterName = 48
	// dnsLabel also goes into the policy, whose regular expressions are Go's.
	dnsLabel    = `^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	maxNamesMiB = 4
)

var dnsLabelPattern = regexp.MustCompile(dnsLabel)

// ValidateClusterName refuses a name that Karmada would, and the names that
// would give an agent someone else's identity or Secret.
func ValidateClusterName(name string) error {
	if _, err := tokens.Parse(name); err == nil {
		return errors.New("cluster name: this is a token, not a name")
	}
	var problem string
	switch {
	case name == "":
		return errors.New("cluster name: missing")
	case len(name) > maxClusterName:
		return fmt.Errorf("cluster name %.60q: longer than %d characters", name, maxClusterName)
	case !dnsLabelPattern.MatchString(name):
		problem = "want lower-case letters, digits and dashes, with no dash at either end"
	case name == generatorName:
		problem = "reserved, since its agent would be the generator"
	case strings.HasSuffix(name, impersonatorSuffix):
		problem = "reserved, since its agent could read the Secret of " + strings.TrimSuffix(name, impersonatorSuffix)
	default:
		return nil
	}
	return fmt.Errorf("cluster name %q: %s", name, problem)
}

// ReadClusterNames reads one name a line from at most 4 MiB of text. It passes
// over blank lines, repeats, and comments from # to the end of a line. Its error
// names each bad line, up to twenty.
func ReadClusterNames(r io.Reader) ([]string, error) {
	const maxProblems = 20
	data, err := textfile.ReadAll(r, maxNamesMiB)
	if err != nil {
		return nil, err
	}
	var (
		names    []string
		problems []error
		seen     = map[string]bool{"": true}
	)
	for i, line := range strings.Split(string(textfile.Clean(data)), "\n") {
		name, _, _ := strings.Cut(line, "#")
		if name = strings.TrimSpace(name); seen[name] {
			continue
		}
		if err := ValidateClusterName(name); err == nil {
			seen[name] = true
			names = append(names, name)
		} else if problems = append(problems, fmt.Errorf("line %d: %w", i+1, err)); len(problems) == maxProblems {
			break
		}
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	return names, nil
}
