package workflow

import (
	"context"
	"reflect"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/validation/path"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/pages"
)

// stage orders the kinds within a task. A caller outside system:masters can
// bind only a role that exists, in a namespace that exists.
type stage int

const (
	namespaceStage stage = iota
	objectStage
	bindingStage
)

// kind is all that the engine knows about one type of object.
type kind struct {
	gvk        schema.GroupVersionKind
	resource   string
	namespaced bool
	stage      stage
	checkName  func(string) []string
	client     func(c kubernetes.Interface, namespace string) objectClient
	// complete fills in what the server would, so that it is no difference.
	complete func(Object)
	// matches reports whether live already means what want does.
	matches func(live, want Object) bool
	// merge lays want over next, a copy of the live object.
	merge func(next, want Object)
	diff  func(live, next Object) []string
}

func (k *kind) ref(namespace, name string) Ref {
	return Ref{Group: k.gvk.Group, Resource: k.resource, Kind: k.gvk.Kind, Namespace: namespace, Name: name}
}

// content is the typed form of a kind's functions. Any of them may be nil.
type content[T Object] struct {
	complete func(T)
	matches  func(live, want T) bool
	merge    func(next, want T)
	diff     func(live, next T) []string
}

type clientset = kubernetes.Interface

const (
	clusterScoped = false
	namespaced    = true
)

var kinds = index(
	newKind(corev1.SchemeGroupVersion, "namespaces", clusterScoped, namespaceStage, content[*corev1.Namespace]{},
		func(c clientset, _ string) objectClient { return adapt(c.CoreV1().Namespaces()) }),
	newKind(corev1.SchemeGroupVersion, "configmaps", namespaced, objectStage, configMapContent,
		func(c clientset, ns string) objectClient { return adapt(c.CoreV1().ConfigMaps(ns)) }),
	newKind(corev1.SchemeGroupVersion, "secrets", namespaced, objectStage, secretContent,
		func(c clientset, ns string) objectClient { return adapt(c.CoreV1().Secrets(ns)) }),
	newKind(corev1.SchemeGroupVersion, "serviceaccounts", namespaced, objectStage, serviceAccountContent,
		func(c clientset, ns string) objectClient { return adapt(c.CoreV1().ServiceAccounts(ns)) }),
	newKind(rbacv1.SchemeGroupVersion, "roles", namespaced, objectStage, roleContent,
		func(c clientset, ns string) objectClient { return adapt(c.RbacV1().Roles(ns)) }),
	newKind(rbacv1.SchemeGroupVersion, "clusterroles", clusterScoped, objectStage, clusterRoleContent,
		func(c clientset, _ string) objectClient { return adapt(c.RbacV1().ClusterRoles()) }),
	newKind(rbacv1.SchemeGroupVersion, "rolebindings", namespaced, bindingStage, bindingContent[*rbacv1.RoleBinding](),
		func(c clientset, ns string) objectClient { return adapt(c.RbacV1().RoleBindings(ns)) }),
	newKind(rbacv1.SchemeGroupVersion, "clusterrolebindings", clusterScoped, bindingStage, bindingContent[*rbacv1.ClusterRoleBinding](),
		func(c clientset, _ string) objectClient { return adapt(c.RbacV1().ClusterRoleBindings()) }),
	newKind(admissionv1.SchemeGroupVersion, "validatingadmissionpolicies", clusterScoped, objectStage, policyContent,
		func(c clientset, _ string) objectClient {
			return adapt(c.AdmissionregistrationV1().ValidatingAdmissionPolicies())
		}),
	newKind(admissionv1.SchemeGroupVersion, "validatingadmissionpolicybindings", clusterScoped, bindingStage, policyBindingContent,
		func(c clientset, _ string) objectClient {
			return adapt(c.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings())
		}),
)

type typedKind struct {
	goType reflect.Type
	kind   *kind
}

func index(all ...typedKind) map[reflect.Type]*kind {
	byType := make(map[reflect.Type]*kind, len(all))
	for _, k := range all {
		byType[k.goType] = k.kind
	}
	return byType
}

func newKind[T Object](gv schema.GroupVersion, resource string, isNamespaced bool, s stage, c content[T], client func(clientset, string) objectClient) typedKind {
	goType := reflect.TypeFor[T]()
	k := &kind{
		gvk: gv.WithKind(goType.Elem().Name()), resource: resource, namespaced: isNamespaced, stage: s, client: client,
		checkName: validation.IsDNS1123Subdomain,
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
	switch {
	case gv.Group == rbacv1.GroupName:
		k.checkName = path.IsValidPathSegmentName
	case s == namespaceStage:
		k.checkName = validation.IsDNS1123Label
	}
	return typedKind{goType, k}
}

// objectClient is a typed client with the type taken away.
type objectClient struct {
	get            func(ctx context.Context, name string) (Object, error)
	list           func(context.Context, metav1.ListOptions) (pages.List, error)
	create, update func(context.Context, Object) error
	// delete removes the object only if it is still the one that was read.
	delete func(context.Context, Object) error
}

type typedClient[T Object, L pages.List] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	List(context.Context, metav1.ListOptions) (L, error)
	Create(context.Context, T, metav1.CreateOptions) (T, error)
	Update(context.Context, T, metav1.UpdateOptions) (T, error)
	Delete(context.Context, string, metav1.DeleteOptions) error
}

const fieldManager = "karmada-bootstrap"

func adapt[T Object, L pages.List](c typedClient[T, L]) objectClient {
	return objectClient{
		get:  func(ctx context.Context, name string) (Object, error) { return c.Get(ctx, name, metav1.GetOptions{}) },
		list: func(ctx context.Context, opts metav1.ListOptions) (pages.List, error) { return c.List(ctx, opts) },
		create: func(ctx context.Context, obj Object) error {
			_, err := c.Create(ctx, obj.(T), metav1.CreateOptions{FieldManager: fieldManager})
			return hideSecret(err, obj)
		},
		update: func(ctx context.Context, obj Object) error {
			_, err := c.Update(ctx, obj.(T), metav1.UpdateOptions{FieldManager: fieldManager})
			return hideSecret(err, obj)
		},
		delete: func(ctx context.Context, obj Object) error {
			uid, version := obj.GetUID(), obj.GetResourceVersion()
			preconditions := &metav1.Preconditions{UID: &uid, ResourceVersion: &version}
			return hideSecret(c.Delete(ctx, obj.GetName(), metav1.DeleteOptions{Preconditions: preconditions}), obj)
		},
	}
}

// kindOf returns nil for a kind that the engine does not know.
func kindOf(obj Object) *kind { return kinds[reflect.TypeOf(obj)] }
