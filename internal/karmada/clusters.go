// Package karmada reads Karmada's own API through a plain Kubernetes client, so
// that the library need not import Karmada.
package karmada

import (
	"context"
	"errors"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/pages"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/restjson"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// ClusterGroup is the API group of Clusters.
const ClusterGroup = "cluster.karmada.io"

const clustersPath = "/apis/" + ClusterGroup + "/v1alpha1/clusters"

// ErrNoClusterAPI means that the server, or a fake clientset, has no Clusters at all.
var ErrNoClusterAPI = errors.New("the Cluster API is not served")

// Cluster is the part of a Karmada Cluster that we need.
type Cluster struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		SyncMode string `json:"syncMode"`
	} `json:"spec"`
}

type clusterList struct {
	metav1.ListMeta `json:"metadata"`
	Items           []Cluster `json:"items"`
}

// Clusters returns every Cluster by name.
func Clusters(ctx context.Context, client kubernetes.Interface) (map[string]Cluster, error) {
	fetch := func(ctx context.Context, opts metav1.ListOptions) (*clusterList, error) {
		return restjson.Get[clusterList](ctx, client, func(r *rest.Request) {
			r.AbsPath(clustersPath).Param("limit", strconv.FormatInt(opts.Limit, 10)).Param("continue", opts.Continue)
		})
	}
	clusters := map[string]Cluster{}
	err := workflow.Do(ctx, "list", clusterRef(""), func() error {
		return pages.Each(ctx, fetch, metav1.ListOptions{}, func(page *clusterList) bool {
			for _, cluster := range page.Items {
				clusters[cluster.Name] = cluster
			}
			return true
		})
	})
	if apierrors.IsNotFound(err) || errors.Is(err, restjson.ErrFake) {
		return nil, ErrNoClusterAPI
	}
	return clusters, err
}

// ClusterExists reports whether the name is taken. Where there is no Cluster
// API, none is.
func ClusterExists(ctx context.Context, client kubernetes.Interface, name string) (bool, error) {
	err := workflow.Do(ctx, "get", clusterRef(name), func() error {
		_, err := restjson.Get[Cluster](ctx, client, func(r *rest.Request) { r.AbsPath(clustersPath, name) })
		return err
	})
	if apierrors.IsNotFound(err) || errors.Is(err, restjson.ErrFake) {
		return false, nil
	}
	return err == nil, err
}

// ProbeClusterAPI asks for one Cluster, once, and returns the server's own answer.
func ProbeClusterAPI(ctx context.Context, client kubernetes.Interface) error {
	_, err := restjson.Get[clusterList](ctx, client, func(r *rest.Request) { r.AbsPath(clustersPath).Param("limit", "1").MaxRetries(0) })
	if apierrors.IsNotFound(err) || errors.Is(err, restjson.ErrFake) {
		return ErrNoClusterAPI
	}
	return err
}

func clusterRef(name string) workflow.Ref {
	return workflow.Ref{Group: ClusterGroup, Resource: "clusters", Kind: "Cluster", Name: name}
}
