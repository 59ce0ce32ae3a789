// Package identify tells what kind of server a client talks to. It uses the workflow package.
package identify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Karmada tells a Karmada control plane from an ordinary cluster, and says what it saw.
//
// An ordinary cluster can have Karmada's CRDs or its APIService left over, and on a control plane
// that is being installed the Cluster API does not answer yet. So a control plane is a server that
// has both of those and no Nodes, or on which karmada-aggregated-apiserver itself answers.
func Karmada(ctx context.Context, client kubernetes.Interface) (isKarmada bool, saw string, err error) {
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
	nodesErr := workflow.Do(ctx, "list", workflow.Ref{Resource: Permission.Resource}, func() (err error) {
		nodes, err = request.Once(client).CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: 1})
		return err
	})
	hasNodes, hasCRDs := nodesErr == nil && len(nodes.Items) > 0, slices.Contains(groups, karmada.WorkGroup)
	if nodesErr == nil && !hasNodes && hasCRDs {
		return true, saw + ", and no Nodes", nil
	}

	served, err := request.GetJSON[metav1.APIResourceList](ctx, client, func(r *rest.Request) { r.AbsPath("/apis", karmada.ClusterGroup, "v1alpha1").MaxRetries(0) })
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

// Permission is what [Karmada] needs wherever karmada-aggregated-apiserver does not answer.
var Permission = workflow.Permission{Verb: "list", Resource: "nodes"}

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
