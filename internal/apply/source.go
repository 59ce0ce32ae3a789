package apply

import (
	"context"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
)

// Source is a caller's client for the kinds that a clientset does not have.
type Source struct {
	// Mapper and Scheme may be nil.
	Mapper meta.RESTMapper
	Scheme *runtime.Scheme
	// open is nil if the caller gave no client, which is enough for rendering.
	open func(k *kind, namespace string) objectClient
}

// kind works on a nil Source too.
func (s *Source) kind(gvk schema.GroupVersionKind, resource string, namespaced bool) *kind {
	k := newKind(gvk, resource, namespaced)
	k.source = s
	k.client = func(_ clientset, namespace string) objectClient { return sendingOnce(s.open(k, namespace)) }
	return k
}

// Dynamic returns the Source for a dynamic client.
func Dynamic(client dynamic.Interface, mapper meta.RESTMapper) *Source {
	if client == nil {
		return &Source{Mapper: mapper}
	}
	return &Source{Mapper: mapper, open: func(k *kind, namespace string) objectClient {
		gvr := k.gvk.GroupVersion().WithResource(k.resource)
		c := client.Resource(gvr).Namespace(namespace)
		return objectClient{
			get: func(ctx context.Context, name string) (Object, error) { return c.Get(ctx, name, metav1.GetOptions{}) },
			list: func(ctx context.Context, opts metav1.ListOptions) (list request.List, err error) {
				// client-go's fake panics for a list kind that it was not told of, and gets work without it.
				defer func() {
					value := recover()
					if text, _ := value.(string); strings.Contains(text, "register resource to list kind") {
						err = apierrors.NewMethodNotSupported(gvr.GroupResource(), "list")
					} else if value != nil {
						panic(value)
					}
				}()
				return c.List(ctx, opts)
			},
			create: func(ctx context.Context, obj Object) (Object, error) {
				return c.Create(ctx, obj.(*unstructured.Unstructured), metav1.CreateOptions{FieldManager: fieldManager})
			},
			update: func(ctx context.Context, obj Object) (Object, error) {
				return c.Update(ctx, obj.(*unstructured.Unstructured), metav1.UpdateOptions{FieldManager: fieldManager})
			},
			delete: func(ctx context.Context, name string, opts metav1.DeleteOptions) error {
				return c.Delete(ctx, name, opts)
			},
		}
	}}
}

func sendingOnce(c objectClient) objectClient {
	return objectClient{
		get: once(c.get), list: once(c.list), create: once(c.create), update: once(c.update),
		delete: func(ctx context.Context, name string, opts metav1.DeleteOptions) error {
			_, err := request.SendOnce(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, c.delete(ctx, name, opts) })
			return err
		},
	}
}

func once[In, Out any](send func(context.Context, In) (Out, error)) func(context.Context, In) (Out, error) {
	return func(ctx context.Context, in In) (Out, error) {
		return request.SendOnce(ctx, func(ctx context.Context) (Out, error) { return send(ctx, in) })
	}
}
