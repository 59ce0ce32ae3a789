package redact

import (
	"regexp"
	"strings"
)

var (
	// A token that has lost or gained a character is nearly as secret.
	tokenShape = regexp.MustCompile(`(?i)\b([a-z0-9]{5,7})\.([a-z0-9]{14,18})\b`)
	// Random text has a digit among its letters, or more consonants in a row than words have.
	random = regexp.MustCompile(`(?i)[0-9][a-z]|[b-df-hj-np-tv-xz]{6}|^[0-9]+$`)
	dotted = regexp.MustCompile(`(?i)^\.[a-z0-9]`)
)

// Tokens masks the secret of each bootstrap token in text, where someone may have
// typed or pasted one. Host and file names of nearly the same shape stay whole.
func Tokens(text string) string {
	var masked strings.Builder
	done := 0
	for _, at := range tokenShape.FindAllStringSubmatchIndex(text, -1) {
		id, secret := text[at[2]:at[3]], text[at[4]:at[5]]
		exact, inName := len(id) == 6 && len(secret) == 16, dotted.MatchString(text[at[1]:])
		if exact && !inName || random.MatchString(secret) && (exact || !inName) {
			masked.WriteString(text[done:at[4]] + "****************")
			done = at[1]
		}
	}
	return masked.String() + text[done:]
}
