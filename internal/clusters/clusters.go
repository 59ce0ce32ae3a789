// Package clusters reads Karmada's own API through a plain Kubernetes client, so
// that the library need not import Karmada. It uses workflow.
package clusters

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/replies"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const clustersPath = "/apis/" + karmada.ClusterGroup + "/v1alpha1/clusters"

// ErrNotServed means that the server, or a fake clientset, has no Clusters at all.
var ErrNotServed = errors.New("the Cluster API is not served; check the APIService v1alpha1." + karmada.ClusterGroup)

// Cluster is the part of a Karmada Cluster that we need.
type Cluster struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		ID                          string                  `json:"id"`
		SyncMode                    string                  `json:"syncMode"`
		APIEndpoint                 string                  `json:"apiEndpoint"`
		ProxyURL                    string                  `json:"proxyURL"`
		InsecureSkipTLSVerification bool                    `json:"insecureSkipTLSVerification"`
		Provider                    string                  `json:"provider"`
		Region                      string                  `json:"region"`
		Zones                       []string                `json:"zones"`
		SecretRef                   *corev1.SecretReference `json:"secretRef"`
		ImpersonatorSecretRef       *corev1.SecretReference `json:"impersonatorSecretRef"`
	} `json:"spec"`
	Status struct {
		Conditions []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

// Ready returns the Cluster's Ready condition, which is Unknown until its agent has reported.
func (c Cluster) Ready() metav1.Condition {
	if condition := meta.FindStatusCondition(c.Status.Conditions, "Ready"); condition != nil {
		return *condition
	}
	return metav1.Condition{Type: "Ready", Status: metav1.ConditionUnknown}
}

// IsReady is false for a Cluster that does not exist.
func (c *Cluster) IsReady() bool { return c != nil && c.Ready().Status == metav1.ConditionTrue }

type page[T any] struct {
	metav1.ListMeta `json:"metadata"`
	Items           []T `json:"items"`
}

// list visits every item at a URL that build sets, with retries and in pages. It may visit an item twice.
func list[T any](ctx context.Context, client kubernetes.Interface, ref workflow.Ref, build func(*rest.Request), visit func(T)) error {
	fetch := func(ctx context.Context, opts metav1.ListOptions) (*page[T], error) {
		return request.GetJSON[page[T]](ctx, client, func(r *rest.Request) {
			build(r.Param("limit", strconv.FormatInt(opts.Limit, 10)).Param("continue", opts.Continue))
		})
	}
	return workflow.Do(ctx, "list", ref, func() error {
		return request.EachPage(ctx, fetch, metav1.ListOptions{}, func(page *page[T]) bool {
			for _, item := range page.Items {
				visit(item)
			}
			return true
		})
	})
}

// at builds the request for a path.
func at(path ...string) func(*rest.Request) { return func(r *rest.Request) { r.AbsPath(path...) } }

// List returns every Cluster by name.
func List(ctx context.Context, client kubernetes.Interface) (map[string]Cluster, error) {
	clusters := map[string]Cluster{}
	err := list(ctx, client, Ref(""), at(clustersPath), func(cluster Cluster) {
		// They are most of what a fleet would hold in memory.
		cluster.ManagedFields = nil
		clusters[cluster.Name] = cluster
	})
	if err != nil {
		return nil, notServed(err)
	}
	return clusters, nil
}

// Get returns the Cluster, or nil if the server says that there is none of that name. A fake clientset
// has none. The Cluster API can be missing for a moment, which shows nothing, and so is [ErrNotServed].
func Get(ctx context.Context, client kubernetes.Interface, name string) (cluster *Cluster, err error) {
	err = workflow.Do(ctx, "get", Ref(name), func() (err error) {
		cluster, err = request.GetJSON[Cluster](ctx, client, at(clustersPath, name))
		return err
	})
	switch {
	case err == nil:
		return cluster, nil
	case request.MissingResource(err) != "", errors.Is(err, request.ErrFake):
		return nil, nil
	}
	return nil, notServed(err)
}

// Named returns at least the Clusters of these names.
func Named(ctx context.Context, client kubernetes.Interface, names []string) (map[string]Cluster, error) {
	// A Cluster is about 8 KB, so a few gets beat a list of a large fleet.
	const maxGets = 10
	// A fake clientset has no Clusters, and cannot list them.
	if len(names) > maxGets && !request.IsFake(client) {
		return List(ctx, client)
	}
	found := map[string]Cluster{}
	for _, name := range names {
		cluster, err := Get(ctx, client, name)
		if err != nil {
			return nil, err
		}
		if cluster != nil {
			found[name] = *cluster
		}
	}
	return found, nil
}

// ErrAlreadyMember means that a cluster's membership rules out an agent of the name.
var ErrAlreadyMember = errors.New("this cluster is a member already")

// ForAgent is [Get] for an agent that is to run as name on the cluster with this ID.
// It fails with ErrAlreadyMember if that cluster has another name, or is in Push mode.
func ForAgent(ctx context.Context, client kubernetes.Interface, name, id string) (*Cluster, error) {
	named, err := Get(ctx, client, name)
	if err != nil || id == "" || request.IsFake(client) {
		return named, err
	}
	own := named
	if named == nil || named.Spec.ID != id {
		all, err := List(ctx, client)
		if err != nil {
			return nil, err
		}
		for _, cluster := range all {
			if cluster.Spec.ID == id {
				own = &cluster
			}
		}
	}
	switch {
	case own == nil || own.Spec.ID != id:
	case own.Spec.SyncMode != karmada.PullMode:
		return nil, fmt.Errorf("%w, as %q, in Push mode; for an agent, set spec.syncMode of that Cluster to Pull, and rejoin under that name", ErrAlreadyMember, own.Name)
	case own.Name != name:
		return nil, fmt.Errorf("%w, as %q, and Karmada gives a cluster one name", ErrAlreadyMember, own.Name)
	}
	return named, nil
}

// notServed drops the 404, so that no caller can take it for a missing object.
func notServed(err error) error {
	if apierrors.IsNotFound(err) || errors.Is(err, request.ErrFake) {
		return ErrNotServed
	}
	return err
}

// mergePatch is for a Cluster that [Get] has found.
func mergePatch(ctx context.Context, client kubernetes.Interface, name string, patch []byte) error {
	return workflow.Do(ctx, "patch", Ref(name), func() error {
		return client.Discovery().RESTClient().Patch(types.MergePatchType).AbsPath(clustersPath, name).
			SetHeader("Accept", "application/json").Body(patch).Do(ctx).Error()
	})
}

// Probe asks for one Cluster, once, and returns the server's own answer.
func Probe(ctx context.Context, client kubernetes.Interface) error {
	_, err := request.GetJSON[page[Cluster]](ctx, client, func(r *rest.Request) { r.AbsPath(clustersPath).Param("limit", "1").MaxRetries(0) })
	return notServed(err)
}

// Ref names a Cluster.
func Ref(name string) workflow.Ref {
	return workflow.Ref{Group: karmada.ClusterGroup, Resource: "clusters", Kind: "Cluster", Name: name}
}

// Proxy returns a client of a member that goes through Karmada's cluster proxy, as the caller of controlPlane.
func Proxy(controlPlane kubernetes.Interface, name string) (kubernetes.Interface, error) {
	connection, ok := controlPlane.Discovery().RESTClient().(*rest.RESTClient)
	if !ok {
		return nil, errors.New("the control plane's client has no connection to share")
	}
	httpClient := *cmp.Or(connection.Client, http.DefaultClient)
	// A member must not be able to turn an admin's request to the control plane itself.
	httpClient.CheckRedirect = func(*http.Request, []*http.Request) error { return errors.New("the member answers with a redirect") }
	httpClient.Transport = replies.Limit(cmp.Or(httpClient.Transport, http.DefaultTransport))
	proxy := connection.Get().AbsPath(clustersPath, name, "proxy").URL()
	proxy.RawQuery = ""
	return kubernetes.NewForConfigAndClient(&rest.Config{Host: proxy.String(), QPS: -1}, &httpClient)
}
