package apply

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
)

// Labelled returns a copy of an object that a task renders by itself, with
// labels beneath its own, and with its apiVersion and kind. source may be nil.
func Labelled(obj Object, labels map[string]string, source *Source) (Object, error) {
	obj, err := Copy(obj)
	if err != nil {
		return nil, err
	}
	obj.SetLabels(Overlay(labels, WithoutOwnership(obj.GetLabels())))
	if _, isUnstructured := obj.(*unstructured.Unstructured); !isUnstructured {
		if k := kindOf(obj); k != nil {
			obj.GetObjectKind().SetGroupVersionKind(k.gvk)
		}
	}
	gvk, err := source.kindOf(obj)
	obj.GetObjectKind().SetGroupVersionKind(gvk)
	return obj, err
}

// Order sorts objects, which have their kinds set, as the engine writes them.
func Order(objs []Object) {
	stageFor := func(obj Object) stage { return stageOf(obj.GetObjectKind().GroupVersionKind().GroupKind()) }
	slices.SortStableFunc(objs, func(a, b Object) int { return int(stageFor(a) - stageFor(b)) })
}

// YAML returns obj without what a Go struct cannot leave out, which GitOps tools would show as drift.
func YAML(obj Object) ([]byte, error) {
	content, err := toFields(obj)
	if err != nil {
		return nil, err
	}
	unstructured.RemoveNestedField(content, "metadata", "creationTimestamp")
	delete(content, "status")
	if _, isUnstructured := obj.(*unstructured.Unstructured); !isUnstructured {
		switch k := kindOf(obj); {
		case k == nil:
		case k.stage == namespaceStage:
			delete(content, "spec")
		case k.meaning == nil:
			content = k.rootOf(obj).prune(content).(fields)
		}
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
	if indented.WriteByte('\n'); !readsBack(indented.Bytes()) {
		return nil, errors.New("it has a key or a number that YAML cannot hold")
	}
	return indented.Bytes(), nil
}
