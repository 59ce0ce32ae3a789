package clusters

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// markShelters finds the Works whose deletion would take a preserved object along with its Namespace.
func markShelters(works []Work) {
	preserved := map[string]bool{}
	for _, work := range works {
		for _, m := range work.Spec.Workload.Manifests {
			preserved[m.Metadata.Namespace] = preserved[m.Metadata.Namespace] || work.Spec.Preserve
		}
	}
	for i, work := range works {
		for _, m := range work.Spec.Workload.Manifests {
			works[i].shelters = works[i].shelters || m.Kind == "Namespace" && preserved[m.Metadata.Name] && !work.Spec.Preserve
		}
	}
}

// PreserveNamespaces has the agent keep each Namespace that holds a preserved
// object. Karmada propagates namespaces with no policy, so a user cannot ask for that.
func PreserveNamespaces(ctx context.Context, client kubernetes.Interface, works []Work) error {
	for _, work := range works {
		if !work.shelters {
			continue
		}
		// An agent may update its Works, and not patch them.
		err := workflow.Do(ctx, "update", work.Ref(), func() error {
			live, err := request.GetJSON[unstructured.Unstructured](ctx, client, func(r *rest.Request) { r.AbsPath(work.Path()) })
			if err == nil {
				err = unstructured.SetNestedField(live.Object, true, "spec", "preserveResourcesOnDeletion")
			}
			if err != nil {
				return err
			}
			body, err := live.MarshalJSON()
			if err != nil {
				return err
			}
			return client.Discovery().RESTClient().Put().AbsPath(work.Path()).
				SetHeader("Accept", "application/json").SetHeader("Content-Type", "application/json").Body(body).Do(ctx).Error()
		})
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}
