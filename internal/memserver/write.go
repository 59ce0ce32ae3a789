package memserver

import (
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// now has the precision that an API server keeps.
func now() metav1.Time { return metav1.NewTime(time.Now().Truncate(time.Second)) }

func clone[T object](obj T) T { return obj.DeepCopyObject().(T) }

func (s *Server) get(r *request) (object, error) {
	if obj, found := s.objects[r.resource.GroupResource()][key{r.namespace, r.name}]; found {
		return r.resource.inVersion(obj), nil
	}
	return nil, apierrors.NewNotFound(r.resource.GroupResource(), r.name)
}

func (s *Server) create(r *request) (object, error) {
	obj, resource := r.object, r.resource.GroupResource()
	if err := r.place(obj); err != nil {
		return nil, err
	}
	if obj.GetResourceVersion() != "" {
		return nil, apierrors.NewInternalError(errors.New("resourceVersion should not be set on objects to be created"))
	}
	if obj.GetName() == "" && obj.GetGenerateName() != "" {
		obj.SetName(obj.GetGenerateName() + rand.String(5))
	}
	if r.resource.namespaced {
		namespace, found := s.objects[namespaces][key{name: r.namespace}]
		if !found {
			return nil, apierrors.NewNotFound(namespaces, r.namespace)
		}
		if namespace.GetDeletionTimestamp() != nil {
			refusal := apierrors.NewForbidden(resource, obj.GetName(), fmt.Errorf("unable to create new content in namespace %s because it is being terminated", r.namespace))
			refusal.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: corev1.NamespaceTerminatingCause}}
			return nil, refusal
		}
	}
	if r.resource.hasStatus {
		copyField(obj, r.resource.newObject(), "Status")
	}
	obj = r.track(r.resource.newObject(), obj)
	obj.SetUID(uuid.NewUUID())
	obj.SetCreationTimestamp(now())
	obj.SetDeletionTimestamp(nil)
	if r.resource.hasGeneration() {
		obj.SetGeneration(1)
	}
	stampRequester(obj, r.user)
	setDefaults(obj)
	if err := s.admit(r, obj, nil); err != nil {
		return nil, err
	}
	if _, found := s.objects[resource][keyOf(obj)]; found {
		return nil, apierrors.NewAlreadyExists(resource, obj.GetName())
	}
	if !r.dryRun {
		s.store(resource, obj)
	}
	return obj, nil
}

func (s *Server) update(r *request) (object, error) {
	old, err := s.get(r)
	switch {
	case err == nil:
		return s.replace(r, old, r.object)
	case r.resource.Group == rbacv1.GroupName || slices.Contains(createdByUpdate, r.resource.kind):
		return s.createInstead(r, r.object)
	}
	return nil, err
}

// createInstead serves an update or an apply of an object that does not exist.
func (s *Server) createInstead(r *request, obj object) (object, error) {
	if r.subresource != "" {
		return s.get(r)
	}
	if obj.GetUID() != "" {
		return nil, conflict(r.resource.GroupResource(), r.name)
	}
	obj.SetResourceVersion("")
	r.verb, r.object = "create", obj
	if err := s.authorize(r); err != nil {
		return nil, err
	}
	return s.create(r)
}

// replace is the part that an update and a patch share.
func (s *Server) replace(r *request, old, obj object) (object, error) {
	resource := r.resource.GroupResource()
	if err := r.place(obj); err != nil {
		return nil, err
	}
	if version := obj.GetResourceVersion(); version != "" && version != old.GetResourceVersion() || obj.GetUID() != "" && obj.GetUID() != old.GetUID() {
		return nil, conflict(resource, r.name)
	}
	if obj.GetResourceVersion() == "" && r.resource.needsVersion() {
		return nil, r.invalid(obj, field.Required(field.NewPath("metadata", "resourceVersion"), "must be specified for an update"))
	}
	obj = r.track(old, keepServerFields(r, old, obj))
	setDefaults(obj)
	if r.resource.hasGeneration() && !equality.Semantic.DeepEqual(fieldOf(old, "Spec"), fieldOf(obj, "Spec")) {
		obj.SetGeneration(old.GetGeneration() + 1)
	}
	if err := s.admit(r, obj, old); err != nil {
		return nil, err
	}
	if !r.dryRun && !equality.Semantic.DeepEqual(old, obj) && !s.finish(resource, obj) {
		s.store(resource, obj)
	}
	return obj, nil
}

// keepServerFields returns obj with all that this request cannot change taken from old.
func keepServerFields(r *request, old, obj object) object {
	if r.subresource != "" {
		next := clone(old)
		copyField(next, obj, "Status")
		next.SetLabels(obj.GetLabels())
		next.SetAnnotations(obj.GetAnnotations())
		if r.patchType == types.ApplyPatchType {
			next.SetManagedFields(obj.GetManagedFields())
		}
		keepCSRFields(r.subresource, old, next)
		return next
	}
	if r.resource.hasStatus {
		copyField(obj, clone(old), "Status")
	}
	keepCSRFields("", old, obj)
	obj.SetUID(old.GetUID())
	obj.SetResourceVersion(old.GetResourceVersion())
	obj.SetGeneration(old.GetGeneration())
	obj.SetCreationTimestamp(old.GetCreationTimestamp())
	obj.SetDeletionTimestamp(old.GetDeletionTimestamp())
	return obj
}

func conflict(resource schema.GroupResource, name string) error {
	return apierrors.NewConflict(resource, name, errors.New("the object has been modified"))
}
