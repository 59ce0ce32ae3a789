// Package shell writes command lines for people to paste.
package shell

import (
	"regexp"
	"strings"
)

var plain = regexp.MustCompile(`\A[A-Za-z0-9_./:,@%+-]+\z`)

// Join returns a line that a POSIX shell splits into exactly these words.
func Join(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = word
		if !plain.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
