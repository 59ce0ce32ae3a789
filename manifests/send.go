package manifests

import (
	"context"
	"encoding/base64"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// write carries out a plan.
func (s execution) write(ctx context.Context, m Manifest, p planned) error {
	if p.Changed() && !s.DryRun {
		if p.fromKubectl {
			if err := s.takeOverFromKubectl(ctx, m); err != nil {
				return err
			}
		}
		stored, err := s.send(ctx, m)
		if err != nil {
			return err
		}
		if p.Action == workflow.Created {
			run, source := s.engine()
			apply.JournalOf(ctx).Created(run, source, m.Ref.Resource, stored)
		}
	}
	s.Record(p.Entry)
	return nil
}

func (s execution) send(ctx context.Context, m Manifest, dryRun ...string) (*unstructured.Unstructured, error) {
	return s.request(ctx, m, func(ctx context.Context, obj *unstructured.Unstructured) (*unstructured.Unstructured, error) {
		return s.resource(m).Apply(ctx, m.Ref.Name, obj, metav1.ApplyOptions{FieldManager: s.manager, Force: true, DryRun: dryRun})
	})
}

// request makes a request with m's object, and keeps a Secret's values out of its error.
func (s execution) request(ctx context.Context, m Manifest, do func(context.Context, *unstructured.Unstructured) (*unstructured.Unstructured, error)) (result *unstructured.Unstructured, err error) {
	obj, secrets := m.Object, [][]byte(nil)
	if m.isSecret() {
		if obj, secrets, err = withPlainData(m); err != nil {
			return nil, err
		}
	}
	err = workflow.Do(ctx, "patch", m.Ref, func() (err error) {
		result, err = request.SendOnce(ctx, func(ctx context.Context) (*unstructured.Unstructured, error) { return do(ctx, obj) })
		return redact.Error(err, slices.Values(secrets))
	})
	return result, err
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
