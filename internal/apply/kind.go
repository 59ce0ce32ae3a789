package apply

import (
	"reflect"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
)

// Object is a pointer to a Kubernetes object.
type Object interface {
	metav1.Object
	runtime.Object
}

// Ref names an object. It converts to and from workflow.Ref.
type Ref struct{ Group, Resource, Kind, Namespace, Name string }

func (r Ref) String() string {
	if r.Namespace == "" {
		return r.Kind + " " + r.Name
	}
	return r.Kind + " " + r.Namespace + "/" + r.Name
}

// Key identifies an object on one server, whatever its version.
type Key struct {
	kind            schema.GroupKind
	namespace, name string
}

// Kind is all that the engine knows about one type of object.
type Kind struct {
	gvk        schema.GroupVersionKind
	resource   string
	namespaced bool
	stage      stage

	// The rest is set only for the kinds of a clientset. Any other kind is held as Unstructured.
	goType reflect.Type
	// group and getter name the clientset's methods for the kind, such as CoreV1 and Secrets.
	group, getter string
	// byMeaning is true of the ten kinds that a bootstrap is made of.
	byMeaning bool
}

// NewKind returns a kind whose objects are Unstructured.
func NewKind(gvk schema.GroupVersionKind, resource string, namespaced bool) *Kind {
	return &Kind{gvk: gvk, resource: resource, namespaced: namespaced, stage: stageOf(gvk.GroupKind())}
}

// Ref names an object of this kind or, with an empty name, the collection.
func (k *Kind) Ref(namespace, name string) Ref {
	return Ref{k.gvk.Group, k.resource, k.gvk.Kind, namespace, name}
}

func (k *Kind) key(obj metav1.Object) Key {
	return Key{k.gvk.GroupKind(), obj.GetNamespace(), obj.GetName()}
}

// builtIn holds every kind that a clientset can create. It is read off the
// clientset's own methods, so it follows the client-go that the caller links.
var builtIn = sync.OnceValue(func() []*Kind {
	// The scheme is private, because programs add their own kinds to client-go's.
	types := runtime.NewScheme()
	utilruntime.Must(scheme.AddToScheme(types))
	var kinds []*Kind
	groups := reflect.TypeFor[kubernetes.Interface]()
	for i := range groups.NumMethod() {
		group := groups.Method(i)
		for j := range group.Type.Out(0).NumMethod() {
			getter := group.Type.Out(0).Method(j)
			if getter.Type.NumOut() != 1 {
				continue
			}
			create, ok := getter.Type.Out(0).MethodByName("Create")
			if !ok {
				continue
			}
			goType := create.Type.Out(0)
			gvks, _, err := types.ObjectKinds(newObject(goType))
			utilruntime.Must(err)
			k := NewKind(gvks[0], GuessResource(gvks[0]), getter.Type.NumIn() == 1)
			k.goType, k.group, k.getter = goType, group.Name, getter.Name
			k.byMeaning = k.gvk.Version == "v1" && slices.Contains(bootstrapKinds, k.gvk.Kind)
			kinds = append(kinds, k)
		}
	}
	// Where a search matches several versions, it finds the most stable one.
	slices.SortStableFunc(kinds, func(a, b *Kind) int { return version.CompareKubeAwareVersionStrings(b.gvk.Version, a.gvk.Version) })
	return kinds
})

func findBuiltIn(matches func(*Kind) bool) *Kind {
	for _, k := range builtIn() {
		if matches(k) {
			return k
		}
	}
	return nil
}

// KindOf returns nil unless obj, which may be a nil pointer, has the Go type of a built-in kind.
func KindOf(obj Object) *Kind {
	goType := reflect.TypeOf(obj)
	return findBuiltIn(func(k *Kind) bool { return k.goType == goType })
}

// Scope reports whether one of Kubernetes's own kinds is namespaced.
func Scope(kind schema.GroupKind) (namespaced, known bool) {
	if k := findBuiltIn(func(k *Kind) bool { return k.gvk.GroupKind() == kind }); k != nil {
		return k.namespaced, true
	}
	return false, kind == CRDKind || kind == apiServiceKind
}

// GuessResource returns the usual plural of a kind. It is exact for built-in kinds.
func GuessResource(gvk schema.GroupVersionKind) string {
	singular := strings.ToLower(gvk.Kind)
	hasSuffix := func(suffix string) bool { return strings.HasSuffix(singular, suffix) }
	switch {
	case slices.ContainsFunc([]string{"ay", "ey", "oy"}, hasSuffix):
		return singular + "s"
	case slices.ContainsFunc([]string{"x", "ch", "sh"}, hasSuffix):
		return singular + "es"
	}
	plural, _ := meta.UnsafeGuessKindToResource(gvk)
	return plural.Resource
}

// stage orders the kinds within a task, so that each object finds what it refers to.
type stage int

const (
	namespaceStage stage = iota
	definitionStage
	objectStage
	// A caller outside system:masters can bind only a role that exists.
	bindingStage
	// workloadStage has custom objects too, since they often make pods.
	workloadStage
	// A webhook or an APIService makes requests fail until its server runs.
	extensionStage
)

var (
	// CRDKind is the kind of a CustomResourceDefinition.
	CRDKind        = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
	apiServiceKind = schema.GroupKind{Group: "apiregistration.k8s.io", Kind: "APIService"}
)

func stageOf(kind schema.GroupKind) stage {
	switch kind.String() {
	case "Namespace":
		return namespaceStage
	case CRDKind.String():
		return definitionStage
	case "RoleBinding.rbac.authorization.k8s.io", "ClusterRoleBinding.rbac.authorization.k8s.io",
		"ValidatingAdmissionPolicyBinding.admissionregistration.k8s.io", "MutatingAdmissionPolicyBinding.admissionregistration.k8s.io":
		return bindingStage
	case "ValidatingWebhookConfiguration.admissionregistration.k8s.io", "MutatingWebhookConfiguration.admissionregistration.k8s.io", apiServiceKind.String():
		return extensionStage
	case "Pod", "ReplicationController":
		return workloadStage
	}
	switch kind.Group {
	case "", "rbac.authorization.k8s.io", "admissionregistration.k8s.io", "networking.k8s.io", "node.k8s.io", "scheduling.k8s.io", "storage.k8s.io":
		return objectStage
	}
	return workloadStage
}
