package apply

import (
	"context"
	"reflect"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
)

// content compares the objects of one kind by what they mean. Any function may be nil.
type content[T Object] struct {
	// complete fills in what the server would, so that it is no difference.
	complete func(T)
	// matches reports whether live already means what want does.
	matches func(live, want T) bool
	// merge lays want over next, a copy of the live object.
	merge func(next, want T)
	diff  func(live, next T) []string
}

type clientset = kubernetes.Interface

const (
	clusterScoped = false
	namespaced    = true
)

// typedKinds are the kinds that a bootstrap is made of. They need no reflection, and no record on the object.
var typedKinds = index(
	typed(corev1.SchemeGroupVersion, "namespaces", clusterScoped, content[*corev1.Namespace]{},
		func(c clientset, _ string) objectClient { return adapt(c.CoreV1().Namespaces()) }),
	typed(corev1.SchemeGroupVersion, "configmaps", namespaced, configMapContent,
		func(c clientset, ns string) objectClient { return adapt(c.CoreV1().ConfigMaps(ns)) }),
	typed(corev1.SchemeGroupVersion, "secrets", namespaced, secretContent,
		func(c clientset, ns string) objectClient { return adapt(c.CoreV1().Secrets(ns)) }),
	typed(corev1.SchemeGroupVersion, "serviceaccounts", namespaced, serviceAccountContent,
		func(c clientset, ns string) objectClient { return adapt(c.CoreV1().ServiceAccounts(ns)) }),
	typed(rbacv1.SchemeGroupVersion, "roles", namespaced, roleContent,
		func(c clientset, ns string) objectClient { return adapt(c.RbacV1().Roles(ns)) }),
	typed(rbacv1.SchemeGroupVersion, "clusterroles", clusterScoped, clusterRoleContent,
		func(c clientset, _ string) objectClient { return adapt(c.RbacV1().ClusterRoles()) }),
	typed(rbacv1.SchemeGroupVersion, "rolebindings", namespaced, bindingContent[*rbacv1.RoleBinding](),
		func(c clientset, ns string) objectClient { return adapt(c.RbacV1().RoleBindings(ns)) }),
	typed(rbacv1.SchemeGroupVersion, "clusterrolebindings", clusterScoped, bindingContent[*rbacv1.ClusterRoleBinding](),
		func(c clientset, _ string) objectClient { return adapt(c.RbacV1().ClusterRoleBindings()) }),
	typed(admissionv1.SchemeGroupVersion, "validatingadmissionpolicies", clusterScoped, policyContent,
		func(c clientset, _ string) objectClient {
			return adapt(c.AdmissionregistrationV1().ValidatingAdmissionPolicies())
		}),
	typed(admissionv1.SchemeGroupVersion, "validatingadmissionpolicybindings", clusterScoped, policyBindingContent,
		func(c clientset, _ string) objectClient {
			return adapt(c.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings())
		}),
)

func index(all ...*kind) map[reflect.Type]*kind {
	byType := make(map[reflect.Type]*kind, len(all))
	for _, k := range all {
		byType[k.goType] = k
	}
	return byType
}

func typed[T Object](gv schema.GroupVersion, resource string, isNamespaced bool, c content[T], client func(clientset, string) objectClient) *kind {
	goType := reflect.TypeFor[T]()
	k := newKind(gv.WithKind(goType.Elem().Name()), resource, isNamespaced)
	k.goType = goType
	k.client = func(c clientset, namespace string) objectClient { return client(request.Once(c), namespace) }
	k.meaning = &content[Object]{
		complete: func(obj Object) {
			if c.complete != nil {
				c.complete(obj.(T))
			}
		},
		matches: func(live, want Object) bool { return c.matches == nil || c.matches(live.(T), want.(T)) },
		merge:   func(next, want Object) { c.merge(next.(T), want.(T)) },
		diff: func(live, next Object) []string {
			if c.diff == nil {
				return nil
			}
			return c.diff(live.(T), next.(T))
		},
	}
	return k
}

type typedClient[T Object, L request.List] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	List(context.Context, metav1.ListOptions) (L, error)
	Create(context.Context, T, metav1.CreateOptions) (T, error)
	Update(context.Context, T, metav1.UpdateOptions) (T, error)
	Delete(context.Context, string, metav1.DeleteOptions) error
}

func adapt[T Object, L request.List](c typedClient[T, L]) objectClient {
	return objectClient{
		get:  func(ctx context.Context, name string) (Object, error) { return c.Get(ctx, name, metav1.GetOptions{}) },
		list: func(ctx context.Context, opts metav1.ListOptions) (request.List, error) { return c.List(ctx, opts) },
		create: func(ctx context.Context, obj Object) (Object, error) {
			return c.Create(ctx, obj.(T), metav1.CreateOptions{FieldManager: fieldManager})
		},
		update: func(ctx context.Context, obj Object) (Object, error) {
			return c.Update(ctx, obj.(T), metav1.UpdateOptions{FieldManager: fieldManager})
		},
		delete: c.Delete,
	}
}
