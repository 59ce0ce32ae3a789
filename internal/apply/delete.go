package apply

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
)

// Delete removes an object that was read through source, by the rules of any
// other removal. The caller has checked that nothing needs it.
func (r *Run) Delete(ctx context.Context, source *Source, resource string, live *unstructured.Unstructured) (Result, error) {
	d := Declaration{kind: source.kind(live.GroupVersionKind(), resource, live.GetNamespace() != ""), want: live}
	a := attempt{job: &job{Declaration: d, run: r, seen: true, live: live}, only: live.GetUID(), checked: true}
	err := a.do(ctx)
	return a.result(), err
}

// remove carries out the decision to delete live.
func (a *attempt) remove(ctx context.Context, live Object, c change) (change, error) {
	if a.only != "" && a.only != live.GetUID() {
		return change{action: Kept, note: "it was replaced in the meantime"}, nil
	}
	if crd, ok := live.(*unstructured.Unstructured); ok && a.kind.stage == definitionStage && !a.checked {
		staying, err := a.kind.source.ObjectsOf(ctx, crd, func(key Key, obj Object) bool {
			return obj.GetDeletionTimestamp() == nil && !a.run.Memory.isGone(key)
		})
		if a.verb = "delete"; err != nil {
			return c, fmt.Errorf("cannot tell whether it has objects, which would go with it: %w", err)
		}
		if len(staying) > 0 {
			return change{action: Kept, note: fmt.Sprintf("its objects would go with it, such as %s", staying[0])}, nil
		}
	}
	finalizers := live.GetFinalizers()
	if len(finalizers) > 0 {
		c.note = fmt.Sprintf("it goes once the finalizers %q are done", finalizers)
	}
	if a.run.DryRun {
		a.run.Memory.gone.Store(a.Key(), true)
		return c, nil
	}
	if live.GetDeletionTimestamp() == nil {
		if err := a.delete(ctx, live, c); apierrors.IsNotFound(err) {
			return change{action: Unchanged, note: absentNote}, nil
		} else if err != nil {
			return c, err
		}
		JournalOf(ctx).deleted(a.run.Client, a.Key())
	}
	// A binding or a token that a finalizer holds goes on granting, so it is not yet deleted.
	if a.verb = "delete"; len(finalizers) > 0 && inEffectUntilGone(a.kind.gvk.GroupKind()) {
		a.sent.note = ""
		return c, BeingDeleted(live)
	}
	return c, nil
}

// inEffectUntilGone is true of the kinds that a bootstrap is made of. On others,
// such as a Service or a claim, a finalizer is the usual way of cleaning up.
func inEffectUntilGone(kind schema.GroupKind) bool {
	for _, k := range typedKinds {
		if k.gvk.GroupKind() == kind {
			return true
		}
	}
	return false
}

// delete removes the object only if it is still the one that was read.
func (a *attempt) delete(ctx context.Context, live Object, c change) error {
	// Some kinds, such as Jobs, would otherwise leave their pods behind.
	background := metav1.DeletePropagationBackground
	opts := metav1.DeleteOptions{PropagationPolicy: &background, Preconditions: &metav1.Preconditions{}}
	if uid := live.GetUID(); uid != "" {
		opts.Preconditions.UID = &uid
	}
	if version := live.GetResourceVersion(); version != "" {
		opts.Preconditions.ResourceVersion = &version
	}
	return a.replied("delete", c, live, a.client.delete(ctx, live.GetName(), opts))
}

// ObjectsOf names, sorted, the objects of a live CRD's kind for which counts is true.
func (s *Source) ObjectsOf(ctx context.Context, crd *unstructured.Unstructured, counts func(Key, Object) bool) ([]string, error) {
	definition, version := Defines(crd), ""
	versions, _, _ := unstructured.NestedFieldNoCopy(crd.Object, "spec", "versions")
	list, _ := versions.([]any)
	for _, item := range list {
		// Any served version shows every object, and the stored one needs no conversion.
		if v, _ := item.(fields); v["served"] == true && (version == "" || v["storage"] == true) {
			version, _ = v["name"].(string)
		}
	}
	if version == "" {
		return nil, fmt.Errorf("no version of %s is served", definition.Kind)
	}
	k, names := s.kind(definition.Kind.WithVersion(version), definition.Resource, definition.Namespaced), sets.New[string]()
	err := request.Retry(ctx, func() error {
		return request.EachItem(ctx, k.client(nil, metav1.NamespaceAll).list, func(item runtime.Object) {
			if obj := item.(Object); counts(k.key(obj), obj) {
				names.Insert(k.ref(obj.GetNamespace(), obj.GetName()).String())
			}
		})
	})
	// A CRD that was never established has no objects.
	if apierrors.IsNotFound(err) || apierrors.IsMethodNotSupported(err) {
		err = nil
	}
	return sets.List(names), err
}
