package memserver

import (
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/uuid"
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
			return nil, apierrors.NewForbidden(resource, obj.GetName(), fmt.Errorf("namespace %s is being terminated", r.namespace))
		}
	}
	obj.SetUID(uuid.NewUUID())
	obj.SetCreationTimestamp(now())
	obj.SetDeletionTimestamp(nil)
	if r.resource.hasStatus {
		copyField(obj, r.resource.newObject(), "Status")
	}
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
	if err != nil {
		return nil, err
	}
	return s.replace(r, old, trackUpdate(r, old, r.object))
}

// replace is the part that an update and a patch share.
func (s *Server) replace(r *request, old, obj object) (object, error) {
	resource := r.resource.GroupResource()
	if err := r.place(obj); err != nil {
		return nil, err
	}
	if obj.GetName() != r.name {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the object is named %q, and the URL names %q", obj.GetName(), r.name))
	}
	if version := obj.GetResourceVersion(); version != "" && version != old.GetResourceVersion() || obj.GetUID() != "" && obj.GetUID() != old.GetUID() {
		return nil, conflict(resource, r.name)
	}
	if obj.GetResourceVersion() == "" && !r.resource.typed {
		return nil, r.invalid(obj, errVersionRequired)
	}
	obj = keepServerFields(r, old, obj)
	setDefaults(obj)
	if r.resource.hasGeneration() && !equality.Semantic.DeepEqual(fieldOf(old, "Spec"), fieldOf(obj, "Spec")) {
		obj.SetGeneration(old.GetGeneration() + 1)
	}
	if err := s.admit(r, obj, old); err != nil {
		return nil, err
	}
	switch {
	case r.dryRun || equality.Semantic.DeepEqual(old, obj):
	case obj.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) == 0:
		s.remove(resource, obj)
	default:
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
