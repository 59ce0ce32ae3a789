package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
)

// Definition is what a CRD says about its kind.
type Definition struct {
	Kind       schema.GroupKind
	Resource   string
	Namespaced bool
}

// Defines reads a CRD.
func Defines(crd *unstructured.Unstructured) Definition {
	spec := func(fields ...string) string {
		text, _, _ := unstructured.NestedString(crd.Object, append([]string{"spec"}, fields...)...)
		return text
	}
	return Definition{schema.GroupKind{Group: spec("group"), Kind: spec("names", "kind")}, spec("names", "plural"), spec("scope") == "Namespaced"}
}

// GuessResource returns the usual plural of a kind. It is exact for built-in kinds.
func GuessResource(gvk schema.GroupVersionKind) string {
	singular := strings.ToLower(gvk.Kind)
	hasSuffix := func(suffix string) bool { return strings.HasSuffix(singular, suffix) }
	switch {
	case slices.ContainsFunc([]string{"ay", "ey", "oy"}, hasSuffix):
		return singular + "s"
	case slices.ContainsFunc([]string{"x", "ch", "sh"}, hasSuffix):
		return singular + "es"
	}
	plural, _ := meta.UnsafeGuessKindToResource(gvk)
	return plural.Resource
}

// Resolve returns the declarations with the resource of each custom kind filled
// in. It takes that from a CRD that memory has seen declared, from the source's
// mapper, from the server if client is not nil, or else from the kind's name.
func Resolve(ctx context.Context, client kubernetes.Interface, memory *Memory, declared []Declaration) ([]Declaration, error) {
	if !slices.ContainsFunc(declared, Declaration.Custom) {
		return declared, nil
	}
	declared = slices.Clone(declared)
	for _, d := range declared {
		if d.kind.stage == definitionStage {
			definition := Defines(d.want.(*unstructured.Unstructured))
			memory.definitions.Store(definition.Kind, definition)
		}
	}
	resolved := map[schema.GroupVersionKind]*kind{}
	for i, d := range declared {
		if !d.Custom() {
			continue
		}
		k := resolved[d.kind.gvk]
		if k == nil {
			definition, err := d.kind.lookUp(ctx, client, memory)
			if err != nil {
				return nil, &RequestError{"get", d.Ref(), err}
			}
			k = d.kind.source.kind(d.kind.gvk, definition.Resource, definition.Namespaced)
			resolved[k.gvk] = k
		}
		if err := k.checkScope(d.want); err != nil {
			return nil, fmt.Errorf("%s: %w", d.Ref(), err)
		}
		declared[i].kind = k
	}
	return declared, nil
}

func (k *kind) lookUp(ctx context.Context, client kubernetes.Interface, memory *Memory) (Definition, error) {
	found := Definition{k.gvk.GroupKind(), k.resource, k.namespaced}
	if found.Kind == crdKind || found.Kind == apiServiceKind {
		return found, nil
	}
	if definition, ok := memory.definitions.Load(found.Kind); ok {
		return definition.(Definition), nil
	}
	if k.source != nil && k.source.Mapper != nil {
		var mapping *meta.RESTMapping
		err := request.Retry(ctx, func() (err error) {
			mapping, err = k.source.Mapper.RESTMapping(found.Kind, k.gvk.Version)
			return err
		})
		if err == nil {
			return Definition{found.Kind, mapping.Resource.Resource, mapping.Scope.Name() == meta.RESTScopeNameNamespace}, nil
		}
		if !meta.IsNoMatchError(err) {
			return found, err
		}
	}
	if client == nil {
		return found, nil
	}
	resources, err := Served(ctx, client, k.gvk.GroupVersion())
	for _, r := range resources {
		if r.Kind == k.gvk.Kind && !strings.Contains(r.Name, "/") {
			return Definition{found.Kind, r.Name, r.Namespaced}, nil
		}
	}
	return found, err
}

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
