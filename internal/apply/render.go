package apply

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"

	"sigs.k8s.io/yaml"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
)

// Ordered returns the declarations in the order in which the engine writes them.
func Ordered(declared []Declaration) []Declaration {
	return slices.SortedStableFunc(slices.Values(declared), func(a, b Declaration) int { return int(a.stage - b.stage) })
}

// Created returns the object that a run with these labels would create, after any rule.
func (d Declaration) Created(labels map[string]string) (Object, error) {
	obj := d.New(labels)
	_, err := d.applyRule(nil, obj)
	return obj, err
}

// YAML returns obj without what a Go struct cannot leave out, which GitOps tools would show as drift.
func (k *Kind) YAML(obj Object) ([]byte, error) {
	content, err := k.declaredFields(obj)
	if err != nil {
		return nil, err
	}
	return Marshal(content)
}

// Marshal returns a YAML document that reads back as content. The YAML library
// alters a few strings, such as the key "<<", so such a document is written as JSON.
func Marshal(content map[string]any) ([]byte, error) {
	want, err := json.Marshal(content)
	if err != nil {
		return nil, err
	}
	readsBack := func(doc []byte) bool {
		got, err := yaml.YAMLToJSON(doc)
		return err == nil && bytes.Equal(got, want)
	}
	// YAML 1.1 and 1.2 disagree on whether the last two break a line.
	if doc, err := yaml.JSONToYAML(redact.JSON(want)); err == nil && readsBack(doc) && !bytes.ContainsAny(doc, "\u2028\u2029") {
		return doc, nil
	}
	var indented bytes.Buffer
	if err := json.Indent(&indented, redact.JSON(want), "", "  "); err != nil {
		return nil, err
	}
	indented.WriteByte('\n')
	if !readsBack(indented.Bytes()) {
		return nil, errors.New("it has a key or a number that YAML cannot hold")
	}
	return indented.Bytes(), nil
}
