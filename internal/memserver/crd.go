package memserver

import (
	"encoding/json"
	"maps"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
)

// serveCRD adds or removes the resource that a CRD defines. Its schema is not read.
func (s *Server) serveCRD(e event) {
	var crd struct {
		Spec struct {
			Group string
			Scope string
			Names struct {
				Plural string
				Kind   string
			}
			Versions []struct {
				Name         string
				Served       bool
				Subresources struct {
					Status *struct{}
				}
			}
		}
	}
	stored := e.object.(*unstructured.Unstructured)
	if json.Unmarshal(marshal(stored), &crd) != nil {
		return
	}
	defined := schema.GroupResource{Group: crd.Spec.Group, Resource: crd.Spec.Names.Plural}
	if defined.String() != stored.GetName() || defined == crds || typedResources()[defined.WithVersion("v1")] != nil {
		return
	}
	maps.DeleteFunc(s.resources, func(gvr schema.GroupVersionResource, _ *resource) bool { return gvr.GroupResource() == defined })
	if e.kind == watch.Deleted {
		return
	}
	for _, version := range crd.Spec.Versions {
		if gvr := defined.WithVersion(version.Name); version.Served {
			s.resources[gvr] = &resource{
				GroupVersionResource: gvr, kind: crd.Spec.Names.Kind,
				namespaced: crd.Spec.Scope == "Namespaced", hasStatus: version.Subresources.Status != nil,
			}
		}
	}
	if stored.Object["status"] == nil {
		established := stored.DeepCopy()
		established.Object["status"] = map[string]any{"conditions": []any{
			map[string]any{"type": "NamesAccepted", "status": "True"},
			map[string]any{"type": "Established", "status": "True"},
		}}
		s.store(crds, established)
	}
}
