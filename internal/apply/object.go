package apply

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// fields is an object, or a part of one, in the form that Unstructured holds.
type fields = map[string]any

// Verbatim is an object that is declared and rendered exactly as it was written, whatever
// its kind. It is for a task that makes its own requests.
type Verbatim struct{ *unstructured.Unstructured }

// DeepCopyObject implements runtime.Object.
func (v Verbatim) DeepCopyObject() runtime.Object { return Verbatim{v.DeepCopy()} }

// Copy returns a deep copy of a caller's object.
func Copy(obj Object) (Object, error) {
	if isNil(obj) {
		return nil, errors.New("an object is nil")
	}
	u, ok := obj.(*unstructured.Unstructured)
	if !ok {
		return clone(obj), nil
	}
	// One that was written in Go may hold an int or a []string, for which DeepCopy panics.
	copied := &unstructured.Unstructured{}
	data, err := json.Marshal(u.Object)
	if err != nil {
		return nil, fmt.Errorf("%s %q: %w", u.GetKind(), u.GetName(), err)
	}
	return copied, utiljson.Unmarshal(data, &copied.Object)
}

// Typed gives an Unstructured of a built-in kind its Go type, and returns any other object as it is.
// A field that the Go type does not have is an error if strict is true, and is otherwise dropped.
func Typed(obj Object, strict bool) (Object, error) {
	u, ok := obj.(runtime.Unstructured)
	if !ok {
		return obj, nil
	}
	gvk := obj.GetObjectKind().GroupVersionKind()
	k := findBuiltIn(func(k *Kind) bool { return k.gvk == gvk })
	if k == nil {
		return &unstructured.Unstructured{Object: u.UnstructuredContent()}, nil
	}
	typed := newObject(k.goType)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(u.UnstructuredContent(), typed, strict); err != nil {
		return nil, fmt.Errorf("%s: %w", k.Ref(obj.GetNamespace(), obj.GetName()), err)
	}
	return typed, nil
}

// Convert returns a copy of obj with a Go type, or for nil an Unstructured, and with its apiVersion and kind.
func (k *Kind) Convert(obj Object, goType reflect.Type) (Object, error) {
	content, err := toFields(obj)
	if err != nil {
		return nil, err
	}
	content["apiVersion"], content["kind"] = k.gvk.ToAPIVersionAndKind()
	if goType == nil || goType == reflect.TypeFor[*unstructured.Unstructured]() {
		return &unstructured.Unstructured{Object: content}, nil
	}
	converted := newObject(goType)
	return converted, runtime.DefaultUnstructuredConverter.FromUnstructured(content, converted)
}

// toFields returns content that shares nothing with obj.
func toFields(obj Object) (fields, error) {
	obj, err := Copy(obj)
	if err != nil {
		return nil, err
	}
	return runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
}

// declaredFields returns what obj declares: neither what only a server sets, nor what Go writes for a field that was left out.
func (k *Kind) declaredFields(obj Object) (fields, error) {
	content, err := toFields(obj)
	if err != nil {
		return nil, err
	}
	if _, isVerbatim := obj.(Verbatim); isVerbatim {
		return content, nil
	}
	dropUnset(reflect.ValueOf(obj), content, k.goType != nil && !k.byMeaning)
	metadata, _ := content["metadata"].(fields)
	maps.DeleteFunc(metadata, func(name string, value any) bool {
		return value == nil || !slices.Contains([]string{"name", "namespace", "labels", "annotations", "ownerReferences", "finalizers"}, name)
	})
	delete(content, "status")
	content["apiVersion"], content["kind"] = k.gvk.ToAPIVersionAndKind()
	return content, nil
}

// dropUnset takes the zero fields of a Go value out of its content, which is any because Unstructured
// holds it so. A field without omitempty is taken to be required, and stays unless all is true.
func dropUnset(value reflect.Value, content any, all bool) {
	value = reflect.Indirect(value)
	if items, ok := content.([]any); ok && value.Kind() == reflect.Slice {
		for i, item := range items {
			dropUnset(value.Index(i), item, all)
		}
	}
	object, ok := content.(fields)
	if !ok || value.Kind() != reflect.Struct {
		return
	}
	for i := range value.NumField() {
		field, declared := value.Field(i), value.Type().Field(i)
		name, options, _ := strings.Cut(declared.Tag.Get("json"), ",")
		switch {
		case declared.Type == reflect.TypeFor[metav1.TypeMeta]() && all:
			// A server does not return these for a StatefulSet's claim templates.
			delete(object, "apiVersion")
			delete(object, "kind")
		case declared.Anonymous && name == "":
			dropUnset(field, object, all)
		case declared.Type == reflect.TypeFor[metav1.LabelSelector]() && field.IsZero():
			// An empty selector selects everything.
		case field.IsZero() && (all || options != "" || object[name] == nil):
			delete(object, name)
		default:
			dropUnset(field, object[name], all)
		}
	}
	// The server copies the account's name to this deprecated field and back, so it has to go with that name.
	if name, ok := object["serviceAccountName"]; ok && value.Type() == reflect.TypeFor[corev1.PodSpec]() && all {
		object["serviceAccount"] = name
	}
}

func newObject(goType reflect.Type) Object { return reflect.New(goType.Elem()).Interface().(Object) }

func clone(obj Object) Object { return obj.DeepCopyObject().(Object) }

func isNil(obj Object) bool {
	v := reflect.ValueOf(obj)
	return obj == nil || v.Kind() == reflect.Pointer && v.IsNil()
}

// clearIdentity makes an object that was read from a server fit to be created.
func clearIdentity(obj Object) {
	obj.SetResourceVersion("")
	obj.SetUID("")
	obj.SetManagedFields(nil)
}

// Overlay returns base with top laid over it, and changes neither.
func Overlay[V any](base, top map[string]V) map[string]V {
	if len(top) == 0 {
		return maps.Clone(base)
	}
	merged := make(map[string]V, len(base)+len(top))
	maps.Copy(merged, base)
	maps.Copy(merged, top)
	return merged
}
