package manifests

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sort"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
)

const maxDepth = 100

// document is one object or List, as text.
type document struct {
	text         []byte
	number, line int
}

// lineError is a problem on a line of a document, counted from 1.
type lineError struct {
	line    int
	problem string
}

func (e lineError) Error() string { return e.problem }

func parse(name string, data []byte) ([]Manifest, error) {
	return collect(split(data), func(d document) ([]Manifest, error) {
		source := func(line int) string { return fmt.Sprintf("%s, document %d, line %d", name, d.number, d.line+line-1) }
		fields, root, err := decode(d.text)
		if err != nil {
			at := lineError{line: 1}
			errors.As(err, &at)
			return nil, fmt.Errorf("%s: %w", source(at.line), err)
		}
		if fields == nil {
			return nil, nil
		}
		return flatten(&unstructured.Unstructured{Object: fields}, root, source)
	})
}

var marker = regexp.MustCompile(`(?m)^(---|\.\.\.)([ \t]|$)`)

// split cuts data into documents and keeps their line numbers, which apimachinery's reader does not.
func split(data []byte) []document {
	var docs []document
	line, start := 1, 0
	for _, at := range append(marker.FindAllIndex(data, -1), []int{len(data), len(data)}) {
		for _, text := range splitJSON(data[start:at[0]]) {
			if hasContent(text) {
				docs = append(docs, document{text, len(docs) + 1, line})
			}
			line += bytes.Count(text, []byte("\n"))
		}
		start = at[1]
	}
	return docs
}

// splitJSON cuts a stream of JSON objects, as jq prints them, and leaves all else whole.
func splitJSON(text []byte) [][]byte {
	var parts [][]byte
	for bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) {
		decoder := json.NewDecoder(bytes.NewReader(text))
		if decoder.Decode(new(json.RawMessage)) != nil {
			break
		}
		parts, text = append(parts, text[:decoder.InputOffset()]), text[decoder.InputOffset():]
	}
	return append(parts, text)
}

func hasContent(text []byte) bool {
	for line := range bytes.Lines(text) {
		if trimmed := bytes.TrimSpace(line); len(trimmed) > 0 && trimmed[0] != '#' && line[0] != '%' {
			return true
		}
	}
	return false
}

// decode reads a document as kubectl does. Its node tree gives lines, and shows
// the repeated keys that a forgotten "---" leaves, where kubectl would drop an
// object in silence. The map holds any because Unstructured does.
func decode(text []byte) (map[string]any, *yamlv3.Node, error) {
	asYAML, asJSON := text, text
	isJSON := json.Valid(text)
	if isJSON {
		// YAML knows neither tabs here nor two of JSON's escapes. Only the tree is read from this copy.
		asYAML = []byte(strings.NewReplacer("\t", " ", `\\`, `\\`, `\/`, "/", `\u`, "u").Replace(string(text)))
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
	if err := checkTree(root, 1); err != nil {
		return nil, nil, err
	}
	if !isJSON {
		var err error
		if asJSON, err = yaml.YAMLToJSON(text); err != nil {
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

var yamlPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)

func problemOf(err error) string { return yamlPrefix.ReplaceAllString(redact.YAML(err), "") }

// syntaxError finds the first line by which the problem shows. The parser's own
// number is often that of the block in which it is.
func syntaxError(text []byte, err error) error {
	at := lineError{problem: problemOf(err)}
	lines := bytes.SplitAfter(text, []byte("\n"))
	at.line = sort.Search(len(lines)+1, func(n int) bool {
		err := yamlv3.Unmarshal(bytes.Join(lines[:n], nil), new(yamlv3.Node))
		return err != nil && problemOf(err) == at.problem
	})
	if at.line > len(lines) {
		at.line = 1
	}

	// For text that is meant as JSON, that parser knows the place better.
	var bad *json.SyntaxError
	if looksLikeJSON.Match(text) && errors.As(json.Unmarshal(text, new(json.RawMessage)), &bad) {
		at = lineError{1 + bytes.Count(text[:bad.Offset], []byte("\n")), bad.Error()}
	}
	return at
}

var looksLikeJSON = regexp.MustCompile(`^\s*\{\s*"`)
