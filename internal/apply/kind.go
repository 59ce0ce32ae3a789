package apply

import (
	"context"
	"reflect"
	"unique"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
)

// Object is a pointer to a Kubernetes object.
type Object interface {
	metav1.Object
	runtime.Object
}

// Ref names an object. It converts to and from workflow.Ref.
type Ref struct{ Group, Resource, Kind, Namespace, Name string }

func (r Ref) String() string {
	if r.Namespace == "" {
		return r.Kind + " " + r.Name
	}
	return r.Kind + " " + r.Namespace + "/" + r.Name
}

// Key identifies an object in less memory than a Ref does, whatever its version.
type Key struct {
	kind            unique.Handle[schema.GroupKind]
	namespace, name string
}

// kind is all that the engine knows about one type of object.
type kind struct {
	gvk        schema.GroupVersionKind
	id         unique.Handle[schema.GroupKind]
	resource   string
	namespaced bool
	stage      stage
	// goType is the pointer type of a built-in kind. Custom kinds have none, and are held as Unstructured.
	goType reflect.Type
	client func(c kubernetes.Interface, namespace string) objectClient
	// meaning is set for the ten kinds that are compared by what they mean.
	meaning *content[Object]
	// source reaches a custom kind.
	source *Source
}

func newKind(gvk schema.GroupVersionKind, resource string, namespaced bool) *kind {
	return &kind{gvk: gvk, id: unique.Make(gvk.GroupKind()), resource: resource, namespaced: namespaced, stage: stageOf(gvk.GroupKind())}
}

func (k *kind) ref(namespace, name string) Ref {
	return Ref{Group: k.gvk.Group, Resource: k.resource, Kind: k.gvk.Kind, Namespace: namespace, Name: name}
}

func (k *kind) key(obj metav1.Object) Key { return Key{k.id, obj.GetNamespace(), obj.GetName()} }

// objectClient is the client of one resource in one namespace, whatever its Go type.
type objectClient struct {
	get            func(ctx context.Context, name string) (Object, error)
	list           func(context.Context, metav1.ListOptions) (request.List, error)
	create, update func(context.Context, Object) (Object, error)
	delete         func(ctx context.Context, name string, opts metav1.DeleteOptions) error
}

const fieldManager = "karmada-bootstrap"

// stage orders the kinds within a task, so that each object finds what it refers to.
type stage int

const (
	namespaceStage stage = iota
	definitionStage
	objectStage
	// A caller outside system:masters can bind only a role that exists.
	bindingStage
	// workloadStage has custom objects too, since they often make pods.
	workloadStage
	// A webhook or an APIService makes requests fail until its server runs.
	extensionStage
)

var (
	namespaceKind  = schema.GroupKind{Kind: "Namespace"}
	crdKind        = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
	apiServiceKind = schema.GroupKind{Group: "apiregistration.k8s.io", Kind: "APIService"}
)

func stageOf(kind schema.GroupKind) stage {
	switch kind {
	case namespaceKind:
		return namespaceStage
	case crdKind:
		return definitionStage
	case apiServiceKind:
		return extensionStage
	}
	switch kind.Group + "/" + kind.Kind {
	case "rbac.authorization.k8s.io/RoleBinding", "rbac.authorization.k8s.io/ClusterRoleBinding",
		"admissionregistration.k8s.io/ValidatingAdmissionPolicyBinding", "admissionregistration.k8s.io/MutatingAdmissionPolicyBinding":
		return bindingStage
	case "admissionregistration.k8s.io/ValidatingWebhookConfiguration", "admissionregistration.k8s.io/MutatingWebhookConfiguration":
		return extensionStage
	case "/Pod", "/ReplicationController":
		return workloadStage
	}
	switch kind.Group {
	case "", "rbac.authorization.k8s.io", "admissionregistration.k8s.io", "networking.k8s.io", "node.k8s.io", "scheduling.k8s.io", "storage.k8s.io":
		return objectStage
	}
	return workloadStage
}
