package manifests

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/pages"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/podrefs"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// ErrInUse means that a removal deleted nothing, because something that stays needs one of its objects.
var ErrInUse = errors.New("in use")

func (s session) refuseInUse(ctx context.Context, doomed []target) error {
	going, refs, namespaces := sets.New[types.UID](), sets.New[workflow.Ref](), sets.New[string]()
	for _, t := range doomed {
		going.Insert(t.live.GetUID())
		refs.Insert(t.Ref)
		if t.Ref.Group == "" && slices.Contains([]string{podrefs.Secret, podrefs.ConfigMap, podrefs.ServiceAccount}, t.Ref.Kind) {
			namespaces.Insert(t.Ref.Namespace)
		}
	}
	users := map[workflow.Ref][]string{}
	var err error
	for _, namespace := range sets.List(namespaces) {
		err = cmp.Or(err, s.findPodUsers(ctx, namespace, going, refs, users))
	}
	for _, t := range doomed {
		if err == nil && stageOf(t.Manifest) == crdStage {
			users[t.Ref], err = s.findCustomObjects(ctx, t.live, going)
		}
	}
	if err != nil {
		return fmt.Errorf("nothing was deleted, since there is no telling what is in use (--force deletes without looking): %w", err)
	}

	var refusals []error
	for _, t := range doomed {
		if names := users[t.Ref]; len(names) > 0 {
			const most = 5
			if len(names) > most {
				names = append(names[:most], fmt.Sprintf("%d more", len(names)-most))
			}
			s.Record(workflow.Entry{Ref: t.Ref, Action: workflow.Kept, Note: "in use"})
			refusals = append(refusals, fmt.Errorf("%s is %w by %s", t.Ref, ErrInUse, strings.Join(names, ", ")))
		}
	}
	if len(refusals) > 0 {
		return errors.Join(append(refusals, errors.New("nothing was deleted; remove those users first, or pass --force"))...)
	}
	return nil
}

// findPodUsers adds to users the workloads that stay and need one of refs. It
// adds to going those that the garbage collector will take with their owners.
func (s session) findPodUsers(ctx context.Context, namespace string, going sets.Set[types.UID], refs sets.Set[workflow.Ref], users map[workflow.Ref][]string) error {
	workloads, err := podrefs.List(ctx, s.Client, namespace)
	if err != nil {
		return err
	}
	workloads = slices.DeleteFunc(workloads, func(w podrefs.Workload) bool {
		if len(w.Owners) > 0 && going.HasAll(w.Owners...) {
			going.Insert(w.UID)
		}
		return going.Has(w.UID)
	})
	ref := func(kind, name string) workflow.Ref {
		return workflow.Ref{Resource: strings.ToLower(kind) + "s", Kind: kind, Namespace: namespace, Name: name}
	}
	anAccountGoes := slices.ContainsFunc(refs.UnsortedList(), func(r workflow.Ref) bool { return r == ref(podrefs.ServiceAccount, r.Name) })

	for _, use := range podrefs.Uses(workloads) {
		needed, how := ref(use.Kind, use.Name), use.How
		// A controller deletes an account's token Secrets along with it.
		if use.Kind == podrefs.Secret && anAccountGoes && !refs.Has(needed) {
			account, err := s.accountOf(ctx, needed)
			if err != nil {
				return err
			}
			needed, how = ref(podrefs.ServiceAccount, account), how+", through its token "+use.Name
		}
		if refs.Has(needed) {
			users[needed] = append(users[needed], fmt.Sprintf("%s (%s)", use.Workload, how))
		}
	}
	return nil
}

// accountOf returns the ServiceAccount whose token the Secret is, if it is one.
func (s session) accountOf(ctx context.Context, ref workflow.Ref) (account string, err error) {
	err = workflow.Do(ctx, "get", ref, func() error {
		secret, err := s.Client.CoreV1().Secrets(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
		if err == nil && secret.Type == corev1.SecretTypeServiceAccountToken {
			account = secret.Annotations[corev1.ServiceAccountNameKey]
		}
		return err
	})
	if apierrors.IsNotFound(err) {
		return "", nil
	}
	return account, err
}

// findCustomObjects names the objects that would go with a CRD, and are not meant to.
func (s session) findCustomObjects(ctx context.Context, crd *unstructured.Unstructured, going sets.Set[types.UID]) ([]string, error) {
	kind, defined := definedBy(crd)
	versions, _, _ := unstructured.NestedStringSlice(crd.Object, "status", "storedVersions")
	ref, names := workflow.Ref{Group: kind.Group, Resource: defined.resource, Kind: kind.Kind}, sets.New[string]()
	if len(versions) == 0 {
		return nil, nil
	}
	resource := schema.GroupVersionResource{Group: kind.Group, Version: versions[len(versions)-1], Resource: defined.resource}
	err := workflow.Do(ctx, "list", ref, func() error {
		return pages.EachItem(ctx, s.dynamic.Resource(resource).List, func(item runtime.Object) {
			if obj := item.(workflow.Object); !going.Has(obj.GetUID()) {
				names.Insert(workflow.Ref{Kind: kind.Kind, Namespace: obj.GetNamespace(), Name: obj.GetName()}.String())
			}
		})
	})
	return sets.List(names), err
}
