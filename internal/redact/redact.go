// Package redact keeps secrets and control characters out of text that is about to be shown.
package redact

import (
	"encoding/base64"
	"iter"
	"regexp"
	"strings"
)

// An unquoted password that starts with * is read as an alias.
var yamlAlias = regexp.MustCompile(`anchor '[^']*'`)

// YAML returns the text of a parser's error without the input that it quotes.
func YAML(err error) string {
	text := yamlAlias.ReplaceAllString(err.Error(), "anchor (quote a value that starts with *)")
	for _, quoting := range []string{" in list: ", " in '", ", key: ", ": map[", ": []", " `"} {
		text, _, _ = strings.Cut(text, quoting)
	}
	const longest = 1000
	if len(text) > longest {
		return strings.ToValidUTF8(text[:longest], "") + " [...]"
	}
	return text
}

// Error returns err without the values, plain or in base64, in its text. An
// admission webhook may quote the object that it refuses.
func Error(err error, values iter.Seq[[]byte]) error {
	if err == nil {
		return nil
	}
	text := err.Error()
	for value := range values {
		// Shorter values are flags and ids, and would match innocent words.
		if len(value) >= 8 {
			text = strings.NewReplacer(string(value), "***", base64.StdEncoding.EncodeToString(value), "***").Replace(text)
		}
	}
	return redactedError{text, err}
}

type redactedError struct {
	text  string
	cause error
}

func (r redactedError) Error() string { return r.text }
func (r redactedError) Unwrap() error { return r.cause }
