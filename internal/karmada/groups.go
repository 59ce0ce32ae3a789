package karmada

import (
	"context"
	"errors"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/restjson"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Served reports whether the server is a Karmada control plane.
func Served(ctx context.Context, client kubernetes.Interface) (bool, error) {
	var groups *metav1.APIGroupList
	err := workflow.Do(ctx, "list", workflow.Ref{Resource: "/apis"}, func() (err error) {
		// ServerGroups takes no context and two requests, so it is for fakes alone.
		groups, err = restjson.Get[metav1.APIGroupList](ctx, client, func(r *rest.Request) { r.AbsPath("/apis") })
		if errors.Is(err, restjson.ErrFake) {
			groups, err = client.Discovery().ServerGroups()
		}
		return err
	})
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(groups.Groups, func(group metav1.APIGroup) bool {
		// karmada-operator's own group is served by the host cluster, which is the very one to refuse.
		return strings.HasSuffix("."+group.Name, ".karmada.io") && group.Name != "operator.karmada.io"
	}), nil
}
