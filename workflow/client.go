package workflow

import (
	"cmp"
	"context"
	"net/http"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
)

// Client is a task's own way to a server. It reaches the kinds that a clientset does not
// have, such as CRDs, APIServices and custom resources, and it may be for another cluster
// than the workflow's. Make one with [Dynamic] or [ControllerRuntime].
type Client struct{ source *apply.Source }

// Dynamic returns a Client that uses client-go's dynamic client, or its fake. An object
// that is not of a built-in kind must be Unstructured, or have its apiVersion and kind set.
//
// mapper may be nil. A kind's resource then comes from a CRD that is declared in
// the same workflow, or else from the server. [Permissions], which has no server,
// and fakes take the usual plural of the kind.
func Dynamic(client dynamic.Interface, mapper meta.RESTMapper) Client {
	return Client{apply.Dynamic(client, mapper)}
}

// ControllerRuntime returns a Client that uses a controller-runtime client.Client,
// or its fake. Objects may be of any type in that client's scheme. They are sent as
// Unstructured, which such a client reads from the server and not from its cache.
//
// Call it as ControllerRuntime(mgr.GetClient()). Go infers the type parameters,
// which are there so that this package need not import controller-runtime.
func ControllerRuntime[O, L, P, Get, List, Create, Update, Patch, Delete any](client interface {
	Get(context.Context, types.NamespacedName, O, ...Get) error
	List(context.Context, L, ...List) error
	Create(context.Context, O, ...Create) error
	Update(context.Context, O, ...Update) error
	Patch(context.Context, O, P, ...Patch) error
	Delete(context.Context, O, ...Delete) error
	Scheme() *runtime.Scheme
	RESTMapper() meta.RESTMapper
}) Client {
	if client == nil {
		return Client{}
	}
	open := func(gvk schema.GroupVersionKind, _, namespace string) apply.Send {
		return func(ctx context.Context, method string, args ...any) (reply runtime.Object, err error) {
			opts := args[len(args)-1]
			obj, given := args[0].(Object)
			if !given {
				name, _ := args[0].(string)
				obj = &unstructured.Unstructured{}
				obj.GetObjectKind().SetGroupVersionKind(gvk)
				obj.SetNamespace(namespace)
				obj.SetName(name)
			}
			reply = obj
			switch method {
			case "Get":
				err = client.Get(ctx, types.NamespacedName{Namespace: namespace, Name: obj.GetName()}, obj.(O))
			case "List":
				reply = &unstructured.UnstructuredList{}
				reply.GetObjectKind().SetGroupVersionKind(gvk.GroupVersion().WithKind(gvk.Kind + "List"))
				err = client.List(ctx, reply.(L), option[List](opts), option[List](metav1.ObjectMeta{Namespace: namespace}))
			case "Create":
				err = client.Create(ctx, obj.(O), option[Create](opts))
			case "Update":
				err = client.Update(ctx, obj.(O), option[Update](opts))
			case "Patch":
				err = client.Patch(ctx, obj.(O), any(rawPatch[O]{args[1].(types.PatchType), args[2].([]byte)}).(P), option[Patch](opts))
			case "Delete":
				err = client.Delete(ctx, obj.(O), option[Delete](opts))
			}
			// An unknown kind gets the 404 that any other client returns for it.
			if meta.IsNoMatchError(err) {
				err = &apierrors.StatusError{ErrStatus: metav1.Status{Code: http.StatusNotFound, Reason: metav1.StatusReasonNotFound, Message: err.Error()}}
			}
			return reply, err
		}
	}
	return Client{&apply.Source{Mapper: client.RESTMapper(), Scheme: client.Scheme(), Open: open}}
}

// rawPatch implements controller-runtime's client.Patch, for which O is client.Object.
type rawPatch[O any] struct {
	patchType types.PatchType
	data      []byte
}

func (p rawPatch[O]) Type() types.PatchType  { return p.patchType }
func (p rawPatch[O]) Data(O) ([]byte, error) { return p.data, nil }

// option returns a controller-runtime option with those fields of values, which is any struct, that
// it has too. An interface such as client.DeleteOption has one method, whose argument, a
// *client.DeleteOptions, is itself such an option.
func option[Option any](values any) Option {
	options := reflect.New(reflect.TypeFor[Option]().Method(0).Type.In(0).Elem())
	for _, field := range reflect.VisibleFields(options.Type().Elem()) {
		if from := reflect.ValueOf(values).FieldByName(field.Name); from.IsValid() && from.Type() == field.Type {
			options.Elem().FieldByIndex(field.Index).Set(from)
		}
	}
	return options.Interface().(Option)
}

// WithClient returns t, a task of [Objects], with a client that takes all of its
// objects, also those of built-in kinds, in place of the workflow's clientset.
func (t Task) WithClient(client Client) Task {
	source := cmp.Or(client.source, &apply.Source{})
	if t.objects.redeclare != nil {
		again := t.objects.redeclare(source.Scheme)
		t.objects.list, t.objects.err = again.list, again.err
	}
	t.objects.source = source
	return t.ofObjects("WithClient")
}
