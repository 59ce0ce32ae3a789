// Package redact keeps secrets out of text that is about to be shown.
package redact

import (
	"encoding/base64"
	"iter"
	"regexp"
	"strings"
)

var tokenShape = regexp.MustCompile(`\b([a-z0-9]{6})\.[a-z0-9]{16}\b`)

// Tokens masks anything shaped like a bootstrap token, which someone may have typed or pasted in the wrong place.
func Tokens(text string) string { return tokenShape.ReplaceAllString(text, "$1.****************") }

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
