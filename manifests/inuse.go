package manifests

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/podrefs"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Errors of a removal that deleted nothing. [Options.Force] skips the check that returns them.
var (
	// ErrInUse means that something that stays needs one of the objects.
	ErrInUse = errors.New("in use")
	// ErrMayBeInUse means that the check itself failed, as it does for a caller who may not list workloads.
	ErrMayBeInUse = errors.New("it is unknown what is in use")
)

// removal is what is about to go, and who would miss it.
type removal struct {
	execution
	// going maps all that will be deleted, by us or by the garbage collector, to the object of ours that takes it.
	going map[types.UID]workflow.Ref
	refs  sets.Set[workflow.Ref]
	users map[workflow.Ref][]string
}

func (s execution) refuseInUse(ctx context.Context, toDelete []target) error {
	r := removal{s, map[types.UID]workflow.Ref{}, sets.New[workflow.Ref](), map[workflow.Ref][]string{}}
	// Any object can own a Secret, so every namespace is looked at.
	namespaces := sets.New[string]()
	for _, t := range toDelete {
		r.going[t.live.GetUID()] = t.Ref
		r.refs.Insert(t.Ref)
		if t.Ref.Namespace != "" || podrefs.ClusterWide(t.Ref.Kind) {
			namespaces.Insert(t.Ref.Namespace)
		}
	}
	if namespaces.Has(metav1.NamespaceAll) {
		namespaces = sets.New(metav1.NamespaceAll)
	}
	var err error
	for _, namespace := range sets.List(namespaces) {
		if err == nil {
			err = r.findPodUsers(ctx, namespace)
		}
	}
	for _, t := range toDelete {
		if err == nil && stageOf(t.Manifest) == crdStage {
			r.users[t.Ref], err = r.findCustomObjects(ctx, t.live)
		}
	}
	if err != nil {
		return fmt.Errorf("nothing was deleted, since %w: %w", ErrMayBeInUse, err)
	}

	var refusals []error
	for _, t := range toDelete {
		if names := r.users[t.Ref]; len(names) > 0 {
			const most = 5
			if len(names) > most {
				names = append(names[:most], fmt.Sprintf("%d more", len(names)-most))
			}
			s.Record(workflow.Entry{Ref: t.Ref, Action: workflow.Kept, Note: "in use"})
			refusals = append(refusals, fmt.Errorf("%s is %w by %s", t.Ref, ErrInUse, strings.Join(names, ", ")))
		}
	}
	if len(refusals) > 0 {
		return errors.Join(append(refusals, errors.New("nothing was deleted; remove those users first"))...)
	}
	return nil
}

// findPodUsers notes the workloads that stay, and need something that goes.
func (r removal) findPodUsers(ctx context.Context, namespace string) error {
	workloads, err := podrefs.List(ctx, r.Client, namespace)
	if err != nil {
		return err
	}
	workloads = slices.DeleteFunc(workloads, func(w podrefs.Workload) bool {
		if by, goes := r.takenWith(w.Owners); goes {
			r.going[w.UID] = by
		}
		_, goes := r.going[w.UID]
		return goes
	})
	// A StatefulSet comes back to the claims of replicas that it does not run now.
	for _, w := range workloads {
		for ref := range r.refs {
			if w.Claims(ref) {
				r.users[ref] = append(r.users[ref], fmt.Sprintf("%s (volumeClaimTemplates)", w.Ref))
			}
		}
	}
	takenBy := map[workflow.Ref]workflow.Ref{}
	for _, use := range podrefs.Uses(workloads) {
		needed, how := use.Needed(), use.How
		by, known := takenBy[needed]
		if !known {
			by, err = r.whatTakes(ctx, needed)
			if err != nil {
				return err
			}
			takenBy[needed] = by
		}
		if by != needed {
			how += fmt.Sprintf(", through its %s %s", use.Kind, use.Name)
		}
		r.users[by] = append(r.users[by], fmt.Sprintf("%s (%s)", use.Workload, how))
	}
	return nil
}

// whatTakes returns the object whose deletion would end the needed one, if there is any.
func (r removal) whatTakes(ctx context.Context, needed workflow.Ref) (workflow.Ref, error) {
	if r.refs.Has(needed) {
		return needed, nil
	}
	obj, err := podrefs.Get(ctx, r.Client, needed)
	if apierrors.IsNotFound(err) {
		return workflow.Ref{}, nil
	}
	if err != nil {
		return workflow.Ref{}, err
	}
	if behind := podrefs.Behind(obj); r.refs.Has(behind) {
		return behind, nil
	}
	by, _ := r.takenWith(podrefs.Owners(obj))
	return by, nil
}

// takenWith reports whether an object with these owners goes, which it does when all of them do.
func (r removal) takenWith(owners []types.UID) (by workflow.Ref, goes bool) {
	for _, owner := range owners {
		by, goes = r.going[owner]
		if !goes {
			break
		}
	}
	return by, goes
}

// findCustomObjects names the objects that would go with a CRD, and are not meant to.
func (r removal) findCustomObjects(ctx context.Context, crd *unstructured.Unstructured) ([]string, error) {
	names, err := r.source.ObjectsOf(ctx, crd, func(_ apply.Key, obj apply.Object) bool { return r.going[obj.GetUID()] == workflow.Ref{} })
	if err != nil {
		d := apply.Defines(crd)
		return nil, &workflow.Error{Verb: "list", Ref: workflow.Ref{Group: d.Kind.Group, Resource: d.Resource, Kind: d.Kind.Kind}, Err: err}
	}
	return names, nil
}
