package apply

import (
	"context"
	"encoding/json"
	"reflect"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
)

// Send calls a method of a resource's client: Get, List, Create, Update, Patch or Delete.
// The arguments are those of client-go's methods after the context. They are any
// because each generated client has its own types.
type Send func(ctx context.Context, method string, args ...any) (runtime.Object, error)

// methodsOf returns the Send of a generated client or of the dynamic one.
func methodsOf(client reflect.Value) Send {
	return func(ctx context.Context, method string, args ...any) (runtime.Object, error) {
		in := []reflect.Value{reflect.ValueOf(ctx)}
		for _, arg := range args {
			in = append(in, reflect.ValueOf(arg))
		}
		out := client.MethodByName(method).Call(in)
		obj, _ := out[0].Interface().(runtime.Object)
		err, _ := out[len(out)-1].Interface().(error)
		return obj, err
	}
}

// Source is a client that a task has in place of the workflow's clientset. It speaks Unstructured.
type Source struct {
	// Mapper and Scheme may be nil.
	Mapper meta.RESTMapper
	Scheme *runtime.Scheme
	// Open is nil if the caller gave no client, which is enough for rendering.
	Open func(gvk schema.GroupVersionKind, resource, namespace string) Send
	// MaybeFake is true of a client that may ignore the option DryRun, and may be unable to apply.
	MaybeFake bool
	// discovery, if set, returns the server's APIResourceList for a group and version.
	discovery func(context.Context, schema.GroupVersion) (*unstructured.Unstructured, error)
}

// Dynamic returns the Source for a dynamic client.
func Dynamic(client dynamic.Interface, mapper meta.RESTMapper) *Source {
	_, isReal := client.(*dynamic.DynamicClient)
	source := &Source{Mapper: mapper, MaybeFake: !isReal}
	if client != nil {
		source.Open = func(gvk schema.GroupVersionKind, resource, namespace string) Send {
			return methodsOf(reflect.ValueOf(client.Resource(gvk.GroupVersion().WithResource(resource)).Namespace(namespace)))
		}
		source.discovery = func(ctx context.Context, gv schema.GroupVersion) (*unstructured.Unstructured, error) {
			// With no version and no resource, the path of this request is /apis/GROUP/VERSION.
			return client.Resource(schema.GroupVersionResource{Group: gv.Group}).Get(ctx, gv.Version, metav1.GetOptions{})
		}
	}
	return source
}

// Client makes the requests for one kind in one namespace. It sends each of them
// once, for use inside request.Retry.
type Client struct {
	*Kind
	Send
	MaybeFake bool
}

// Client returns a client that goes through source or, if that is nil, through the clientset.
func (k *Kind) Client(clientset kubernetes.Interface, source *Source, namespace string) Client {
	if source != nil {
		return Client{k, k.converting(source.Open(k.gvk, k.resource, namespace)), source.MaybeFake}
	}
	groupOf := func(c kubernetes.Interface) reflect.Value {
		return reflect.ValueOf(c).MethodByName(k.group).Call(nil)[0].Elem()
	}
	group := groupOf(clientset)
	// A fake, or a caller's wrapper, has another type than the generated client, and is used as it is.
	if once := groupOf(kubernetes.New(request.OnceREST(group.Interface().(request.Group).RESTClient()))); once.Type() == group.Type() {
		group = once
	}
	var in []reflect.Value
	if k.namespaced {
		in = append(in, reflect.ValueOf(namespace))
	}
	return Client{k, methodsOf(group.MethodByName(k.getter).Call(in)[0]), request.IsFake(clientset)}
}

// converting lets a Source take objects of any Go type.
func (k *Kind) converting(send Send) Send {
	return func(ctx context.Context, method string, args ...any) (result runtime.Object, err error) {
		if obj, ok := args[0].(Object); ok {
			args[0], err = k.Convert(obj, nil)
			if err != nil {
				return nil, err
			}
		}
		// client-go's fake panics for a list kind that it was not told of, and gets work without it.
		defer func() {
			value := recover()
			if text, _ := value.(string); strings.Contains(text, "register resource to list kind") {
				err = apierrors.NewMethodNotSupported(schema.GroupResource{Resource: k.resource}, "list")
			} else if value != nil {
				panic(value)
			}
		}()
		return request.SendOnce(ctx, func(ctx context.Context) (runtime.Object, error) { return send(ctx, method, args...) })
	}
}

// Object makes a request whose reply is an object, and returns that in the kind's Go type.
func (c Client) Object(ctx context.Context, method string, args ...any) (Object, error) {
	reply, err := c.Send(ctx, method, args...)
	if err != nil || reply == nil {
		return nil, err
	}
	return c.typed(reply.(Object))
}

func (k *Kind) typed(obj Object) (Object, error) {
	if k.goType == nil || k.goType == reflect.TypeOf(obj) {
		return obj, nil
	}
	return k.Convert(obj, k.goType)
}

// Get reads an object.
func (c Client) Get(ctx context.Context, name string) (Object, error) {
	return c.Object(ctx, "Get", name, metav1.GetOptions{})
}

// List hands each object to visit, a page at a time, and retries each page. After a page
// that is not the last, it stops unless more, which may be nil, returns true.
func (c Client) List(ctx context.Context, opts metav1.ListOptions, visit func(Object), more func() bool) error {
	fetch := func(ctx context.Context, opts metav1.ListOptions) (metav1.ListInterface, error) {
		var reply runtime.Object
		err := request.Retry(ctx, func() (err error) {
			reply, err = c.Send(ctx, "List", opts)
			return err
		})
		if err != nil {
			return nil, err
		}
		return reply.(metav1.ListInterface), meta.EachListItem(reply, func(item runtime.Object) error {
			obj, err := c.typed(item.(Object))
			if err == nil {
				visit(obj)
			}
			return err
		})
	}
	return request.EachPage(ctx, fetch, opts, func(page metav1.ListInterface) bool { return more == nil || page.GetContinue() == "" || more() })
}

// Delete removes an object, but only if it still has the UID and the resourceVersion of obj, where those are set.
func (c Client) Delete(ctx context.Context, obj metav1.Object) error {
	// Some kinds, such as Jobs, would otherwise leave their pods behind.
	opts := metav1.DeleteOptions{PropagationPolicy: ptr.To(metav1.DeletePropagationBackground), Preconditions: &metav1.Preconditions{}}
	if uid := obj.GetUID(); uid != "" {
		opts.Preconditions.UID = &uid
	}
	if version := obj.GetResourceVersion(); version != "" {
		opts.Preconditions.ResourceVersion = &version
	}
	_, err := c.Send(ctx, "Delete", obj.GetName(), opts)
	return err
}

// Patch sends content, which is any because it is marshalled, as a patch of this type.
func (c Client) Patch(ctx context.Context, name string, patchType types.PatchType, content any, manager string, dryRun ...string) (Object, error) {
	opts := metav1.PatchOptions{FieldManager: manager, DryRun: dryRun}
	if patchType == types.ApplyPatchType {
		opts.Force = ptr.To(true)
	}
	data, err := json.Marshal(content)
	if err != nil {
		return nil, err
	}
	return c.Object(ctx, "Patch", name, patchType, data, opts)
}
