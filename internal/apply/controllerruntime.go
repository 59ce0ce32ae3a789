package apply

import (
	"context"
	"fmt"
	"net/http"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
)

// RuntimeClient is controller-runtime's client.Client. The type parameters stand
// for that module's own types, so that this one need not import it.
type RuntimeClient[O, L, Get, List, Create, Update, Delete any] interface {
	Get(context.Context, types.NamespacedName, O, ...Get) error
	List(context.Context, L, ...List) error
	Create(context.Context, O, ...Create) error
	Update(context.Context, O, ...Update) error
	Delete(context.Context, O, ...Delete) error
	Scheme() *runtime.Scheme
	RESTMapper() meta.RESTMapper
}

// ControllerRuntime returns the Source for a controller-runtime client. It sends
// Unstructured objects, which such a client reads from the server and not from its cache.
func ControllerRuntime[O, L, Get, List, Create, Update, Delete any](c RuntimeClient[O, L, Get, List, Create, Update, Delete]) *Source {
	if c == nil {
		return &Source{}
	}
	return &Source{Mapper: c.RESTMapper(), Scheme: c.Scheme(), open: func(k *kind, namespace string) objectClient {
		named := func(name string) Object {
			obj := &unstructured.Unstructured{}
			obj.SetGroupVersionKind(k.gvk)
			obj.SetNamespace(namespace)
			obj.SetName(name)
			return obj
		}
		manager := struct{ FieldManager string }{fieldManager}
		return objectClient{
			get: func(ctx context.Context, name string) (Object, error) {
				obj := named(name)
				return obj, unserved(c.Get(ctx, types.NamespacedName{Namespace: namespace, Name: name}, obj.(O)))
			},
			list: func(ctx context.Context, opts metav1.ListOptions) (request.List, error) {
				var list request.List = &unstructured.UnstructuredList{}
				list.GetObjectKind().SetGroupVersionKind(k.gvk.GroupVersion().WithKind(k.gvk.Kind + "List"))
				return list, unserved(c.List(ctx, list.(L), option[List](struct {
					Namespace, Continue string
					Limit               int64
				}{namespace, opts.Continue, opts.Limit})))
			},
			create: func(ctx context.Context, obj Object) (Object, error) {
				obj = clone(obj)
				return obj, unserved(c.Create(ctx, obj.(O), option[Create](manager)))
			},
			update: func(ctx context.Context, obj Object) (Object, error) {
				obj = clone(obj)
				return obj, unserved(c.Update(ctx, obj.(O), option[Update](manager)))
			},
			delete: func(ctx context.Context, name string, opts metav1.DeleteOptions) error {
				return unserved(c.Delete(ctx, named(name).(O), option[Delete](struct {
					Preconditions     *metav1.Preconditions
					PropagationPolicy *metav1.DeletionPropagation
				}{opts.Preconditions, opts.PropagationPolicy})))
			},
		}
	}}
}

// option returns an option with the fields of the struct values. An interface
// such as client.DeleteOption has one method, whose argument, a
// *client.DeleteOptions, is itself such an option.
func option[Option, Values any](values Values) Option {
	options, from := reflect.New(reflect.TypeFor[Option]().Method(0).Type.In(0).Elem()), reflect.ValueOf(values)
	for i := range from.NumField() {
		options.Elem().FieldByName(from.Type().Field(i).Name).Set(from.Field(i))
	}
	return options.Interface().(Option)
}

// unserved gives an unknown kind the 404 that any other client returns for it.
func unserved(err error) error {
	if !meta.IsNoMatchError(err) {
		return err
	}
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusNotFound, Reason: metav1.StatusReasonNotFound, Message: fmt.Sprint(err),
	}}
}
