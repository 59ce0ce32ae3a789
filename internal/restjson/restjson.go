// Package restjson reads JSON from any path of an API server through a typed
// clientset, with a context, which client-go's discovery methods do not take.
package restjson

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// ErrFake means that the client is a fake clientset, which has no paths to read.
var ErrFake = errors.New("a fake clientset has no REST client")

// Get decodes the reply to the request that build describes.
func Get[T any](ctx context.Context, client kubernetes.Interface, build func(*rest.Request)) (*T, error) {
	restClient := client.Discovery().RESTClient()
	if restClient == nil {
		return nil, ErrFake
	}
	// The client may prefer protobuf, which only built-in kinds speak.
	request := restClient.Get().SetHeader("Accept", "application/json")
	build(request)
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	body, _ := result.Raw()
	var value T
	if err := json.Unmarshal(body, &value); err != nil {
		return nil, fmt.Errorf("the reply is not from a Kubernetes API server: %w", err)
	}
	return &value, nil
}

// Resources returns what the server has in one group and version, which is nothing if it does not serve it.
func Resources(ctx context.Context, client kubernetes.Interface, gv schema.GroupVersion) ([]metav1.APIResource, error) {
	path := "/apis/" + gv.String()
	if gv.Group == "" {
		path = "/api/" + gv.Version
	}
	var list *metav1.APIResourceList
	err := workflow.Do(ctx, "get", workflow.Ref{Group: gv.Group, Resource: path}, func() (err error) {
		if list, err = Get[metav1.APIResourceList](ctx, client, func(r *rest.Request) { r.AbsPath(path) }); errors.Is(err, ErrFake) {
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
