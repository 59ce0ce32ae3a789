package clusters

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Resources returns what the server has in one group and version, which is nothing if it does not serve it.
func Resources(ctx context.Context, client kubernetes.Interface, gv schema.GroupVersion) ([]metav1.APIResource, error) {
	var served *metav1.APIResourceList
	err := workflow.Do(ctx, "list", workflow.Ref{Group: gv.Group, Resource: "the resources of " + gv.String()}, func() (err error) {
		served, err = request.GetJSON[metav1.APIResourceList](ctx, request.Once(client), at(pathOf(gv)))
		if errors.Is(err, request.ErrFake) {
			served, err = client.Discovery().ServerResourcesForGroupVersion(gv.String())
		}
		return err
	})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return served.APIResources, nil
}

func pathOf(gv schema.GroupVersion) string {
	if gv.Group == "" {
		return "/api/" + gv.Version
	}
	return "/apis/" + gv.String()
}
