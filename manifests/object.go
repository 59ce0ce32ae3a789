package manifests

import (
	"errors"
	"fmt"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
)

var errKustomization = errors.New("this is input for kustomize; pipe in the output of `kubectl kustomize` instead")

// flatten takes in the object, or the items of a List.
func (in *input) flatten(obj *unstructured.Unstructured, node *yamlv3.Node, source func(line int) string) {
	items, hasItems := obj.Object["items"]
	if !strings.HasSuffix(obj.GetKind(), "List") || !hasItems {
		m := Manifest{Object: obj, Source: source(node.Line)}
		in.manifests = append(in.manifests, m)
		in.add(m.check())
		return
	}
	list, isList := items.([]any)
	if !isList && items != nil {
		in.add(fmt.Errorf("%s: items is not a list", source(node.Line)))
	}
	var nodes []*yamlv3.Node
	for i := 0; i+1 < len(node.Content); i += 2 {
		if node.Content[i].Value == "items" {
			nodes = node.Content[i+1].Content
		}
	}
	for i, item := range list {
		if in.stopped {
			return
		}
		at := node
		if i < len(nodes) {
			at = nodes[i]
		}
		fields, _ := item.(map[string]any)
		child := &unstructured.Unstructured{Object: fields}
		// A server leaves these out of the items of a typed list.
		if fields != nil && child.GetKind() == "" && child.GetAPIVersion() == "" {
			child.SetGroupVersionKind(obj.GroupVersionKind().GroupVersion().WithKind(strings.TrimSuffix(obj.GetKind(), "List")))
		}
		in.flatten(child, at, source)
	}
}

// check covers what Unstructured's getters would take for empty, or drop.
func (m Manifest) check() error {
	if m.Object == nil {
		return fmt.Errorf("%s: the object is nil", m.Source)
	}
	// A kustomization may leave out its apiVersion and kind.
	if version := m.Object.GetAPIVersion(); strings.HasPrefix(version, "kustomize.config.k8s.io/") || version == "" && m.Object.Object["resources"] != nil {
		return fmt.Errorf("%s: %w", m.Source, errKustomization)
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
	textMaps := [][]string{{"metadata", "labels"}, {"metadata", "annotations"}}
	if m.isSecret() {
		// The server's own complaint would quote the value.
		textMaps = append(textMaps, []string{"data"}, []string{"stringData"})
	}
	for _, field := range textMaps {
		if _, _, err := unstructured.NestedNullCoercingStringMap(m.Object.Object, field...); err != nil {
			return fmt.Errorf("%s: %s has a value that is not text; put it in quotes", m.Source, strings.Join(field, "."))
		}
	}
	return nil
}

func (m Manifest) isSecret() bool {
	return m.Object.GetAPIVersion() == "v1" && m.Object.GetKind() == "Secret"
}

// textMap returns a field that check has passed, and never nil.
func (m Manifest) textMap(field ...string) map[string]string {
	values, _, _ := unstructured.NestedNullCoercingStringMap(m.Object.Object, field...)
	if values == nil {
		return map[string]string{}
	}
	return values
}
