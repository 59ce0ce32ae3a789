package apply

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// recordKey is the annotation that names the fields last declared, so that a
// later run can tell a field that was taken out from one that someone else set.
// A named owner has a record of its own, under namedRecordPrefix.
const (
	recordKey         = "karmada-bootstrap/declared-fields"
	namedRecordPrefix = "declared-fields.karmada-bootstrap/"
)

func recordKeyOf(labels map[string]string) string {
	if owner := labels[OwnerLabel]; owner != "" {
		return namedRecordPrefix + owner
	}
	return recordKey
}

func isRecordKey(key string) bool {
	return key == recordKey || strings.HasPrefix(key, namedRecordPrefix)
}

// shape is a tree of field names, with no values. An item of a keyed list is
// named "=" and its key. Any other list of objects has one entry, "#" and a hash
// of its items' shapes, which keeps the record of a large CRD small.
type shape map[string]shape

func (s shape) whole() bool {
	for name := range s {
		return strings.HasPrefix(name, "#")
	}
	return false
}

func (n node) shapeOf(value any) shape {
	s := shape{}
	switch value := value.(type) {
	case fields:
		for name, inner := range value {
			s[name] = n.field(name).shapeOf(inner)
		}
	case []any:
		var keys []string
		if n.keyed {
			keys, _ = n.keys(value)
		}
		hash, nested := sha256.New(), n.keyed
		for i, item := range value {
			inner := n.item().shapeOf(item)
			if keys != nil {
				s[keys[i]] = inner
			}
			nested = nested || len(inner) > 0
			fmt.Fprint(hash, inner)
		}
		if nested && keys == nil {
			s[fmt.Sprintf("#%.6x", hash.Sum(nil))] = shape{}
		}
	}
	return s
}

// declaredFields is a declaration in the form that is merged.
type declaredFields struct {
	root    node
	content fields
	record  string
}

// rootOf describes obj, which is of kind k.
func (k *kind) rootOf(obj Object) node {
	if _, ok := obj.(*unstructured.Unstructured); ok {
		return node{}
	}
	root := nodeOf("", reflect.TypeOf(obj))
	root.builtIn = k.goType != nil
	root.inPod = root.builtIn && k.resource == "pods"
	return root
}

// declareFields returns obj as it is sent, without what only a server sets, and its fields.
func (k *kind) declareFields(obj Object) (Object, *declaredFields, error) {
	content, err := toFields(obj)
	if err != nil {
		return nil, nil, err
	}
	metadata, _ := content["metadata"].(fields)
	content["metadata"] = fields{
		"labels": metadata["labels"], "annotations": metadata["annotations"],
		"ownerReferences": metadata["ownerReferences"], "finalizers": metadata["finalizers"],
	}
	for _, name := range []string{"apiVersion", "kind", "status"} {
		delete(content, name)
	}
	d := &declaredFields{root: k.rootOf(obj)}
	d.content = d.root.prune(content).(fields)
	record, err := json.Marshal(d.root.shapeOf(d.content))
	if err != nil {
		return nil, nil, err
	}
	d.record = string(record)

	want, err := fromFields(d.content, k.goType)
	if err != nil {
		return nil, nil, err
	}
	want.SetNamespace(obj.GetNamespace())
	want.SetName(obj.GetName())
	if k.goType == nil {
		want.GetObjectKind().SetGroupVersionKind(k.gvk)
	}
	return want, d, nil
}

// mergeInto returns a copy of live that has the declared fields, and not those that only its record has.
func (d *declaredFields) mergeInto(k *kind, live Object, record string) (Object, error) {
	content, err := toFields(live)
	if err != nil {
		return nil, err
	}
	if k.goType != nil {
		content = d.root.prune(content).(fields)
	}
	var before shape
	if json.Unmarshal([]byte(record), &before) != nil {
		before = nil
	}
	// Anyone who can edit the object can edit its record.
	for _, name := range []string{"apiVersion", "kind", "status"} {
		delete(before, name)
	}
	for _, name := range []string{"name", "namespace", "uid", "resourceVersion"} {
		delete(before["metadata"], name)
	}
	merged := d.root.mergeObject(content, d.content, before)
	if reflect.DeepEqual(merged, content) {
		return clone(live), nil
	}
	return fromFields(merged, k.goType)
}
