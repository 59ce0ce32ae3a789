package redact

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Line escapes what is not printable, as Go does. Text from a server, such as a
// CSR's name, can then neither control a terminal nor pass for a line of ours.
func Line(text string) string { return escape(text, "") }

// IsPrintable reports whether [Line] leaves text as it is.
func IsPrintable(text string) bool { return Line(text) == text }

// Lines is [Line] for text that may hold newlines and tabs.
func Lines(text string) string { return escape(text, "\n\t") }

func escape(text, allowed string) string {
	hidden := func(r rune) bool {
		return r == utf8.RuneError || !unicode.IsGraphic(r) && !strings.ContainsRune(allowed, r)
	}
	if !strings.ContainsFunc(text, hidden) {
		return text
	}
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if hidden(r) {
			quoted := strconv.Quote(text[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		} else {
			b.WriteString(text[:size])
		}
		text = text[size:]
	}
	return b.String()
}

// JSON escapes what encoding/json leaves of the characters that are not
// printable. The result is the same value, and is valid YAML too.
func JSON(encoded []byte) []byte {
	escaped := make([]byte, 0, len(encoded))
	for _, r := range string(encoded) {
		// YAML has no escape for half of a surrogate pair, and no terminal acts on what needs one.
		if r >= 0x7f && r <= 0xffff && !unicode.IsGraphic(r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		} else {
			escaped = utf8.AppendRune(escaped, r)
		}
	}
	return escaped
}
