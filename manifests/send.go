package manifests

import (
	"context"
	"encoding/base64"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// write carries out a plan.
func (s execution) write(ctx context.Context, m Manifest, p planned) error {
	if p.Changed() && !s.DryRun {
		if p.fromKubectl {
			// `kubectl apply --server-side` does the same for itself.
			err := s.editManagedFields(ctx, m, func(c apply.Client, live apply.Object) (apply.Object, error) {
				return c.TakeOver(ctx, live, kubectlManager, s.manager)
			})
			if err != nil {
				return err
			}
		}
		stored, err := s.send(ctx, m)
		if err != nil {
			return err
		}
		if p.Action == workflow.Created {
			apply.JournalOf(ctx).Created(s.engine(), m.kind(), stored)
		}
	}
	s.Record(p.Entry)
	return nil
}

func (s execution) send(ctx context.Context, m Manifest, dryRun ...string) (*unstructured.Unstructured, error) {
	return s.patch(ctx, m, func(c apply.Client, obj apply.Object) (apply.Object, error) {
		return c.Apply(ctx, obj, s.manager, dryRun...)
	})
}

// patch has do send m's object, and keeps a Secret's values out of the error.
func (s execution) patch(ctx context.Context, m Manifest, do func(apply.Client, apply.Object) (apply.Object, error)) (_ *unstructured.Unstructured, err error) {
	obj, secrets := m.Object, [][]byte(nil)
	if m.isSecret() {
		obj, secrets, err = withPlainData(m)
		if err != nil {
			return nil, err
		}
	}
	return s.request(ctx, "patch", m, func(c apply.Client) (apply.Object, error) {
		result, err := do(c, obj)
		return result, redact.Error(err, slices.Values(secrets))
	})
}

// editManagedFields calls edit with the object as it is now, and again after a conflict.
func (s execution) editManagedFields(ctx context.Context, m Manifest, edit func(apply.Client, apply.Object) (apply.Object, error)) error {
	_, err := s.request(ctx, "patch", m, func(c apply.Client) (apply.Object, error) {
		live, err := c.Get(ctx, m.Ref.Name)
		if err != nil {
			return nil, err
		}
		return edit(c, live)
	})
	return err
}

// withPlainData returns the Secret with its stringData in data, and its values.
// The server tracks no owner for stringData, so a key taken out of it would stay.
func withPlainData(m Manifest) (*unstructured.Unstructured, [][]byte, error) {
	obj, data := m.Object.DeepCopy(), m.textMap("data")
	for key, value := range m.textMap("stringData") {
		data[key] = base64.StdEncoding.EncodeToString([]byte(value))
	}
	delete(obj.Object, "stringData")
	var values [][]byte
	for key, encoded := range data {
		value, err := base64.StdEncoding.DecodeString(encoded)
		if err != nil {
			return nil, nil, apierrors.NewInvalid(obj.GroupVersionKind().GroupKind(), obj.GetName(), field.ErrorList{field.Forbidden(field.NewPath("data").Key(key), "not base64")})
		}
		values = append(values, value)
	}
	return obj, values, unstructured.SetNestedStringMap(obj.Object, data, "data")
}
