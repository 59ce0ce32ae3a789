package memserver

import (
	"errors"
	"iter"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"
)

func (s *Server) delete(r *request) (runtime.Object, error) {
	obj, err := s.get(r)
	if err != nil {
		return nil, err
	}
	resource := r.resource.GroupResource()
	if want := r.deleteOptions.Preconditions; want != nil &&
		(want.UID != nil && *want.UID != obj.GetUID() || want.ResourceVersion != nil && *want.ResourceVersion != obj.GetResourceVersion()) {
		return nil, conflict(resource, r.name)
	}
	if resource == namespaces && (r.name == metav1.NamespaceDefault || r.name == metav1.NamespaceSystem || r.name == metav1.NamespacePublic) {
		return nil, apierrors.NewForbidden(resource, r.name, errors.New("this namespace may not be deleted"))
	}
	if !r.dryRun {
		s.terminate(resource, obj)
	}
	return &metav1.Status{Status: metav1.StatusSuccess}, nil
}

func (s *Server) deleteCollection(r *request) runtime.Object {
	for _, obj := range s.objects[r.resource.GroupResource()] {
		if r.matches(obj) && !r.dryRun {
			s.terminate(r.resource.GroupResource(), obj)
		}
	}
	return &metav1.Status{Status: metav1.StatusSuccess}
}

// terminate deletes what an object contains, and then the object. Finalizers can hold either.
func (s *Server) terminate(resource schema.GroupResource, obj object) {
	for inner, content := range s.contents(resource, obj) {
		s.terminate(inner, content)
	}
	if obj.GetDeletionTimestamp() != nil {
		return
	}
	obj = clone(obj)
	obj.SetDeletionTimestamp(ptr.To(now()))
	if namespace, ok := obj.(*corev1.Namespace); ok {
		namespace.Status.Phase = corev1.NamespaceTerminating
	}
	if !s.finish(resource, obj) {
		s.store(resource, obj)
	}
}

// finish removes an object that is being deleted once nothing holds it, and reports whether it did.
func (s *Server) finish(resource schema.GroupResource, obj object) bool {
	if obj == nil || obj.GetDeletionTimestamp() == nil || len(obj.GetFinalizers()) > 0 {
		return false
	}
	for range s.contents(resource, obj) {
		return false
	}
	before := s.objects[resource][keyOf(obj)]
	delete(s.objects[resource], keyOf(obj))
	s.publish(event{watch.Deleted, resource, clone(before), before})
	s.finish(namespaces, s.objects[namespaces][key{name: obj.GetNamespace()}])
	s.finish(crds, s.objects[crds][key{name: resource.String()}])
	return true
}

// contents yields the objects of a namespace or of a CRD.
func (s *Server) contents(resource schema.GroupResource, container object) iter.Seq2[schema.GroupResource, object] {
	return func(yield func(schema.GroupResource, object) bool) {
		if resource != namespaces && resource != crds {
			return
		}
		for inner, objects := range s.objects {
			for at, obj := range objects {
				inside := resource == namespaces && at.namespace == container.GetName() || resource == crds && inner.String() == container.GetName()
				if inside && !yield(inner, obj) {
					return
				}
			}
		}
	}
}
