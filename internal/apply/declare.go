package apply

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/validation/path"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
)

// Declaration is one object as it should be.
type Declaration struct {
	*Kind
	want Object
	// Rule, if set, may change next. live is nil if there is no such object.
	Rule func(live, next Object) (diff []string, err error)
}

// Declare checks obj and takes a copy, in the form that the server would store.
// types, which may be nil, supplies the kind of a Go type that is not built in.
func Declare(obj Object, types *runtime.Scheme) (Declaration, error) {
	want, err := Copy(obj)
	_, isVerbatim := obj.(Verbatim)
	if err == nil && !isVerbatim {
		want, err = Typed(want, true)
	}
	if err != nil {
		return Declaration{}, err
	}
	d := Declaration{Kind: KindOf(want), want: want}
	if d.Kind == nil {
		gvk := want.GetObjectKind().GroupVersionKind()
		if types != nil && gvk.Kind == "" {
			// A type that the scheme lacks is refused below.
			if gvks, _, _ := types.ObjectKinds(want); len(gvks) == 1 {
				gvk = gvks[0]
			}
		}
		if gvk.Kind == "" || gvk.Version == "" {
			return d, fmt.Errorf("%T %q has no apiVersion and kind; set them, or give the task a client whose scheme has this type", obj, obj.GetName())
		}
		namespaced, known := Scope(gvk.GroupKind())
		d.Kind = NewKind(gvk, GuessResource(gvk), namespaced || !known && want.GetNamespace() != "")
	}
	if !isVerbatim {
		if err := d.checkMeta(); err != nil {
			return d, fmt.Errorf("%s: %w", d.Ref(), err)
		}
	}
	// An object that was read from a server, or rendered, can be declared as it is.
	clearIdentity(want)
	want.SetLabels(WithoutOwnership(want.GetLabels()))
	want.SetAnnotations(withoutRecords(want.GetAnnotations()))
	complete(want)
	return d, nil
}

// Ref names the object. A custom kind's resource is a guess until [Run.Resolve].
func (d Declaration) Ref() Ref { return d.Kind.Ref(d.want.GetNamespace(), d.want.GetName()) }

// Key identifies the object.
func (d Declaration) Key() Key { return d.key(d.want) }

// Custom reports whether a clientset cannot reach the object.
func (d Declaration) Custom() bool { return d.goType == nil }

// IsNamespace reports whether the object is a Namespace.
func (d Declaration) IsNamespace() bool { return d.stage == namespaceStage }

// Same reports whether both declare the same content.
func (d Declaration) Same(other Declaration) bool {
	a, errA := d.declaredFields(d.New(nil))
	b, errB := other.declaredFields(other.New(nil))
	return errA == nil && errB == nil && reflect.DeepEqual(a, b)
}

// New returns a copy of the declared object, with its apiVersion and kind, and with labels beneath its own.
func (d Declaration) New(labels map[string]string) Object {
	obj := clone(d.want)
	obj.GetObjectKind().SetGroupVersionKind(d.gvk)
	obj.SetLabels(Overlay(labels, obj.GetLabels()))
	// A Secret that is declared with no type gets one only when it is created.
	if secret, ok := obj.(*corev1.Secret); ok {
		secret.Type = secretType(secret)
	}
	return obj
}

// WithRule returns d with a rule, which gets its objects as goType, the type that the caller declared.
func (d Declaration) WithRule(goType reflect.Type, rule func(live, next Object) ([]string, error)) Declaration {
	d.Rule = func(live, next Object) (diff []string, err error) {
		if live != nil && goType != reflect.TypeOf(live) {
			live, err = d.Convert(live, goType)
			if err != nil {
				return nil, err
			}
		}
		if goType == reflect.TypeOf(next) {
			return rule(live, next)
		}
		shown, err := d.Convert(next, goType)
		if err != nil {
			return nil, err
		}
		diff, err = rule(live, shown)
		if err != nil {
			return nil, err
		}
		changed, err := d.Convert(shown, reflect.TypeOf(next))
		if err != nil {
			return nil, err
		}
		changed.GetObjectKind().SetGroupVersionKind(next.GetObjectKind().GroupVersionKind())
		reflect.ValueOf(next).Elem().Set(reflect.ValueOf(changed).Elem())
		return diff, nil
	}
	return d
}

func (d Declaration) applyRule(live, next Object) ([]string, error) {
	if d.Rule == nil {
		return nil, nil
	}
	return d.Rule(live, next)
}

func (k *Kind) checkScope(obj Object) error {
	switch {
	case k.namespaced && obj.GetNamespace() == "":
		return errors.New("metadata.namespace is empty, and this kind needs one")
	case !k.namespaced && obj.GetNamespace() != "":
		return errors.New("metadata.namespace is set, and this kind is cluster-scoped")
	}
	return nil
}

func (d Declaration) checkMeta() error {
	obj := d.want
	if obj.GetName() == "" {
		return errors.New("metadata.name is empty")
	}
	if d.goType != nil && strings.HasSuffix(d.gvk.Kind, "Review") {
		return errors.New("a server answers this kind, and does not store it")
	}
	checkName := validation.IsDNS1123Subdomain
	switch {
	case d.IsNamespace(), d.goType != nil && d.resource == "services":
		checkName = validation.IsDNS1123Label
	case d.gvk.Group == rbacv1.GroupName, !d.byMeaning && !slices.Contains([]string{"", "apps", "batch"}, d.gvk.Group):
		// Each of these kinds has its own rule, which is left to the server.
		checkName = path.IsValidPathSegmentName
	}
	if problems := checkName(obj.GetName()); len(problems) > 0 {
		return fmt.Errorf("metadata.name: %s", strings.Join(problems, "; "))
	}
	if u, ok := obj.(*unstructured.Unstructured); ok {
		for _, name := range []string{"labels", "annotations"} {
			if _, _, err := unstructured.NestedNullCoercingStringMap(u.Object, "metadata", name); err != nil {
				return fmt.Errorf("metadata.%s has a value that is not a string", name)
			}
		}
	}
	return cmp.Or(d.checkScope(obj), dnslabel.CheckOptional("metadata.namespace", obj.GetNamespace()), CheckLabels(obj.GetLabels()))
}

// CheckLabels refuses the labels that a server would.
func CheckLabels(labels map[string]string) error {
	return metav1validation.ValidateLabels(labels, field.NewPath("labels")).ToAggregate()
}
