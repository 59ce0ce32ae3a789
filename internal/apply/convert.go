package apply

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// fields is an object, or a part of one, in the form that Unstructured holds.
type fields = map[string]any

var (
	errNil           = errors.New("an object is nil")
	unstructuredType = reflect.TypeFor[*unstructured.Unstructured]()
)

// Copy returns a deep copy of a caller's object.
func Copy(obj Object) (Object, error) {
	if isNil(obj) {
		return nil, errNil
	}
	u, ok := obj.(*unstructured.Unstructured)
	if !ok {
		return clone(obj), nil
	}
	// One that was written in Go may hold an int or a []string, for which DeepCopy panics.
	data, err := json.Marshal(u.Object)
	copied := &unstructured.Unstructured{}
	if err == nil {
		err = utiljson.Unmarshal(data, &copied.Object)
	}
	if err != nil {
		return nil, fmt.Errorf("%s %q: %w", u.GetKind(), u.GetName(), err)
	}
	return copied, nil
}

// Typed is [Copy], but gives an Unstructured of a built-in kind its Go type.
func Typed(obj Object) (Object, error) { return typedCopy(obj, true) }

// TypedLoosely is [Typed], but drops the fields that the Go type does not have.
func TypedLoosely(obj Object) (Object, error) { return typedCopy(obj, false) }

func typedCopy(obj Object, strict bool) (Object, error) {
	obj, err := Copy(obj)
	u, ok := obj.(*unstructured.Unstructured)
	if !ok {
		return obj, err
	}
	k := builtIn().byGVK[u.GroupVersionKind()]
	if k == nil {
		return u, nil
	}
	obj = reflect.New(k.goType.Elem()).Interface().(Object)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(u.Object, obj, strict); err != nil {
		return nil, fmt.Errorf("%s: %w", k.ref(u.GetNamespace(), u.GetName()), err)
	}
	return obj, nil
}

// kindOf returns the kind of an object that is not built in. s may be nil.
func (s *Source) kindOf(obj Object) (schema.GroupVersionKind, error) {
	if gvk := obj.GetObjectKind().GroupVersionKind(); gvk.Kind != "" && gvk.Version != "" {
		return gvk, nil
	}
	if s != nil && s.Scheme != nil {
		if gvks, _, err := s.Scheme.ObjectKinds(obj); err == nil && len(gvks) == 1 {
			return gvks[0], nil
		}
	}
	return schema.GroupVersionKind{}, fmt.Errorf("%T %q has no apiVersion and kind; set them, or give the task a client whose scheme has this type", obj, obj.GetName())
}

// toFields returns a map of its own. For an Unstructured, what that map holds is still the object's.
func toFields(obj Object) (fields, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	return maps.Clone(content), err
}

// fromFields returns an object of a Go type, or for nil an Unstructured. It shares nothing with content.
func fromFields(content fields, goType reflect.Type) (Object, error) {
	if goType == nil || goType == unstructuredType {
		return &unstructured.Unstructured{Object: runtime.DeepCopyJSON(content)}, nil
	}
	obj := reflect.New(goType.Elem()).Interface().(Object)
	return obj, runtime.DefaultUnstructuredConverter.FromUnstructured(content, obj)
}

func convert(obj Object, goType reflect.Type) (Object, error) {
	content, err := toFields(obj)
	if err != nil {
		return nil, err
	}
	return fromFields(content, goType)
}

// WithRule returns d with a rule, which gets its objects as goType, the type that was declared.
func (d Declaration) WithRule(goType reflect.Type, rule func(live, next Object) ([]string, error)) Declaration {
	if d.rule = rule; goType == reflect.TypeOf(d.want) {
		return d
	}
	gvk := d.kind.gvk
	d.rule = func(live, next Object) ([]string, error) {
		shown, err := convert(next, goType)
		if err == nil && live != nil {
			if live, err = convert(live, goType); err == nil {
				live.GetObjectKind().SetGroupVersionKind(gvk)
			}
		}
		if err != nil {
			return nil, err
		}
		shown.GetObjectKind().SetGroupVersionKind(gvk)
		before := clone(shown)
		diff, err := rule(live, shown)
		if err != nil {
			return nil, err
		}
		return diff, carryOver(next, before, shown)
	}
	return d
}

// carryOver changes obj as after differs from before. Converting after back would
// lose the fields that its Go type does not have.
func carryOver(obj, before, after Object) error {
	after, err := Copy(after)
	if err != nil {
		return err
	}
	var content [3]fields
	for i, each := range []Object{obj, before, after} {
		if content[i], err = toFields(each); err != nil {
			return err
		}
	}
	patch(content[0], content[1], content[2])
	changed, err := fromFields(content[0], reflect.TypeOf(obj))
	if err == nil {
		reflect.ValueOf(obj).Elem().Set(reflect.ValueOf(changed).Elem())
	}
	return err
}

func patch(target, before, after fields) {
	for key := range before {
		if _, kept := after[key]; !kept {
			delete(target, key)
		}
	}
	for key, value := range after {
		inner, isMap := target[key].(fields)
		from, _ := before[key].(fields)
		to, staysMap := value.(fields)
		if isMap && staysMap {
			patch(inner, from, to)
		} else if !equality.Semantic.DeepEqual(before[key], value) {
			target[key] = value
		}
	}
}
