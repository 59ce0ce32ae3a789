package memserver

import (
	"cmp"
	"errors"
	"net/http"
	"sync"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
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
		if operations, err = jsonpatch.DecodePatch(r.patch); err != nil {
			break
		}
		if patched, err = operations.Apply(marshal(old)); err != nil {
			return nil, apierrors.NewGenericServerResponse(http.StatusUnprocessableEntity, r.verb, r.resource.GroupResource(), r.name, err.Error(), 0, false)
		}
	default:
		return nil, apierrors.NewGenericServerResponse(http.StatusUnsupportedMediaType, r.verb, r.resource.GroupResource(), r.name, "", 0, false)
	}
	obj := r.resource.newObject()
	if err = cmp.Or(err, unmarshal(patched, obj)); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return s.replace(r, old, trackUpdate(r, old, obj))
}

// apply is server-side apply. For an object that does not exist, old is nil.
func (s *Server) apply(r *request, old object) (object, error) {
	declared := &unstructured.Unstructured{}
	text, err := yaml.YAMLToJSON(r.patch)
	if err = cmp.Or(err, declared.UnmarshalJSON(text)); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	if r.fieldManager == "" || declared.GetName() != r.name {
		return nil, apierrors.NewBadRequest("an apply needs a field manager, and an object with the name in the URL")
	}
	live := r.resource.newObject()
	if old != nil {
		live = clone(old)
	}
	merged, err := fieldManager(r).Apply(live, declared, r.fieldManager, r.force)
	if status := apierrors.APIStatus(nil); errors.As(err, &status) {
		return nil, err
	} else if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	obj := r.resource.newObject()
	if err := unmarshal(marshal(merged), obj); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	if old != nil {
		return s.replace(r, old, obj)
	}
	creation := *r
	creation.verb, creation.object = "create", obj
	if err := s.authorize(&creation); err != nil {
		return nil, err
	}
	r.created = true
	return s.create(&creation)
}

// trackUpdate keeps managed fields, which are slow, only for an object that was once applied.
func trackUpdate(r *request, old, obj object) object {
	if len(old.GetManagedFields()) == 0 {
		return obj
	}
	return fieldManager(r).UpdateNoErrors(clone(old), obj, cmp.Or(r.fieldManager, "unknown")).(object)
}

// builtInSchemas takes a tenth of a second to parse, so only a test that applies pays for it.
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
	out := o.newObject()
	err := unmarshal(marshal(in), out)
	out.GetObjectKind().SetGroupVersionKind(o.gvk())
	return out, err
}

func (oneVersion) Convert(_, _, _ any) error { return errors.ErrUnsupported }

func (oneVersion) ConvertFieldLabel(schema.GroupVersionKind, string, string) (label, value string, err error) {
	return "", "", errors.ErrUnsupported
}
