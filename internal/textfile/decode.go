package textfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v3"
	strictjson "sigs.k8s.io/json"
	k8syaml "sigs.k8s.io/yaml"
)

// Decode reads the one YAML or JSON document of data, within the limits, into the
// struct that into points to. It refuses unknown and repeated fields.
func Decode[T any](data []byte, into *T) error {
	data = Clean(data)
	if err := CheckEntries(data); err != nil {
		return err
	}
	if json.Valid(data) {
		// A YAML parser refuses some of JSON's white space and escapes.
		return decodeJSON(data, into)
	}
	var only *yaml.Node
	for decoder, budget := yaml.NewDecoder(bytes.NewReader(data)), new(Budget); ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		if err == nil {
			err = budget.Spend(&document)
		}
		switch {
		case errors.Is(err, io.EOF):
			return decodeNode(only, into)
		case err != nil:
			return err
		case document.Content[0].Tag == "!!null":
		case only != nil:
			return fmt.Errorf("line %d: a second document", document.Line)
		default:
			only = &document
		}
	}
}

func decodeNode[T any](document *yaml.Node, into *T) error {
	if document == nil {
		return nil
	}
	text, err := yaml.Marshal(document)
	if err == nil {
		text, err = k8syaml.YAMLToJSONStrict(text)
	}
	if err != nil {
		return err
	}
	return decodeJSON(text, into)
}

func decodeJSON[T any](text []byte, into *T) error {
	problems, err := strictjson.UnmarshalStrict(text, into)
	if len(problems) > 0 {
		return problems[0]
	}
	return err
}
