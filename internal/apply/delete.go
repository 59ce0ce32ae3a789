package apply

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Delete removes an object that the caller has read, by the rules of any
// other removal. The caller has checked that nothing needs it.
func (r *Run) Delete(ctx context.Context, k *Kind, live Object) (Result, error) {
	j := job{Declaration: Declaration{Kind: k, want: live}, run: r, seen: true, live: live, checked: true}
	if err := j.do(ctx); err != nil {
		return Result{}, err
	}
	return *j.result, nil
}

// remove carries out the decision to delete live.
func (j *job) remove(ctx context.Context, live Object, c change) (change, error) {
	j.verb = "delete"
	// Only Undo and Delete name a UID.
	if uid := j.want.GetUID(); uid != "" && uid != live.GetUID() {
		return change{action: Kept, note: "it was replaced in the meantime"}, nil
	}
	if j.stage == definitionStage && !j.checked {
		staying, err := j.run.Source.ObjectsOf(ctx, live, func(key Key, obj Object) bool {
			return obj.GetDeletionTimestamp() == nil && !j.run.isGone(key)
		})
		if err != nil {
			return c, fmt.Errorf("cannot tell whether it has objects, which would go with it: %w", err)
		}
		if len(staying) > 0 {
			return change{action: Kept, note: fmt.Sprintf("its objects would go with it, such as %s", staying[0])}, nil
		}
	}
	if !j.run.DryRun && live.GetDeletionTimestamp() == nil {
		if err := j.delete(ctx, live, c); apierrors.IsNotFound(err) {
			return absent, nil
		} else if err != nil {
			return c, err
		}
	}
	j.run.Memory.deleted.Store(j.run.place(j.Key()), j.run.DryRun)

	finalizers := live.GetFinalizers()
	if len(finalizers) == 0 {
		return c, nil
	}
	// A binding or a token that a finalizer holds goes on granting, so it is not yet deleted.
	// On other kinds, such as a Service or a claim, a finalizer is the usual way of cleaning up.
	if _, isBuiltIn := Scope(j.gvk.GroupKind()); isBuiltIn && slices.Contains(bootstrapKinds, j.gvk.Kind) && !j.run.DryRun {
		return c, beingDeleted(live)
	}
	c.note = fmt.Sprintf("it goes once the finalizers %q are done", finalizers)
	return c, nil
}

// ObjectsOf names, sorted, the objects of a live CRD's kind for which counts is true.
func (s *Source) ObjectsOf(ctx context.Context, crd Object, counts func(Key, Object) bool) ([]string, error) {
	definition, version := Defines(crd), ""
	versions, _, _ := unstructured.NestedFieldNoCopy(crd.(*unstructured.Unstructured).Object, "spec", "versions")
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
	k, names := NewKind(definition.Kind.WithVersion(version), definition.Resource, definition.Namespaced), sets.New[string]()
	err := k.Client(nil, s, metav1.NamespaceAll).List(ctx, metav1.ListOptions{}, func(obj Object) {
		if counts(k.key(obj), obj) {
			names.Insert(k.Ref(obj.GetNamespace(), obj.GetName()).String())
		}
	}, nil)
	// A CRD that was never established has no objects.
	if apierrors.IsNotFound(err) || apierrors.IsMethodNotSupported(err) {
		err = nil
	}
	return sets.List(names), err
}
