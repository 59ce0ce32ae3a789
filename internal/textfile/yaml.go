package textfile

import (
	"errors"
	"fmt"

	"go.yaml.in/yaml/v3"
)

// A YAML parser takes several hundred bytes for each value, and copies an anchor
// for each alias, so a limit on the size of a file does not bound its memory.
const (
	maxEntries    = 250_000
	maxValues     = 1_000_000
	maxAliasedMiB = 4
)

// ErrLimit matches the error for input that is over one of the limits.
var ErrLimit = errors.New("the limit")

// CheckEntries refuses a YAML or JSON document that may have too many entries to
// parse. It counts the characters that can start one, also where they are only text.
func CheckEntries(document []byte) error {
	entries, flow := 0, false
	for i, c := range document {
		next := byte('\n')
		if i+1 < len(document) {
			next = document[i+1]
		}
		// A comma separates nothing until a list or a map in brackets has begun.
		opens := c == '[' && next != ']' || c == '{' && next != '}'
		flow = flow || opens
		if opens || c == ':' || c == ',' && flow || (c == '-' || c == '?') && (next <= ' ' || next > '~') {
			entries++
		}
	}
	if entries > maxEntries {
		return fmt.Errorf("more than %w of %d fields and list items in one document", ErrLimit, maxEntries)
	}
	return nil
}

// Budget adds up the parsed documents of one input. Its zero value is ready to use.
type Budget struct{ values, aliased int }

// Spend counts a document with its aliases expanded, and refuses it if the input is then too large.
func (b *Budget) Spend(document *yaml.Node) error { return b.spend(document, 0) }

// spend stops at the limits, so it also ends for an anchor that contains its own alias.
func (b *Budget) spend(node *yaml.Node, aliases int) error {
	const maxNestedAliases = 100
	if aliases > 0 {
		b.aliased += len(node.Value)
	}
	b.values++
	switch {
	case b.aliased > maxAliasedMiB*MiB:
		return fmt.Errorf("its aliases expand to more than %w of %d MiB", ErrLimit, maxAliasedMiB)
	case b.values > maxValues:
		return fmt.Errorf("more than %w of %d keys and values in all, with aliases expanded", ErrLimit, maxValues)
	case aliases > maxNestedAliases:
		return fmt.Errorf("its aliases are nested deeper than %w of %d", ErrLimit, maxNestedAliases)
	case node.Alias != nil:
		return b.spend(node.Alias, aliases+1)
	}
	for _, child := range node.Content {
		if err := b.spend(child, aliases); err != nil {
			return err
		}
	}
	return nil
}
