package apply

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
)

// Definition is what a CRD says about its kind.
type Definition struct {
	Kind       schema.GroupKind
	Resource   string
	Namespaced bool
}

// Defines reads a CRD.
func Defines(crd Object) Definition {
	// A CRD that was read or declared has been converted before.
	content, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(crd)
	spec := func(fields ...string) string {
		text, _, _ := unstructured.NestedString(content, append([]string{"spec"}, fields...)...)
		return text
	}
	return Definition{schema.GroupKind{Group: spec("group"), Kind: spec("names", "kind")}, spec("names", "plural"), spec("scope") == "Namespaced"}
}

// Resolve returns the declarations with the resource of each custom kind filled in. It takes that from a
// CRD that the workflow has declared, from the source's mapper, from its server, or else from the kind's name.
func (r *Run) Resolve(ctx context.Context, declared []Declaration) ([]Declaration, error) {
	if !slices.ContainsFunc(declared, Declaration.Custom) {
		return declared, nil
	}
	declared = slices.Clone(declared)
	for _, d := range declared {
		if d.stage == definitionStage {
			definition := Defines(d.want)
			r.Memory.definitions.Store(definition.Kind, definition)
		}
	}
	resolved := map[schema.GroupVersionKind]*Kind{}
	for i, d := range declared {
		if !d.Custom() {
			continue
		}
		if resolved[d.gvk] == nil {
			err := request.Retry(ctx, func() (err error) {
				resolved[d.gvk], err = r.lookUp(ctx, d.Kind)
				return err
			})
			if err != nil {
				return nil, &RequestError{"get", d.Ref(), err}
			}
		}
		if err := resolved[d.gvk].checkScope(d.want); err != nil {
			return nil, fmt.Errorf("%s: %w", d.Ref(), err)
		}
		declared[i].Kind = resolved[d.gvk]
	}
	return declared, nil
}

func (r *Run) lookUp(ctx context.Context, guess *Kind) (*Kind, error) {
	gvk, source := guess.gvk, r.Source
	if stored, ok := r.Memory.definitions.Load(gvk.GroupKind()); ok {
		definition := stored.(Definition)
		return NewKind(gvk, definition.Resource, definition.Namespaced), nil
	}
	if _, known := Scope(gvk.GroupKind()); known || source == nil {
		return guess, nil
	}
	if source.Mapper != nil {
		mapping, err := source.Mapper.RESTMapping(gvk.GroupKind(), gvk.Version)
		if err == nil {
			return NewKind(gvk, mapping.Resource.Resource, mapping.Scope.Name() == meta.RESTScopeNameNamespace), nil
		}
		if !meta.IsNoMatchError(err) {
			return nil, err
		}
	}
	if r.Client == nil || source.discovery == nil {
		return guess, nil
	}
	// The task's server may not be the workflow's, so its own client has to ask.
	reply, err := source.discovery(ctx, gvk.GroupVersion())
	var served metav1.APIResourceList
	if err == nil {
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(reply.Object, &served)
	}
	for _, resource := range served.APIResources {
		if resource.Kind == gvk.Kind && !strings.Contains(resource.Name, "/") {
			return NewKind(gvk, resource.Name, resource.Namespaced), nil
		}
	}
	if apierrors.IsNotFound(err) {
		err = nil
	}
	return guess, err
}
