package manifests

import (
	"bytes"
	"encoding/json"
	"iter"
)

// document is one object or List, as text.
type document struct {
	text         []byte
	number, line int
}

// split cuts data into documents and keeps their line numbers, which apimachinery's reader does not.
func split(data []byte) iter.Seq[document] {
	return func(yield func(document) bool) {
		number, line := 0, 1
		emit := func(text []byte) bool {
			for len(text) > 0 {
				d := document{text[:jsonLength(text)], number + 1, line}
				text, line = text[len(d.text):], line+bytes.Count(d.text, []byte("\n"))
				if hasContent(d.text) {
					if number++; !yield(d) {
						return false
					}
				}
			}
			return true
		}
		start, end := 0, 0
		for text := range bytes.Lines(data) {
			if isMarker(text) {
				if !emit(data[start:end]) {
					return
				}
				start = end + len("---")
			}
			end += len(text)
		}
		emit(data[start:])
	}
}

func isMarker(line []byte) bool {
	starts := bytes.HasPrefix(line, []byte("---")) || bytes.HasPrefix(line, []byte("..."))
	return starts && (len(line) == 3 || bytes.ContainsAny(line[3:4], " \t\n"))
}

// jsonLength returns the length of the first of a stream of JSON objects, as jq prints them, or else of all the text.
func jsonLength(text []byte) int {
	if bytes.HasPrefix(bytes.TrimLeft(text, " \t\n"), []byte("{")) {
		if decoder := json.NewDecoder(bytes.NewReader(text)); decoder.Decode(new(json.RawMessage)) == nil {
			return int(decoder.InputOffset())
		}
	}
	return len(text)
}

func hasContent(text []byte) bool {
	for line := range bytes.Lines(text) {
		if trimmed := bytes.TrimSpace(line); len(trimmed) > 0 && trimmed[0] != '#' && line[0] != '%' {
			return true
		}
	}
	return false
}
