package apply

import (
	"context"
	"reflect"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
)

type kindTable struct {
	byType     map[reflect.Type]*kind
	byGVK      map[schema.GroupVersionKind]*kind
	namespaced map[schema.GroupKind]bool
}

// builtIn holds every kind that a clientset can store. It is read off the
// clientset's own methods, so it follows the client-go that the caller links.
var builtIn = sync.OnceValue(func() kindTable {
	// The scheme is private, because programs add their own kinds to client-go's.
	types := runtime.NewScheme()
	utilruntime.Must(scheme.AddToScheme(types))
	table := kindTable{map[reflect.Type]*kind{}, map[schema.GroupVersionKind]*kind{}, map[schema.GroupKind]bool{crdKind: false, apiServiceKind: false}}
	groups := reflect.TypeFor[kubernetes.Interface]()
	for i := range groups.NumMethod() {
		group := groups.Method(i)
		for j := range group.Type.Out(0).NumMethod() {
			getter := group.Type.Out(0).Method(j)
			goType := storedType(getter.Type)
			if goType == nil {
				continue
			}
			gvks, _, err := types.ObjectKinds(reflect.New(goType.Elem()).Interface().(runtime.Object))
			if err != nil {
				continue
			}
			k := typedKinds[goType]
			if k == nil {
				k = newKind(gvks[0], GuessResource(gvks[0]), getter.Type.NumIn() == 1)
				k.goType, k.client = goType, reflectedClient(group.Name, getter.Name)
			}
			table.byType[goType], table.byGVK[k.gvk], table.namespaced[k.gvk.GroupKind()] = k, k, k.namespaced
		}
	}
	return table
})

// Scope reports whether one of Kubernetes's own kinds is namespaced.
func Scope(kind schema.GroupKind) (namespaced, known bool) {
	namespaced, known = builtIn().namespaced[kind]
	return namespaced, known
}

// storedType returns the type of the objects that a method such as
// Deployments(namespace) gives access to, or nil if they cannot be stored.
func storedType(getter reflect.Type) reflect.Type {
	if getter.NumOut() != 1 || getter.Out(0).Kind() != reflect.Interface {
		return nil
	}
	update, ok := getter.Out(0).MethodByName("Update")
	if !ok {
		return nil
	}
	return update.Type.Out(0)
}

// kindOf returns nil unless obj is the Go type of a built-in kind.
func kindOf(obj Object) *kind {
	if k := typedKinds[reflect.TypeOf(obj)]; k != nil {
		return k
	}
	return builtIn().byType[reflect.TypeOf(obj)]
}

func reflectedClient(groupMethod, resourceMethod string) func(clientset, string) objectClient {
	return func(c clientset, namespace string) objectClient {
		group := call(reflect.ValueOf(c), groupMethod)[0].Elem()
		// A fake, or a caller's wrapper, has another type than the generated client.
		if generated := call(reflect.ValueOf(kubernetes.New(nil)), groupMethod)[0].Elem(); group.Type() == generated.Type() {
			once := request.OnceREST(group.Interface().(request.Group).RESTClient())
			group = call(reflect.ValueOf(kubernetes.New(once)), groupMethod)[0]
		}
		getter := group.MethodByName(resourceMethod)
		resource := getter.Call([]reflect.Value{reflect.ValueOf(namespace)}[:getter.Type().NumIn()])[0]
		return objectClient{
			get: func(ctx context.Context, name string) (Object, error) {
				return results[Object](call(resource, "Get", ctx, name, metav1.GetOptions{}))
			},
			list: func(ctx context.Context, opts metav1.ListOptions) (request.List, error) {
				return results[request.List](call(resource, "List", ctx, opts))
			},
			create: func(ctx context.Context, obj Object) (Object, error) {
				return results[Object](call(resource, "Create", ctx, obj, metav1.CreateOptions{FieldManager: fieldManager}))
			},
			update: func(ctx context.Context, obj Object) (Object, error) {
				return results[Object](call(resource, "Update", ctx, obj, metav1.UpdateOptions{FieldManager: fieldManager}))
			},
			delete: func(ctx context.Context, name string, opts metav1.DeleteOptions) error {
				err, _ := call(resource, "Delete", ctx, name, opts)[0].Interface().(error)
				return err
			},
		}
	}
}

// call takes any because each generated client has its own argument types.
func call(receiver reflect.Value, method string, args ...any) []reflect.Value {
	in := make([]reflect.Value, len(args))
	for i, arg := range args {
		in[i] = reflect.ValueOf(arg)
	}
	return receiver.MethodByName(method).Call(in)
}

func results[T any](out []reflect.Value) (T, error) {
	value, _ := out[0].Interface().(T)
	err, _ := out[1].Interface().(error)
	return value, err
}
