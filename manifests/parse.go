package manifests

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	yamlv3 "go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/textfile"
)

const (
	maxDepth = 100
	// largeDocument is the size from which looking for more problems takes too long.
	largeDocument = 128 << 10
)

// lineError is a problem on a line of a document, counted from 1.
type lineError struct {
	line    int
	problem string
}

func (e lineError) Error() string { return e.problem }

func (in *input) parse(name string, data []byte) {
	for d := range split(data) {
		source := func(line int) string { return fmt.Sprintf("%s, document %d, line %d", name, d.number, d.line+line-1) }
		fields, root, err := in.decode(d.text)
		if err != nil {
			at := lineError{line: 1}
			errors.As(err, &at)
			in.add(fmt.Errorf("%s: %w", source(at.line), err))
			in.stopped = in.stopped || len(d.text) > largeDocument
		} else if fields != nil {
			in.flatten(&unstructured.Unstructured{Object: fields}, root, source)
		}
		if in.stopped {
			return
		}
	}
}

// decode reads a document as kubectl does. Its node tree gives lines, and shows
// the repeated keys that a forgotten "---" leaves, where kubectl would drop an
// object in silence. The map holds any because Unstructured does.
func (in *input) decode(text []byte) (map[string]any, *yamlv3.Node, error) {
	if in.documents++; in.documents > maxDocuments {
		return nil, nil, fmt.Errorf("more than %w of %d documents", textfile.ErrLimit, maxDocuments)
	}
	if err := textfile.CheckEntries(text); err != nil {
		return nil, nil, err
	}
	// kubectl ends every line, which a block of text on the last one keeps.
	if !bytes.HasSuffix(text, []byte("\n")) {
		text = append(slices.Clip(text), '\n')
	}
	given := text
	if !utf8.Valid(text) {
		text = bytes.ToValidUTF8(text, []byte(string(utf8.RuneError)))
	}
	asYAML, asJSON := text, text
	isJSON := json.Valid(text)
	if isJSON {
		// YAML knows neither tabs here, nor control characters, nor two of JSON's escapes. Only the tree is read from this copy.
		asYAML = []byte(strings.NewReplacer("\t", " ", `\\`, `\\`, `\/`, "/", `\u`, "u").Replace(string(redact.JSON(text))))
	}
	var tree yamlv3.Node
	decoder := yamlv3.NewDecoder(bytes.NewReader(asYAML))
	if err := decoder.Decode(&tree); err != nil {
		return nil, nil, syntaxError(text, err)
	}
	if err := decoder.Decode(new(yamlv3.Node)); !errors.Is(err, io.EOF) {
		return nil, nil, syntaxError(text, cmp.Or(err, errors.New("text follows the end of the document")))
	}
	root := tree.Content[0]
	if root.Tag == "!!null" {
		return nil, root, nil
	}
	if root.Kind != yamlv3.MappingNode {
		return nil, nil, lineError{root.Line, "this is not an object with apiVersion, kind and metadata"}
	}
	if err := cmp.Or(in.budget.Spend(root), checkTree(root, 1), checkEncoding(given, root)); err != nil {
		return nil, nil, err
	}
	if !isJSON {
		var err error
		asJSON, err = yaml.YAMLToJSON(text)
		if err != nil {
			return nil, nil, syntaxError(text, err)
		}
	}
	var fields map[string]any
	if err := utiljson.Unmarshal(asJSON, &fields); err != nil {
		return nil, nil, err
	}
	return fields, root, nil
}

func checkTree(node *yamlv3.Node, depth int) error {
	if depth > maxDepth {
		return lineError{node.Line, fmt.Sprintf("nested deeper than the limit of %d levels", maxDepth)}
	}
	if !strings.HasPrefix(node.ShortTag(), "!!") && node.Kind != yamlv3.AliasNode {
		return lineError{node.Line, "a value starts with !, which makes it a tag; put it in quotes"}
	}
	keys := map[string]bool{}
	for i, child := range node.Content {
		if node.Kind == yamlv3.MappingNode && i%2 == 0 {
			switch {
			case child.Kind != yamlv3.ScalarNode && child.Kind != yamlv3.AliasNode:
				return lineError{child.Line, "a key is not text; is this a template that was not rendered?"}
			case keys[child.Value] && child.Tag != "!!merge":
				return lineError{child.Line, fmt.Sprintf(`the key %q is repeated; is a "---" missing?`, child.Value)}
			}
			keys[child.Value] = true
		}
		if err := checkTree(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// checkEncoding allows bytes that are not UTF-8 in comments alone. In a value, kubectl would store U+FFFD in their place.
func checkEncoding(text []byte, root *yamlv3.Node) error {
	if utf8.Valid(text) {
		return nil
	}
	var find func(*yamlv3.Node) int
	find = func(node *yamlv3.Node) (line int) {
		if strings.ContainsRune(node.Value, utf8.RuneError) {
			return node.Line
		}
		for i := 0; line == 0 && i < len(node.Content); i++ {
			line = find(node.Content[i])
		}
		return line
	}
	from, number := find(root), 0
	for line := range bytes.Lines(text) {
		if number++; from > 0 && number >= from && !utf8.Valid(line) {
			return lineError{number, "this text is not UTF-8; save the file as UTF-8"}
		}
	}
	return nil
}
