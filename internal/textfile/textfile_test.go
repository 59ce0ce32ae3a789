package textfile

import (
	"bytes"
	"encoding/binary"
	"strings"
	"testing"
	"unicode/utf16"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

func FuzzClean(f *testing.F) {
	for _, seed := range []string{"a\r\nb\rc\n", "\ufeffa\n\ufeffb", "a\n\ufeff\ufeffb", "\xff\xfea\x00\r", "\xfe\xff\xd8\x00", "caf\xe9 😀"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		cleaned := Clean(data)
		if bytes.ContainsRune(cleaned, '\r') || bytes.HasPrefix(cleaned, []byte("\ufeff")) {
			t.Fatalf("%q was cleaned to %q", data, cleaned)
		}
		if !utf8.Valid(data) {
			return
		}
		wide, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+string(data))))
		if got := Clean(wide); !bytes.Equal(got, cleaned) {
			t.Fatalf("in UTF-16 it is %q, and in UTF-8 %q", got, cleaned)
		}
	})
}

// The count before parsing is what protects the parser, so no text may hide values from it.
func FuzzCheckEntries(f *testing.F) {
	for _, seed := range []string{"a, ", `"]", `, "{a}, ", "[], ", "? a, ", "a: b, "} {
		f.Add("[", seed, "]")
	}
	for _, seed := range []string{"- a\n", "-\n", "? a\n", "a:\n", "- {}\n", "-\u0085"} {
		f.Add("", seed, "")
	}
	f.Fuzz(func(t *testing.T, start, item, end string) {
		values := func(items int) int {
			var (
				tree   yaml.Node
				budget Budget
			)
			text := start + strings.Repeat(item, items) + end
			if strings.Contains(text, "*") || len(item) > 16 || yaml.Unmarshal([]byte(text), &tree) != nil || budget.Spend(&tree) != nil {
				return 0
			}
			return budget.values
		}
		if few := values(10); few > 0 && values(20) >= few+10 && CheckEntries([]byte(start+strings.Repeat(item, 2*maxEntries+2)+end)) == nil {
			t.Fatalf("%q adds values and is not counted", item)
		}
	})
}
