package manifests

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"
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

var yamlLine = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

func syntaxError(text []byte, err error) error {
	at := lineError{line: 1, problem: yamlLine.ReplaceAllString(err.Error(), "")}
	if match := yamlLine.FindStringSubmatch(err.Error()); match != nil && match[1] != "" {
		at.line, _ = strconv.Atoi(match[1])
	}
	// What follows is the value, which may be a Secret's.
	at.problem, _, _ = strings.Cut(at.problem, ", key: ")

	// For text that is meant as JSON, that parser knows the place better.
	var bad *json.SyntaxError
	if looksLikeJSON.Match(text) && errors.As(json.Unmarshal(text, new(json.RawMessage)), &bad) {
		at = lineError{1 + bytes.Count(text[:bad.Offset], []byte("\n")), bad.Error()}
	}
	return at
}

var looksLikeJSON = regexp.MustCompile(`^\s*\{\s*"`)

// flatten returns the object, or the items of a List.
func flatten(obj *unstructured.Unstructured, node *yamlv3.Node, source func(line int) string) ([]Manifest, error) {
	items, hasItems := obj.Object["items"]
	if !strings.HasSuffix(obj.GetKind(), "List") || !hasItems {
		m := Manifest{Object: obj, Source: source(node.Line)}
		return []Manifest{m}, m.check()
	}
	list, isList := items.([]any)
	if !isList && items != nil {
		return nil, fmt.Errorf("%s: items is not a list", source(node.Line))
	}
	var nodes []*yamlv3.Node
	for i := 0; i+1 < len(node.Content); i += 2 {
		if node.Content[i].Value == "items" {
			nodes = node.Content[i+1].Content
		}
	}
	i := -1
	return collect(list, func(item any) ([]Manifest, error) {
		at := node
		if i++; i < len(nodes) {
			at = nodes[i]
		}
		fields, _ := item.(map[string]any)
		child := &unstructured.Unstructured{Object: fields}
		// A server leaves these out of the items of a typed list.
		if fields != nil && child.GetKind() == "" && child.GetAPIVersion() == "" {
			child.SetGroupVersionKind(obj.GroupVersionKind().GroupVersion().WithKind(strings.TrimSuffix(obj.GetKind(), "List")))
		}
		return flatten(child, at, source)
	})
}

// check covers what Unstructured's getters would take for empty, or drop.
func (m Manifest) check() error {
	if m.Object == nil {
		return fmt.Errorf("%s: the object is nil", m.Source)
	}
	for _, field := range [][]string{{"apiVersion"}, {"kind"}, {"metadata", "name"}, {"metadata", "namespace"}} {
		value, _, _ := unstructured.NestedFieldNoCopy(m.Object.Object, field...)
		text, isText := value.(string)
		if name := strings.Join(field, "."); value != nil && !isText {
			return fmt.Errorf("%s: %s is not text; put it in quotes", m.Source, name)
		} else if text == "" && name != "metadata.namespace" {
			return fmt.Errorf("%s: %s is missing", m.Source, name)
		}
	}
	if gv, err := schema.ParseGroupVersion(m.Object.GetAPIVersion()); err != nil || len(validation.IsDNS1123Label(gv.Version)) > 0 ||
		gv.Group != "" && len(validation.IsDNS1123Subdomain(gv.Group)) > 0 {
		return fmt.Errorf("%s: apiVersion %q is not a group and a version", m.Source, m.Object.GetAPIVersion())
	}
	for _, field := range []string{"labels", "annotations"} {
		if _, _, err := unstructured.NestedNullCoercingStringMap(m.Object.Object, "metadata", field); err != nil {
			return fmt.Errorf("%s: metadata.%s has a value that is not text; put it in quotes", m.Source, field)
		}
	}
	return nil
}
