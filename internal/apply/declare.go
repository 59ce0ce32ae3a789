package apply

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/validation/path"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
)

// Declaration is one object as it should be.
type Declaration struct {
	kind *kind
	want Object
	// fields is set for the kinds that are compared field by field.
	fields *declaredFields
	rule   func(live, next Object) ([]string, error)
}

// Declare checks obj and takes a copy, in the form that the server would store.
// source is for a kind that is not built in, and may be nil.
func Declare(obj Object, source *Source) (Declaration, error) {
	want, err := Typed(obj)
	if err != nil {
		return Declaration{}, err
	}
	d := Declaration{kind: kindOf(want), want: want}
	if d.kind == nil {
		gvk, err := source.kindOf(want)
		if err != nil {
			return Declaration{}, err
		}
		clusterWide := gvk.GroupKind() == crdKind || gvk.GroupKind() == apiServiceKind
		d.kind = source.kind(gvk, GuessResource(gvk), !clusterWide && want.GetNamespace() != "")
	}
	if err := d.kind.checkMeta(want); err != nil {
		return Declaration{}, fmt.Errorf("%s: %w", d.Ref(), err)
	}
	// An object that was read from a server, or rendered, can be declared as it is.
	want.SetResourceVersion("")
	want.SetUID("")
	want.SetManagedFields(nil)
	want.SetLabels(WithoutOwnership(want.GetLabels()))
	if d.kind.meaning != nil {
		d.kind.meaning.complete(want)
		return d, nil
	}
	annotations := want.GetAnnotations()
	maps.DeleteFunc(annotations, func(key, _ string) bool { return isRecordKey(key) })
	want.SetAnnotations(annotations)
	if d.want, d.fields, err = d.kind.declareFields(want); err != nil {
		return Declaration{}, fmt.Errorf("%s: %w", d.kind.ref(want.GetNamespace(), want.GetName()), err)
	}
	return d, nil
}

// Ref names the object. A custom kind's resource is a guess until [Resolve].
func (d Declaration) Ref() Ref { return d.kind.ref(d.want.GetNamespace(), d.want.GetName()) }

// Key identifies the object.
func (d Declaration) Key() Key { return d.kind.key(d.want) }

// Custom reports whether a clientset cannot reach the object.
func (d Declaration) Custom() bool { return d.kind.goType == nil }

// Reachable reports whether there is a client for the object.
func (d Declaration) Reachable() bool {
	return !d.Custom() || d.kind.source != nil && d.kind.source.open != nil
}

// IsNamespace reports whether the object is a Namespace.
func (d Declaration) IsNamespace() bool { return d.kind.stage == namespaceStage }

// Same reports whether both declare the same content.
func (d Declaration) Same(other Declaration) bool {
	a, b := clone(d.want), clone(other.want)
	for _, obj := range []Object{a, b} {
		defaultOnCreate(obj)
		obj.GetObjectKind().SetGroupVersionKind(d.kind.gvk)
	}
	return equality.Semantic.DeepEqual(a, b)
}

// New returns the object that a run with these labels would create.
func (d Declaration) New(labels map[string]string) (Object, error) {
	c, err := d.plan(nil, labels, nil)
	if err != nil {
		return nil, err
	}
	c.next.GetObjectKind().SetGroupVersionKind(d.kind.gvk)
	return c.next, nil
}

func (k *kind) checkScope(obj Object) error {
	switch {
	case k.namespaced && obj.GetNamespace() == "":
		return errors.New("metadata.namespace is empty, and this kind needs one")
	case !k.namespaced && obj.GetNamespace() != "":
		return errors.New("metadata.namespace is set, and this kind is cluster-scoped")
	}
	return nil
}

func (k *kind) checkMeta(obj Object) error {
	if obj.GetName() == "" {
		return errors.New("metadata.name is empty")
	}
	if err := k.checkScope(obj); err != nil {
		return err
	}
	checkName := validation.IsDNS1123Subdomain
	switch {
	case k.stage == namespaceStage, k.goType != nil && k.resource == "services":
		checkName = validation.IsDNS1123Label
	case k.gvk.Group == rbacv1.GroupName, k.meaning == nil && !slices.Contains([]string{"", "apps", "batch"}, k.gvk.Group):
		// Each of these kinds has its own rule, which is left to the server.
		checkName = path.IsValidPathSegmentName
	}
	if problems := checkName(obj.GetName()); len(problems) > 0 {
		return fmt.Errorf("metadata.name: %s", strings.Join(problems, "; "))
	}
	if err := dnslabel.CheckOptional("metadata.namespace", obj.GetNamespace()); err != nil {
		return err
	}
	if u, ok := obj.(*unstructured.Unstructured); ok {
		for _, name := range []string{"labels", "annotations"} {
			if _, _, err := unstructured.NestedNullCoercingStringMap(u.Object, "metadata", name); err != nil {
				return fmt.Errorf("metadata.%s has a value that is not a string", name)
			}
		}
	}
	return CheckLabels(obj.GetLabels())
}

// CheckLabels refuses the labels that a server would.
func CheckLabels(labels map[string]string) error {
	return metav1validation.ValidateLabels(labels, field.NewPath("labels")).ToAggregate()
}

func clone(obj Object) Object { return obj.DeepCopyObject().(Object) }

func isNil(obj Object) bool {
	v := reflect.ValueOf(obj)
	return obj == nil || v.Kind() == reflect.Pointer && v.IsNil()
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
