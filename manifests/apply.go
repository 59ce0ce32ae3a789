package manifests

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/poll"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	fieldManager     = "karmada-bootstrap"
	establishTimeout = time.Minute
)

func (s session) apply(ctx context.Context, manifests []Manifest) error {
	manifests, err := Resolve(ctx, s.Client, manifests, s.opts)
	if err != nil {
		return err
	}
	if err := s.createNamespaces(ctx, manifests); err != nil {
		return err
	}
	each := func(manifests []Manifest, do func(context.Context, Manifest) error) {
		for _, m := range manifests {
			if err == nil {
				if err = do(ctx, m); err != nil {
					err = fmt.Errorf("%s: %w", m.Source, err)
				}
			}
		}
	}
	rest, _ := slices.BinarySearchFunc(manifests, supportStage, func(m Manifest, s stage) int { return int(stageOf(m) - s) })
	each(manifests[:rest], s.applyOne)
	each(manifests[:rest], s.awaitEstablished)
	each(manifests[rest:], s.applyOne)
	return err
}

// createNamespaces makes those that are needed, missing and not among the manifests.
func (s session) createNamespaces(ctx context.Context, manifests []Manifest) error {
	settled := map[string]bool{"": true}
	for _, m := range manifests {
		if stageOf(m) == namespaceStage {
			settled[m.Ref.Name] = true
		}
		name := m.Ref.Namespace
		if settled[name] {
			continue
		}
		settled[name] = true
		err := workflow.Do(ctx, "get", workflow.Ref{Resource: "namespaces", Kind: "Namespace", Name: name}, func() error {
			_, err := s.Client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
			return err
		})
		if apierrors.IsNotFound(err) {
			_, err = s.Run(ctx, []workflow.Task{workflow.Objects("namespace", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})})
		} else if apierrors.IsForbidden(err) {
			// A caller confined to one namespace may not read it, and can still work in it.
			err = nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s session) applyOne(ctx context.Context, m Manifest) error {
	live, err := s.get(ctx, m)
	if err != nil {
		return err
	}
	if live == nil || managed(live) {
		labels := maps.Clone(s.Labels)
		own, _, _ := unstructured.NestedNullCoercingStringMap(m.Object.Object, "metadata", "labels")
		maps.Copy(labels, own)
		m.Object.SetLabels(labels)
	}
	entry := workflow.Entry{Ref: m.Ref, Action: workflow.Created}
	if live != nil {
		if live.GetDeletionTimestamp() != nil {
			return &workflow.Error{Verb: "patch", Ref: m.Ref, Err: errors.New("it is being deleted; run again once it is gone")}
		}
		// Only the server knows what an apply would change, after defaults and merging.
		next, err := s.send(ctx, m, metav1.DryRunAll)
		if err != nil {
			return err
		}
		switch entry.Action, entry.Diff = workflow.Updated, diff(live, next); {
		case len(entry.Diff) == 0:
			entry.Action = workflow.Unchanged
		case takenOver(m, live):
			entry.Action, entry.Note = workflow.Kept, takenOverNote
		}
	}
	if entry.Changed() && !s.DryRun {
		if _, err := s.send(ctx, m); err != nil {
			return err
		}
	}
	s.Record(entry)
	return nil
}

func (s session) send(ctx context.Context, m Manifest, dryRun ...string) (result *unstructured.Unstructured, err error) {
	err = workflow.Do(ctx, "patch", m.Ref, func() (err error) {
		result, err = s.resource(m).Apply(ctx, m.Ref.Name, m.Object, metav1.ApplyOptions{FieldManager: fieldManager, Force: true, DryRun: dryRun})
		return redact.Error(err, slices.Values(secretValues(m)))
	})
	return result, err
}

func secretValues(m Manifest) [][]byte {
	var values [][]byte
	if m.Ref.Group == "" && m.Ref.Resource == "secrets" {
		for _, field := range []string{"data", "stringData"} {
			// any, since a value that is wrongly a number is just what the server would quote.
			data, _ := m.Object.Object[field].(map[string]any)
			for _, value := range data {
				decoded, _ := base64.StdEncoding.DecodeString(fmt.Sprint(value))
				values = append(values, fmt.Append(nil, value), decoded)
			}
		}
	}
	return values
}

func (s session) awaitEstablished(ctx context.Context, crd Manifest) error {
	if stageOf(crd) != crdStage || s.DryRun {
		return nil
	}
	return poll.Until(ctx, establishTimeout, func(ctx context.Context) error {
		live, err := s.get(ctx, crd)
		if err != nil || live == nil {
			return poll.Stop(cmp.Or(err, fmt.Errorf("%s was deleted", crd.Ref)))
		}
		var parsed struct {
			Status struct {
				Conditions []metav1.Condition `json:"conditions"`
			} `json:"status"`
		}
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(live.Object, &parsed); err != nil {
			return poll.Stop(err)
		}
		conditions := parsed.Status.Conditions
		if names := meta.FindStatusCondition(conditions, "NamesAccepted"); names != nil && names.Status == metav1.ConditionFalse {
			return poll.Stop(fmt.Errorf("%s cannot be established: %s", crd.Ref, names.Message))
		}
		if !meta.IsStatusConditionTrue(conditions, "Established") {
			return fmt.Errorf("%s is not established", crd.Ref)
		}
		return nil
	})
}
