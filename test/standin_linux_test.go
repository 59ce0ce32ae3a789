package test

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// This file is a stand-in for Karmada's own functions. It is not their code: it
// makes the same requests, in the same order, through the same typed clients.

func typed(b testing.TB, objs []*unstructured.Unstructured) []workflow.Object {
	converted := make([]workflow.Object, len(objs))
	for i, obj := range objs {
		converted[i] = tu.Must(scheme.Scheme.New(obj.GroupVersionKind()))(b).(workflow.Object)
		tu.Check(b, runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, converted[i]))
	}
	return converted
}

// standIn creates each object. With overwrite, as for the ten objects, it gets
// and updates one that exists; without, as for an agent's, it moves on.
func standIn(ctx context.Context, client kubernetes.Interface, objs []workflow.Object, overwrite bool) (err error) {
	core, api := client.CoreV1(), client.RbacV1()
	for _, obj := range objs {
		switch o := obj.(type) {
		case *corev1.Namespace:
			err = put(ctx, core.Namespaces(), o, overwrite)
		case *corev1.ConfigMap:
			err = put(ctx, core.ConfigMaps(o.Namespace), o, overwrite)
		case *rbacv1.Role:
			err = put(ctx, api.Roles(o.Namespace), o, overwrite)
		case *rbacv1.RoleBinding:
			err = put(ctx, api.RoleBindings(o.Namespace), o, overwrite)
		case *rbacv1.ClusterRole:
			err = put(ctx, api.ClusterRoles(), o, overwrite)
		case *rbacv1.ClusterRoleBinding:
			err = put(ctx, api.ClusterRoleBindings(), o, overwrite)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

type putter[T any] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Create(context.Context, T, metav1.CreateOptions) (T, error)
	Update(context.Context, T, metav1.UpdateOptions) (T, error)
}

func put[T workflow.Object](ctx context.Context, client putter[T], obj T, overwrite bool) error {
	if _, err := client.Create(ctx, obj, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		return err
	}
	if !overwrite {
		return nil
	}
	live, err := client.Get(ctx, obj.GetName(), metav1.GetOptions{})
	if err != nil {
		return err
	}
	next := obj.DeepCopyObject().(T)
	next.SetResourceVersion(live.GetResourceVersion())
	_, err = client.Update(ctx, next, metav1.UpdateOptions{})
	return err
}
