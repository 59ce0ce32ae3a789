package manifests

import (
	"context"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
)

// scope is what must be known of a kind to place its objects. The zero value is a kind that is not known.
type scope struct {
	known bool
	// resource may be empty even then, if no server was asked.
	resource   string
	namespaced bool
}

// serverScopes asks the server once about each group and version.
func serverScopes(ctx context.Context, client kubernetes.Interface) func(schema.GroupVersionKind) (scope, error) {
	served := map[schema.GroupVersion][]metav1.APIResource{}
	return func(gvk schema.GroupVersionKind) (scope, error) {
		resources, asked := served[gvk.GroupVersion()]
		if !asked {
			var err error
			resources, err = clusters.Resources(ctx, client, gvk.GroupVersion())
			if err != nil {
				return scope{}, err
			}
			served[gvk.GroupVersion()] = resources
		}
		for _, r := range resources {
			if r.Kind == gvk.Kind && !strings.Contains(r.Name, "/") {
				return scope{true, r.Name, r.Namespaced}, nil
			}
		}
		return scope{}, nil
	}
}

// crdScopes returns the kinds that the manifests themselves define.
func crdScopes(manifests []Manifest) map[schema.GroupKind]scope {
	scopes := map[schema.GroupKind]scope{}
	for _, m := range manifests {
		if m.Object.GroupVersionKind().GroupKind() == apply.CRDKind {
			d := apply.Defines(m.Object)
			scopes[d.Kind] = scope{true, d.Resource, d.Namespaced}
		}
	}
	return scopes
}

func offlineScope(gvk schema.GroupVersionKind) scope {
	namespaced, known := apply.Scope(gvk.GroupKind())
	if !known {
		return scope{}
	}
	return scope{true, apply.GuessResource(gvk), namespaced}
}
