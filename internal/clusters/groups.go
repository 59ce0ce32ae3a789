package clusters

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Identify tells a Karmada control plane from an ordinary cluster, and says what it saw.
//
// An ordinary cluster can have Karmada's CRDs or its APIService left over, and on a control plane
// that is being installed the Cluster API does not answer yet. So a control plane is a server that
// has both of those and no Nodes, or on which karmada-aggregated-apiserver itself answers.
func Identify(ctx context.Context, client kubernetes.Interface) (isKarmada bool, saw string, err error) {
	groups, err := karmadaGroups(ctx, client)
	if err != nil {
		return false, "", err
	}
	if len(groups) == 0 {
		return false, "it serves no karmada.io API group", nil
	}
	if !slices.Contains(groups, karmada.ClusterGroup) {
		return false, "it serves " + strings.Join(groups, ", ") + ", but not " + karmada.ClusterGroup, nil
	}

	saw = "it has the API group " + karmada.ClusterGroup
	var nodes *corev1.NodeList
	nodesErr := workflow.Do(ctx, "list", workflow.Ref{Resource: NodesPermission.Resource}, func() (err error) {
		nodes, err = request.Once(client).CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: 1})
		return err
	})
	hasNodes, hasCRDs := nodesErr == nil && len(nodes.Items) > 0, slices.Contains(groups, karmada.WorkGroup)
	if nodesErr == nil && !hasNodes && hasCRDs {
		return true, saw + ", and no Nodes", nil
	}

	served, err := request.GetJSON[metav1.APIResourceList](ctx, client, func(r *rest.Request) { r.AbsPath(path.Dir(clustersPath)).MaxRetries(0) })
	// Karmada's first releases had a CRD for Clusters, and no CRD has this subresource.
	aggregated := err == nil && slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == "clusters/proxy" })
	switch {
	case aggregated, err == nil && nodesErr == nil && !hasNodes:
		return true, saw + ", which answers", nil
	case hasNodes:
		return false, saw + ", which karmada-aggregated-apiserver does not serve, and it has Nodes, such as " + nodes.Items[0].Name, nil
	case err != nil && !hasCRDs:
		return false, saw + ", which does not answer, and none of the CRDs of " + karmada.WorkGroup, ctx.Err()
	}
	return false, "", fmt.Errorf("cannot tell whether the server is a Karmada control plane, since karmada-aggregated-apiserver does not answer there: %w", nodesErr)
}

// NodesPermission is what [Identify] needs wherever karmada-aggregated-apiserver does not answer.
var NodesPermission = workflow.Permission{Verb: "list", Resource: "nodes"}

func karmadaGroups(ctx context.Context, client kubernetes.Interface) (names []string, err error) {
	var groups *metav1.APIGroupList
	err = workflow.Do(ctx, "list", workflow.Ref{Resource: "/apis"}, func() (err error) {
		// ServerGroups takes no context and two requests, so it is for fakes alone.
		groups, err = request.GetJSON[metav1.APIGroupList](ctx, client, func(r *rest.Request) { r.AbsPath("/apis") })
		if errors.Is(err, request.ErrFake) {
			groups, err = client.Discovery().ServerGroups()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, group := range groups.Groups {
		if strings.HasSuffix(group.Name, ".karmada.io") {
			names = append(names, group.Name)
		}
	}
	slices.Sort(names)
	return names, nil
}

// Resources returns what the server has in one group and version, which is nothing if it does not serve it.
func Resources(ctx context.Context, client kubernetes.Interface, gv schema.GroupVersion) ([]metav1.APIResource, error) {
	resources, err := apply.Served(ctx, client, gv)
	if err != nil {
		return nil, &workflow.Error{Verb: "list", Ref: workflow.Ref{Group: gv.Group, Resource: "the resources of " + gv.String()}, Err: err}
	}
	return resources, nil
}
