package manifests

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"sort"

	yamlv3 "go.yaml.in/yaml/v3"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
)

var yamlPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)

func problemOf(err error) string { return yamlPrefix.ReplaceAllString(redact.YAML(err), "") }

// syntaxError finds the first line by which the problem shows. The parser's own
// number is often that of the block in which it is.
func syntaxError(text []byte, err error) error {
	at := lineError{problem: problemOf(err)}
	if _, scanErr := fmt.Sscanf(err.Error(), "yaml: line %d:", &at.line); scanErr != nil {
		at.line = 1
	}
	// The search parses the document many times over.
	if len(text) <= largeDocument {
		lines := bytes.SplitAfter(text, []byte("\n"))
		first := sort.Search(len(lines)+1, func(n int) bool {
			err := yamlv3.Unmarshal(bytes.Join(lines[:n], nil), new(yamlv3.Node))
			return err != nil && problemOf(err) == at.problem
		})
		if first <= len(lines) {
			at.line = first
		}
	}

	// For text that is meant as JSON, that parser knows the place better.
	var bad *json.SyntaxError
	if looksLikeJSON.Match(text) && errors.As(json.Unmarshal(text, new(json.RawMessage)), &bad) {
		at = lineError{1 + bytes.Count(text[:bad.Offset], []byte("\n")), bad.Error()}
	}
	return at
}

var looksLikeJSON = regexp.MustCompile(`^\s*\{\s*"`)
