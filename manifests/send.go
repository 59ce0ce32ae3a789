package manifests

import (
	"context"
	"encoding/base64"
	"errors"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// plan works out what applying m would do, and gives its object the labels that it should have.
func (s execution) plan(ctx context.Context, m Manifest) (workflow.Entry, error) {
	entry := workflow.Entry{Ref: m.Ref, Action: workflow.Created}
	live, err := s.get(ctx, m)
	if err != nil {
		return entry, err
	}
	if live != nil && live.GetDeletionTimestamp() != nil {
		return entry, &workflow.Error{Verb: "patch", Ref: m.Ref, Err: errors.New("it is being deleted; run again once it is gone")}
	}
	// YAML that was exported from a server can have our label, and must not adopt another's object.
	labels := m.textMap("metadata", "labels")
	delete(labels, workflow.ManagedLabel)
	if live == nil || managed(live) {
		own := labels
		labels = maps.Clone(s.Labels)
		maps.Copy(labels, own)
	}
	m.Object.SetLabels(labels)

	// Only the server knows what an apply would change, after defaults and merging.
	next, err := s.send(ctx, m, metav1.DryRunAll)
	if live == nil && !isMalformed(err) {
		// Any other refusal may be for want of a namespace, a role or an account that comes before it.
		return entry, ctx.Err()
	}
	if err != nil {
		return entry, err
	}
	_, setsStatus := m.Object.Object["status"]
	switch entry.Action, entry.Diff = workflow.Updated, diff(live, next, setsStatus); {
	case len(entry.Diff) == 0:
		entry.Action = workflow.Unchanged
	case takenOver(m, live):
		entry.Action, entry.Note = workflow.Kept, takenOverNote
	}
	return entry, nil
}

// isMalformed reports whether the server refused an object for what it is. A
// field that is not in the schema gets a 500.
func isMalformed(err error) bool {
	return apierrors.IsInvalid(err) && !strings.Contains(err.Error(), "denied") || err != nil && strings.Contains(err.Error(), "failed to create typed patch object")
}

// write carries out a planned entry, and plans a zero one first.
func (s execution) write(ctx context.Context, m Manifest, entry workflow.Entry) (err error) {
	if entry.Action == "" {
		entry, err = s.plan(ctx, m)
	}
	if err == nil && entry.Changed() && !s.DryRun {
		_, err = s.send(ctx, m)
	}
	if err == nil {
		s.Record(entry)
	}
	return err
}

func (s execution) send(ctx context.Context, m Manifest, dryRun ...string) (result *unstructured.Unstructured, err error) {
	obj, secrets := m.Object, [][]byte(nil)
	if m.isSecret() {
		if obj, secrets, err = withPlainData(m); err != nil {
			return nil, err
		}
	}
	err = workflow.Do(ctx, "patch", m.Ref, func() (err error) {
		result, err = s.resource(m).Apply(ctx, m.Ref.Name, obj, metav1.ApplyOptions{FieldManager: s.manager, Force: true, DryRun: dryRun})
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
