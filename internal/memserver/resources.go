package memserver

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
)

// The resources that have a meaning to the server itself.
var (
	namespaces          = schema.GroupResource{Resource: "namespaces"}
	configMaps          = schema.GroupResource{Resource: "configmaps"}
	secrets             = schema.GroupResource{Resource: "secrets"}
	csrs                = certificatesv1.Resource("certificatesigningrequests")
	roles               = rbacv1.Resource("roles")
	roleBindings        = rbacv1.Resource("rolebindings")
	clusterRoles        = rbacv1.Resource("clusterroles")
	clusterRoleBindings = rbacv1.Resource("clusterrolebindings")
	policies            = admissionv1.Resource("validatingadmissionpolicies")
	policyBindings      = admissionv1.Resource("validatingadmissionpolicybindings")
	crds                = schema.GroupResource{Group: "apiextensions.k8s.io", Resource: "customresourcedefinitions"}
)

// clusterScoped has the built-in kinds with no namespace, which client-go's scheme does not tell.
var clusterScoped = strings.Fields(`CSIDriver CSINode CertificateSigningRequest ClusterRole ClusterRoleBinding ComponentStatus
	DeviceClass FlowSchema IPAddress IngressClass MutatingWebhookConfiguration Namespace Node PersistentVolume PriorityClass
	PriorityLevelConfiguration ResourceSlice RuntimeClass ServiceCIDR StorageClass ValidatingAdmissionPolicy
	ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration VolumeAttachment VolumeAttributesClass
	SelfSubjectAccessReview SelfSubjectReview SelfSubjectRulesReview SubjectAccessReview TokenReview`)

// createdByUpdate has the kinds, beside those of RBAC, of which an update creates a missing object.
var createdByUpdate = strings.Fields("Endpoints Event Lease LimitRange RuntimeClass Service")

type resource struct {
	schema.GroupVersionResource
	kind string
	// typed means that client-go has a Go type for it.
	typed, namespaced, hasStatus bool
	// review means that a create is answered and not stored.
	review bool
}

func (r *resource) gvk() schema.GroupVersionKind { return r.GroupVersion().WithKind(r.kind) }

// needsVersion reports whether an update must name the resource version that it replaces.
func (r *resource) needsVersion() bool {
	return !r.typed || r.Group == policies.Group || slices.Contains(strings.Fields("CSIDriver CSINode Lease PodDisruptionBudget RuntimeClass VolumeAttachment"), r.kind)
}

func (r *resource) newObject() object {
	if r.typed {
		return must(scheme.Scheme.New(r.gvk())).(object)
	}
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(r.gvk())
	return obj
}

func (r *resource) newList() runtime.Object {
	gvk := r.GroupVersion().WithKind(r.kind + "List")
	if r.typed {
		return must(scheme.Scheme.New(gvk))
	}
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(gvk)
	return list
}

func (r *resource) subresources() []string {
	switch {
	case r.GroupResource() == csrs:
		return []string{"approval", "status"}
	case r.hasStatus:
		return []string{"status"}
	}
	return nil
}

func (r *resource) verbs(subresource string) []string {
	switch {
	case r.review:
		return []string{"create"}
	case subresource != "":
		return []string{"get", "patch", "update"}
	}
	return []string{"create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"}
}

func (r *resource) serves(verb, subresource string) bool {
	return slices.Contains(r.verbs(subresource), verb) && (subresource == "" || slices.Contains(r.subresources(), subresource))
}

// typedResources are the generally available kinds that client-go knows.
var typedResources = sync.OnceValue(func() map[schema.GroupVersionResource]*resource {
	all := map[schema.GroupVersionResource]*resource{}
	for gvk, goType := range scheme.Scheme.AllKnownTypes() {
		// A program may have added its own kinds to this scheme.
		if !strings.HasPrefix(goType.PkgPath(), "k8s.io/api/") || gvk.Version != "v1" && gvk.Version != "v2" {
			continue
		}
		review := strings.HasSuffix(gvk.Kind, "Review") && slices.Contains(clusterScoped, gvk.Kind)
		if _, isObject := reflect.New(goType).Interface().(object); !isObject || !review && !scheme.Scheme.Recognizes(gvk.GroupVersion().WithKind(gvk.Kind+"List")) {
			continue
		}
		gvr, _ := meta.UnsafeGuessKindToResource(gvk)
		_, hasStatus := goType.FieldByName("Status")
		all[gvr] = &resource{gvr, gvk.Kind, true, !slices.Contains(clusterScoped, gvk.Kind), hasStatus && !review, review}
	}
	return all
})

func servedResources(isKarmada bool) map[schema.GroupVersionResource]*resource {
	all := maps.Clone(typedResources())
	add := func(group, version, kind string, namespaced bool) {
		gvr, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Group: group, Version: version, Kind: kind})
		all[gvr] = &resource{GroupVersionResource: gvr, kind: kind, namespaced: namespaced, hasStatus: true}
	}
	add(crds.Group, "v1", "CustomResourceDefinition", false)
	add("apiregistration.k8s.io", "v1", "APIService", false)
	if isKarmada {
		add(karmada.ClusterGroup, "v1alpha1", "Cluster", false)
		add(karmada.WorkGroup, "v1alpha1", "Work", true)
		add(karmada.ConfigGroup, "v1alpha1", "ResourceInterpreterCustomization", false)
		add(karmada.ConfigGroup, "v1alpha1", "ResourceInterpreterWebhookConfiguration", false)
	}
	return all
}
