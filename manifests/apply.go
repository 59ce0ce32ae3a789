package manifests

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/poll"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const establishTimeout = time.Minute

func (s execution) apply(ctx context.Context, manifests []Manifest) error {
	manifests, err := Resolve(ctx, s.Client, manifests, s.opts)
	if err != nil {
		return err
	}
	// The server judges all that it can before the first write. An object whose
	// CRD is among the manifests has to wait for that.
	entries, defined := make([]workflow.Entry, len(manifests)), crdScopes(manifests)
	var problems []error
	for i, m := range manifests {
		if !defined[m.Object.GroupVersionKind().GroupKind()].known {
			entries[i], err = s.plan(ctx, m)
			if problems = append(problems, m.blame(err)); err != nil && !isMalformed(err) {
				break
			}
		}
	}
	if err := errors.Join(problems...); err != nil {
		return err
	}

	if err := s.createNamespaces(ctx, manifests); err != nil {
		return err
	}
	for i, m := range manifests {
		if err := m.blame(s.write(ctx, m, entries[i])); err != nil {
			return err
		}
		// All CRDs are sent before the first is waited for.
		if lastCRD := stageOf(m) == crdStage && (i+1 == len(manifests) || stageOf(manifests[i+1]) != crdStage); lastCRD && !s.DryRun {
			for _, crd := range manifests[:i+1] {
				if err := crd.blame(s.awaitEstablished(ctx, crd)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (m Manifest) blame(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", m.Source, err)
}

// createNamespaces makes those that are needed, missing and not among the manifests.
func (s execution) createNamespaces(ctx context.Context, manifests []Manifest) error {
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

func (s execution) awaitEstablished(ctx context.Context, crd Manifest) error {
	if stageOf(crd) != crdStage {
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
