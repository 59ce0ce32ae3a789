// Package api reads, creates and deletes the objects of a clientset, each in one call that
// retries and pages as the engine does. It uses the workflow package, whose errors it returns.
package api

import (
	"cmp"
	"context"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Ref names an object of a built-in kind or, if it has no name, the collection.
func Ref(obj workflow.Object) workflow.Ref {
	return workflow.Ref(apply.KindOf(obj).Ref(obj.GetNamespace(), obj.GetName()))
}

func kindOf[T workflow.Object]() *apply.Kind {
	var zero T
	return apply.KindOf(zero)
}

// Get reads an object. The namespace of a cluster-scoped one is empty.
func Get[T workflow.Object](ctx context.Context, client kubernetes.Interface, namespace, name string) (T, error) {
	return send[T](ctx, client, "Get", namespace, name, name, metav1.GetOptions{})
}

// Find is [Get], but returns nil if the server answers that this object is absent.
func Find[T workflow.Object](ctx context.Context, client kubernetes.Interface, namespace, name string) (T, error) {
	obj, err := Get[T](ctx, client, namespace, name)
	if request.MissingResource(err) != "" {
		err = nil
	}
	return obj, err
}

// Create stores an object, or has a review answered.
func Create[T workflow.Object](ctx context.Context, client kubernetes.Interface, obj T) (T, error) {
	return send[T](ctx, client, "Create", obj.GetNamespace(), obj.GetName(), obj, metav1.CreateOptions{})
}

// send takes the arguments of the client's method, which are any because each client has its own types.
func send[T workflow.Object](ctx context.Context, client kubernetes.Interface, method, namespace, name string, args ...any) (result T, err error) {
	kind := kindOf[T]()
	err = workflow.Do(ctx, strings.ToLower(method), workflow.Ref(kind.Ref(namespace, name)), func() error {
		reply, err := kind.Client(client, nil, namespace).Object(ctx, method, args...)
		result, _ = reply.(T)
		return err
	})
	return result, err
}

// List hands each object to visit, and keeps one page in memory. opts.Limit, if set, is the size of
// a page. When a continuation expires the list starts again, so visit may see an object twice.
func List[T workflow.Object](ctx context.Context, client kubernetes.Interface, namespace string, opts metav1.ListOptions, visit func(T)) error {
	kind := kindOf[T]()
	err := kind.Client(client, nil, namespace).List(ctx, opts, func(obj apply.Object) { visit(obj.(T)) }, nil)
	if err != nil {
		return &workflow.Error{Verb: "list", Ref: workflow.Ref(kind.Ref(namespace, "")), Err: err}
	}
	return nil
}

// Delete removes an object, on condition that it still has the UID and the resourceVersion
// of obj, where those are set. If it does not, the error is a conflict, and is not retried.
func Delete(ctx context.Context, client kubernetes.Interface, obj workflow.Object) error {
	var conflict error
	err := workflow.Do(ctx, "delete", Ref(obj), func() error {
		err := apply.KindOf(obj).Client(client, nil, obj.GetNamespace()).Delete(ctx, obj)
		if apierrors.IsConflict(err) {
			conflict = &workflow.Error{Verb: "delete", Ref: Ref(obj), Err: err}
			return nil
		}
		return err
	})
	return cmp.Or(err, conflict)
}

// Needs returns the permissions for these verbs. An empty namespace or name means all of them.
func Needs[T workflow.Object](namespace, name string, verbs ...string) []workflow.Permission {
	ref := kindOf[T]().Ref(namespace, name)
	needs := make([]workflow.Permission, len(verbs))
	for i, verb := range verbs {
		needs[i] = workflow.Permission{Verb: verb, Group: ref.Group, Resource: ref.Resource, Namespace: namespace, Name: name}
	}
	return needs
}
