package doctor

import (
	"context"
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
)

const startAggregated = "get karmada-aggregated-apiserver running; kubectl describe apiservice v1alpha1." + karmada.ClusterGroup + " says why it is not available"

// askClusterAPI returns, as its value, the answer of a Cluster API that is unavailable.
func (c *checker) askClusterAPI(ctx context.Context) (unavailable, err error) {
	if c.admin != nil {
		err = clusters.Probe(ctx, c.admin)
	} else {
		var client kubernetes.Interface
		if client, err = c.withToken(ctx); err != nil {
			return nil, err
		}
		// A token may not list Clusters, but the same server answers for their discovery.
		_, err = request.GetJSON[metav1.APIResourceList](ctx, client, func(r *rest.Request) { r.AbsPath("/apis", karmada.ClusterGroup, "v1alpha1").MaxRetries(0) })
		if apierrors.IsNotFound(err) {
			err = clusters.ErrNotServed
		}
	}
	var status apierrors.APIStatus
	if errors.Is(err, clusters.ErrNotServed) || errors.As(err, &status) && status.Status().Code >= http.StatusInternalServerError {
		return err, nil
	}
	return nil, err
}

func (c *checker) clusterAPIDown(ctx context.Context) bool {
	unavailable, _ := c.clusterAPI(ctx)
	return unavailable != nil
}

func (c *checker) checkClusterAPI(ctx context.Context, f *findings) error {
	unavailable, err := c.clusterAPI(ctx)
	if err != nil {
		return err
	}
	if unavailable != nil && (!c.anyCluster || !errors.Is(unavailable, clusters.ErrNotServed)) {
		f.add(Fail, startAggregated, "the Cluster API is unavailable: %v", unavailable)
	}
	f.okIfNone("the Cluster API answers")
	return nil
}
