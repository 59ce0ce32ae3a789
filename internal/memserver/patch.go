package memserver

import (
	"cmp"
	"errors"
	"net/http"
	"sync"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"
)

func (s *Server) patch(r *request) (object, error) {
	old, err := s.get(r)
	if r.patchType == types.ApplyPatchType {
		return s.apply(r, old)
	}
	if err != nil {
		return nil, err
	}
	var patched []byte
	switch {
	case r.patchType == types.MergePatchType:
		patched, err = jsonpatch.MergePatch(marshal(old), r.patch)
	case r.patchType == types.StrategicMergePatchType && r.resource.typed:
		patched, err = strategicpatch.StrategicMergePatch(marshal(old), r.patch, old)
	case r.patchType == types.JSONPatchType:
		var operations jsonpatch.Patch
		operations, err = jsonpatch.DecodePatch(r.patch)
		if err != nil {
			break
		}
		patched, err = operations.Apply(marshal(old))
		if err != nil {
			return nil, apierrors.NewGenericServerResponse(http.StatusUnprocessableEntity, r.verb, r.resource.GroupResource(), r.name, err.Error(), 0, false)
		}
	default:
		return nil, apierrors.NewGenericServerResponse(http.StatusUnsupportedMediaType, r.verb, r.resource.GroupResource(), r.name, "", 0, false)
	}
	obj := r.resource.newObject()
	err = cmp.Or(err, unmarshal(patched, obj))
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return s.replace(r, old, obj)
}

// apply is server-side apply. For an object that does not exist, old is nil.
func (s *Server) apply(r *request, old object) (object, error) {
	declared := &unstructured.Unstructured{}
	text, err := yaml.YAMLToJSON(r.patch)
	err = cmp.Or(err, declared.UnmarshalJSON(text))
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	if r.fieldManager == "" {
		return nil, r.invalid(declared, field.Required(field.NewPath("fieldManager"), "is required for apply patch"))
	}
	// A manager owns nothing that its request cannot change.
	if r.subresource != "" {
		delete(declared.Object, "spec")
	} else if r.resource.hasStatus {
		delete(declared.Object, "status")
	}
	live := r.resource.newObject()
	if old != nil {
		live = clone(old)
	}
	merged, err := fieldManager(r).Apply(live, declared, r.fieldManager, r.force)
	if status := apierrors.APIStatus(nil); errors.As(err, &status) {
		return nil, err
	} else if err != nil {
		// So does a real server answer a field that the kind does not have.
		return nil, &apierrors.StatusError{ErrStatus: metav1.Status{Code: http.StatusInternalServerError, Message: err.Error()}}
	}
	obj := r.resource.newObject()
	if err := unmarshal(marshal(merged), obj); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	if old == nil {
		return s.createInstead(r, obj)
	}
	return s.replace(r, old, obj)
}

// track returns obj with the managed fields of a write. An apply has its own already.
func (r *request) track(old, obj object) object {
	if r.patchType == types.ApplyPatchType {
		return obj
	}
	obj = fieldManager(r).UpdateNoErrors(clone(old), obj, cmp.Or(r.fieldManager, r.program)).(object)
	for _, entry := range obj.GetManagedFields() {
		// A client sends back whole seconds, which must not count as a change.
		if entry.Time != nil {
			*entry.Time = entry.Time.Rfc3339Copy()
		}
	}
	return obj
}

// builtInSchemas takes a tenth of a second to parse, so only a test that writes pays for it.
var builtInSchemas = sync.OnceValue(func() managedfields.TypeConverter { return applyconfigurations.NewTypeConverter(scheme.Scheme) })

func fieldManager(r *request) *managedfields.FieldManager {
	schemas := managedfields.NewDeducedTypeConverter()
	if r.resource.typed {
		schemas = builtInSchemas()
	}
	one := oneVersion{r.resource}
	return must(managedfields.NewDefaultFieldManager(schemas, one, one, one, r.resource.gvk(), r.resource.GroupVersion(), r.subresource, nil))
}

// oneVersion is a scheme with one kind, no conversion and no defaults.
type oneVersion struct{ *resource }

func (oneVersion) Default(runtime.Object) {}

func (o oneVersion) New(schema.GroupVersionKind) (runtime.Object, error) { return o.newObject(), nil }

func (o oneVersion) ConvertToVersion(in runtime.Object, _ runtime.GroupVersioner) (runtime.Object, error) {
	in.GetObjectKind().SetGroupVersionKind(o.gvk())
	return in, nil
}

func (oneVersion) Convert(_, _, _ any) error { return errors.ErrUnsupported }

func (oneVersion) ConvertFieldLabel(schema.GroupVersionKind, string, string) (label, value string, err error) {
	return "", "", errors.ErrUnsupported
}
