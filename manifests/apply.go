package manifests

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const establishTimeout = time.Minute

func (s execution) apply(ctx context.Context, manifests []Manifest) error {
	manifests, err := Resolve(ctx, s.Client, manifests, s.opts)
	if err != nil {
		return err
	}
	missing, err := s.missingNamespaces(ctx, manifests)
	if err != nil {
		return err
	}
	// The server judges all that it can before the first write. An object whose
	// CRD is among the manifests has to wait for that.
	plans, defined := make([]planned, len(manifests)), crdScopes(manifests)
	var found problems
	for i, m := range manifests {
		if !defined[m.Object.GroupVersionKind().GroupKind()].known {
			plans[i], err = s.plan(ctx, m, slices.Contains(missing, m.Ref.Namespace))
			found.add(m.blame(err))
			if found.stopped || err != nil && !apply.Malformed(err) {
				break
			}
		}
	}
	if err := found.err(); err != nil {
		return err
	}

	if err := s.createNamespaces(ctx, missing, manifests); err != nil {
		return err
	}
	for i, m := range manifests {
		if plans[i].Action == "" {
			plans[i], err = s.plan(ctx, m, s.DryRun && slices.Contains(missing, m.Ref.Namespace))
			if err != nil {
				return m.blame(err)
			}
		}
		if err := s.write(ctx, m, plans[i]); err != nil {
			return m.blame(err)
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

// missingNamespaces returns the namespaces that the objects go in and that do not exist.
func (s execution) missingNamespaces(ctx context.Context, manifests []Manifest) ([]string, error) {
	var missing []string
	asked := map[string]bool{"": true}
	for _, m := range manifests {
		name := m.Ref.Namespace
		if asked[name] {
			continue
		}
		asked[name] = true
		_, err := api.Get[*corev1.Namespace](ctx, s.Client, "", name)
		// A caller confined to one namespace may not read it, and can still work in it.
		if apierrors.IsNotFound(err) {
			missing = append(missing, name)
		} else if err != nil && !apierrors.IsForbidden(err) {
			return nil, err
		}
	}
	return missing, nil
}

// createNamespaces makes the missing namespaces that are not among the manifests.
func (s execution) createNamespaces(ctx context.Context, missing []string, manifests []Manifest) error {
	for _, name := range missing {
		if slices.ContainsFunc(manifests, func(m Manifest) bool { return stageOf(m) == namespaceStage && m.Ref.Name == name }) {
			continue
		}
		if _, err := s.Run(ctx, []workflow.Task{workflow.Objects("namespace", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})}); err != nil {
			return err
		}
	}
	return nil
}

func (s execution) awaitEstablished(ctx context.Context, crd Manifest) error {
	if stageOf(crd) != crdStage {
		return nil
	}
	return request.Poll(ctx, establishTimeout, func(ctx context.Context) error {
		live, err := s.get(ctx, crd)
		if err != nil || live == nil {
			return request.Stop(cmp.Or(err, fmt.Errorf("%s was deleted", crd.Ref)))
		}
		var parsed struct {
			Status struct {
				Conditions []metav1.Condition `json:"conditions"`
			} `json:"status"`
		}
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(live.Object, &parsed); err != nil {
			return request.Stop(err)
		}
		conditions := parsed.Status.Conditions
		if names := meta.FindStatusCondition(conditions, "NamesAccepted"); names != nil && names.Status == metav1.ConditionFalse {
			return request.Stop(fmt.Errorf("%s cannot be established: %s", crd.Ref, names.Message))
		}
		if !meta.IsStatusConditionTrue(conditions, "Established") {
			return fmt.Errorf("%s is not established", crd.Ref)
		}
		return nil
	})
}
