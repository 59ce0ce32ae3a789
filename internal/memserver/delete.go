package memserver

import (
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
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

func (s *Server) deleteCollection(r *request) (runtime.Object, error) {
	matches, err := r.matcher()
	if err != nil {
		return nil, err
	}
	for _, obj := range s.objects[r.resource.GroupResource()] {
		if matches(obj) && !r.dryRun {
			s.terminate(r.resource.GroupResource(), obj)
		}
	}
	return &metav1.Status{Status: metav1.StatusSuccess}, nil
}

// terminate removes an object, or marks it if it has finalizers.
func (s *Server) terminate(resource schema.GroupResource, obj object) {
	if len(obj.GetFinalizers()) == 0 {
		s.remove(resource, obj)
		return
	}
	if obj.GetDeletionTimestamp() == nil {
		obj = clone(obj)
		deleted := now()
		obj.SetDeletionTimestamp(&deleted)
		if namespace, ok := obj.(*corev1.Namespace); ok {
			namespace.Status.Phase = corev1.NamespaceTerminating
		}
		s.store(resource, obj)
	}
}

// emptyNamespace does the namespace controller's work, without waiting for finalizers.
func (s *Server) emptyNamespace(name string) {
	for resource, objects := range s.objects {
		for at, obj := range objects {
			if at.namespace == name {
				s.remove(resource, obj)
			}
		}
	}
}
