package clusters

import (
	"context"
	"errors"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// IsKarmada reports whether the server is a Karmada control plane.
func IsKarmada(ctx context.Context, client kubernetes.Interface) (bool, error) {
	var groups *metav1.APIGroupList
	err := workflow.Do(ctx, "list", workflow.Ref{Resource: "/apis"}, func() (err error) {
		// ServerGroups takes no context and two requests, so it is for fakes alone.
		groups, err = request.GetJSON[metav1.APIGroupList](ctx, client, func(r *rest.Request) { r.AbsPath("/apis") })
		if errors.Is(err, request.ErrFake) {
			groups, err = client.Discovery().ServerGroups()
		}
		return err
	})
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(groups.Groups, func(group metav1.APIGroup) bool {
		// karmada-operator's own group is served by the host cluster, which is the very one to refuse.
		return strings.HasSuffix("."+group.Name, ".karmada.io") && group.Name != karmada.OperatorGroup
	}), nil
}

// Resources returns what the server has in one group and version, which is nothing if it does not serve it.
func Resources(ctx context.Context, client kubernetes.Interface, gv schema.GroupVersion) ([]metav1.APIResource, error) {
	resources, err := apply.Served(ctx, client, gv)
	if err != nil {
		return nil, &workflow.Error{Verb: "list", Ref: workflow.Ref{Group: gv.Group, Resource: "the resources of " + gv.String()}, Err: err}
	}
	return resources, nil
}
