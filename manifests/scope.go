package manifests

import (
	"context"
	"reflect"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/restjson"
)

// scope is what must be known of a kind to place its objects. The zero value is a kind that is not known.
type scope struct {
	known bool
	// resource may be empty even then, if no server was asked.
	resource   string
	namespaced bool
}

var crdKind = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}

// serverScopes asks the server once about each group and version.
func serverScopes(ctx context.Context, client kubernetes.Interface) func(schema.GroupVersionKind) (scope, error) {
	served := map[schema.GroupVersion][]metav1.APIResource{}
	return func(gvk schema.GroupVersionKind) (scope, error) {
		resources, asked := served[gvk.GroupVersion()]
		if !asked {
			var err error
			if resources, err = restjson.Resources(ctx, client, gvk.GroupVersion()); err != nil {
				return scope{}, err
			}
			served[gvk.GroupVersion()] = resources
		}
		for _, r := range resources {
			if r.Kind == gvk.Kind && !strings.Contains(r.Name, "/") {
				return scope{true, r.Name, r.Namespaced}, nil
			}
		}
		return scope{}, nil
	}
}

// crdScopes returns the kinds that the manifests themselves define.
func crdScopes(manifests []Manifest) map[schema.GroupKind]scope {
	scopes := map[schema.GroupKind]scope{}
	for _, m := range manifests {
		if m.Object.GroupVersionKind().GroupKind() == crdKind {
			kind, s := definedBy(m.Object)
			scopes[kind] = s
		}
	}
	return scopes
}

func definedBy(crd *unstructured.Unstructured) (schema.GroupKind, scope) {
	spec := func(fields ...string) string {
		text, _, _ := unstructured.NestedString(crd.Object, append([]string{"spec"}, fields...)...)
		return text
	}
	return schema.GroupKind{Group: spec("group"), Kind: spec("names", "kind")}, scope{true, spec("names", "plural"), spec("scope") == "Namespaced"}
}

func offlineScope(gvk schema.GroupVersionKind) scope {
	namespaced, known := builtIn()[gvk.GroupKind()]
	if !known {
		return scope{}
	}
	return scope{true, guessResource(gvk), namespaced}
}

// guessResource is exact for built-in kinds.
func guessResource(gvk schema.GroupVersionKind) string {
	resource, _ := meta.UnsafeGuessKindToResource(gvk)
	return resource.Resource
}

// builtIn says which of Kubernetes's own kinds are namespaced. It is read off
// client-go, where only those clients take a namespace, so no list here can go stale.
var builtIn = sync.OnceValue(func() map[schema.GroupKind]bool {
	namespaced := map[schema.GroupKind]bool{crdKind: false, {Group: "apiregistration.k8s.io", Kind: "APIService"}: false}
	kindOf := map[reflect.Type]schema.GroupKind{}
	for gvk, goType := range scheme.Scheme.AllKnownTypes() {
		kindOf[reflect.PointerTo(goType)] = gvk.GroupKind()
	}
	clientset := reflect.TypeFor[kubernetes.Interface]()
	for i := range clientset.NumMethod() {
		group := clientset.Method(i).Type.Out(0)
		for j := range group.NumMethod() {
			getter := group.Method(j).Type
			if getter.NumOut() != 1 || getter.Out(0).Kind() != reflect.Interface {
				continue
			}
			if create, ok := getter.Out(0).MethodByName("Create"); ok && create.Type.NumOut() == 2 {
				namespaced[kindOf[create.Type.Out(0)]] = getter.NumIn() == 1
			}
		}
	}
	return namespaced
})
