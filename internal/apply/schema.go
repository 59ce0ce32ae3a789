package apply

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// node is what the Go type of an object tells about one of its fields. For an
// Unstructured it holds little but the field's name.
type node struct {
	name string
	// goType is never a pointer, and is nil if it is not known.
	goType  reflect.Type
	pointer bool
	// keyed lists are shared with other writers. mergeKey names the field that
	// identifies an item, and is empty in a list of strings.
	keyed    bool
	mergeKey string
	// oneOf marks a set of alternatives, where a mix of ours and another's would be invalid.
	oneOf bool
	// builtIn is true throughout an object of a built-in kind.
	builtIn bool
	// inPod is true throughout a Pod, and not in a pod template.
	inPod bool
}

var (
	podSpecType    = reflect.TypeFor[corev1.PodSpec]()
	objectMetaType = reflect.TypeFor[metav1.ObjectMeta]()
	// These are alternatives too, though their tags do not say so.
	oneOfTypes = []reflect.Type{
		reflect.TypeFor[corev1.EnvVar](), reflect.TypeFor[corev1.Probe](), reflect.TypeFor[corev1.LifecycleHandler](),
		reflect.TypeFor[corev1.SeccompProfile](), reflect.TypeFor[appsv1.DaemonSetUpdateStrategy](), reflect.TypeFor[appsv1.StatefulSetUpdateStrategy](),
	}
	// structFields holds a map[string]node for each struct type that was asked about.
	structFields sync.Map
)

func nodeOf(name string, goType reflect.Type) node {
	n := node{name: name, goType: goType, pointer: goType.Kind() == reflect.Pointer}
	if n.pointer {
		n.goType = goType.Elem()
	}
	n.oneOf = slices.Contains(oneOfTypes, n.goType)
	return n
}

func (n node) is(kind reflect.Kind) bool { return n.goType != nil && n.goType.Kind() == kind }

func (n node) field(name string) node {
	var child node
	switch {
	case n.is(reflect.Map):
		// A zero value in a map was put there on purpose, like one behind a pointer.
		child = nodeOf(name, n.goType.Elem())
		child.pointer = true
	case n.is(reflect.Struct):
		child = fieldsOf(n.goType)[name]
	case n.name == "" && name == "metadata":
		child.goType = objectMetaType
	}
	child.name, child.builtIn, child.inPod = name, n.builtIn, n.inPod
	return child
}

func (n node) item() node {
	item := node{name: "[]"}
	if n.is(reflect.Slice) {
		item = nodeOf(item.name, n.goType.Elem())
	}
	item.oneOf, item.builtIn = item.oneOf || n.oneOf, n.builtIn
	return item
}

func fieldsOf(goType reflect.Type) map[string]node {
	if known, ok := structFields.Load(goType); ok {
		return known.(map[string]node)
	}
	nodes := map[string]node{}
	for i := range goType.NumField() {
		f := goType.Field(i)
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		n, strategy := nodeOf(name, f.Type), f.Tag.Get("patchStrategy")
		if f.Anonymous && name == "" && n.is(reflect.Struct) {
			nodes = Overlay(fieldsOf(n.goType), nodes)
			continue
		}
		n.keyed, n.mergeKey = strings.Contains(strategy, "merge"), f.Tag.Get("patchMergeKey")
		n.oneOf = n.oneOf || strings.Contains(strategy, "retainKeys")
		nodes[name] = n
	}
	structFields.Store(goType, nodes)
	return nodes
}

// exact reports whether the field is a selector. Nothing is defaulted in one, and
// whatever is added to it changes what it selects.
func (n node) exact() bool {
	return n.goType == reflect.TypeFor[metav1.LabelSelector]() || n.is(reflect.Map) && n.name == "selector" || n.name == "matchLabels"
}

// shared reports whether other writers' entries stay when the declaration drops the whole field.
func (n node) shared() bool {
	if n.goType == nil {
		return slices.Contains([]string{"metadata", "labels", "annotations", "spec"}, n.name)
	}
	return !n.exact() && (n.is(reflect.Map) || !n.pointer)
}

// unset reports whether value is only what Go writes for a field that was left out.
func (n node) unset(value any) bool {
	if value == nil {
		return true
	}
	if n.pointer || n.goType == nil {
		return false
	}
	switch value := value.(type) {
	case fields:
		return len(value) == 0 && (n.builtIn && !n.exact() || n.is(reflect.Map) || n.goType == objectMetaType)
	case int64:
		return value == 0 && (n.builtIn || n.goType == reflect.TypeFor[intstr.IntOrString]())
	case string:
		return value == "" && n.builtIn
	}
	return false
}

// prune returns a copy of value without its unset fields. Values are any because Unstructured holds them so.
func (n node) prune(value any) any {
	switch value := value.(type) {
	case fields:
		pruned := make(fields, len(value))
		for name, inner := range value {
			if child := n.field(name); inner != nil {
				if inner = child.prune(inner); !child.unset(inner) {
					pruned[name] = inner
				}
			}
		}
		return pruned
	case []any:
		pruned := make([]any, len(value))
		for i, item := range value {
			pruned[i] = n.item().prune(item)
		}
		return pruned
	}
	return value
}

// keys returns the identity of each item of a keyed list, or false if two have the same.
func (n node) keys(items []any) ([]string, bool) {
	keys := make([]string, len(items))
	for i, item := range items {
		if object, ok := item.(fields); ok {
			item = object[n.mergeKey]
			// One number can be two ports, as with DNS.
			if protocol, ok := object["protocol"].(string); ok && protocol != string(corev1.ProtocolTCP) {
				item = fmt.Sprint(item, "/", protocol)
			}
		}
		if keys[i] = fmt.Sprint("=", item); slices.Contains(keys[:i], keys[i]) {
			return nil, false
		}
	}
	return keys, n.keyed
}
