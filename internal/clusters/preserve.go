package clusters

import (
	"context"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	// executionFinalizer holds a Work until the agent has dealt with its objects.
	executionFinalizer = "karmada.io/execution-controller"
	// The agent deletes only an object with managedLabel, and names the namespace of the object's Work in workAnnotation.
	managedLabel   = "karmada.io/managed"
	workAnnotation = karmada.WorkGroup + "/namespace"
)

// markShelters finds the Works whose deletion would take a preserved object along, with its Namespace or its CRD.
func markShelters(works []Work) {
	namespaces, kinds := map[string]bool{}, map[schema.GroupKind]bool{}
	for _, work := range works {
		for _, m := range work.Spec.Workload.Manifests {
			if work.Spec.Preserve {
				namespaces[m.Metadata.Namespace] = true
				kinds[m.GroupVersionKind().GroupKind()] = true
			}
		}
	}
	for i, work := range works {
		works[i].shelters = !work.Spec.Preserve && slices.ContainsFunc(work.Spec.Workload.Manifests, func(m manifest) bool {
			return m.Kind == namespaceKind && namespaces[m.Metadata.Name] ||
				m.Kind == crdKind && kinds[schema.GroupKind{Group: m.Spec.Group, Kind: m.Spec.Names.Kind}]
		})
	}
}

// MarkForeign finds the Works that the agent must not act on when they are deleted: those whose
// object is shared, or is not the Work's on the member, which had it first or lacks it.
// The agent would never finish preserving such an object, and would delete a shared one.
func MarkForeign(ctx context.Context, member kubernetes.Interface, works []Work, shared func(kind, name string) bool) error {
	byKind := map[schema.GroupVersionKind]map[objectName]string{}
	for i, work := range works {
		for _, m := range work.Spec.Workload.Manifests {
			kind := m.GroupVersionKind()
			if byKind[kind] == nil {
				objects, err := managedObjects(ctx, member, kind)
				if err != nil {
					return err
				}
				byKind[kind] = objects
			}
			source, managed := byKind[kind][m.Metadata]
			if !managed || source != "" && source != work.Namespace || shared(m.Kind, m.Metadata.Name) {
				works[i].foreign = true
			}
		}
	}
	return nil
}

// managedObjects returns the member's objects of a kind that Karmada manages, each with the namespace of its Work.
func managedObjects(ctx context.Context, member kubernetes.Interface, kind schema.GroupVersionKind) (map[objectName]string, error) {
	objects := map[objectName]string{}
	resources, err := Resources(ctx, member, kind.GroupVersion())
	i := slices.IndexFunc(resources, func(r metav1.APIResource) bool { return r.Kind == kind.Kind && !strings.Contains(r.Name, "/") })
	if i < 0 {
		return objects, err
	}
	build := func(r *rest.Request) {
		r.AbsPath(pathOf(kind.GroupVersion()), resources[i].Name).Param("labelSelector", managedLabel+"=true").
			SetHeader("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json")
	}
	return objects, list(ctx, member, workflow.Ref{Group: kind.Group, Resource: resources[i].Name}, build, func(obj metav1.PartialObjectMetadata) {
		objects[objectName{obj.Namespace, obj.Name}] = obj.Annotations[workAnnotation]
	})
}

// Spare changes the Works so that deleting them takes only what [Workloads] names.
// A foreign Work loses its finalizer, and so goes without the agent. A Namespace or
// CRD that a preserved object needs is preserved too.
func Spare(ctx context.Context, client kubernetes.Interface, works []Work) error {
	for _, work := range works {
		if !work.shelters && !work.foreign {
			continue
		}
		// An agent may update its Works, and not patch them.
		err := workflow.Do(ctx, "update", work.Ref(), func() error {
			live, err := request.GetJSON[unstructured.Unstructured](ctx, client, at(work.Path()))
			if err != nil {
				return err
			}
			if work.foreign {
				live.SetFinalizers(slices.DeleteFunc(live.GetFinalizers(), func(name string) bool { return name == executionFinalizer }))
			} else if err := unstructured.SetNestedField(live.Object, true, "spec", "preserveResourcesOnDeletion"); err != nil {
				return err
			}
			body, err := live.MarshalJSON()
			if err != nil {
				return err
			}
			return client.Discovery().RESTClient().Put().AbsPath(work.Path()).
				SetHeader("Accept", "application/json").SetHeader("Content-Type", "application/json").Body(body).Do(ctx).Error()
		})
		if err != nil && request.MissingResource(err) == "" {
			return err
		}
	}
	return nil
}
