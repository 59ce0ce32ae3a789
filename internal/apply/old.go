package apply

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
)

// Served returns the resources that the server has in a group and version.
func Served(ctx context.Context, client kubernetes.Interface, gv schema.GroupVersion) ([]metav1.APIResource, error) {
	path := "/apis/" + gv.String()
	if gv.Group == "" {
		path = "/api/" + gv.Version
	}
	var list *metav1.APIResourceList
	err := request.Retry(ctx, func() (err error) {
		list, err = request.GetJSON[metav1.APIResourceList](ctx, request.Once(client), func(r *rest.Request) { r.AbsPath(path) })
		if errors.Is(err, request.ErrFake) {
			list, err = client.Discovery().ServerResourcesForGroupVersion(gv.String())
		}
		return err
	})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return list.APIResources, nil
}
