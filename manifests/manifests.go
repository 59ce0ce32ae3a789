// Package manifests turns an installer's own YAML or JSON into a task, with the
// same report, dry run and removal as any other. It uses the dynamic client and
// server-side apply, so it takes every kind, and needs a real server to write.
//
// # Namespaces
//
// A namespaced object goes in its own namespace, else in the install namespace.
// With neither, that is an error before anything is sent. A cluster-scoped
// object never has one.
package manifests

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Manifest is one object, and where it came from.
type Manifest struct {
	Object *unstructured.Unstructured
	// Source starts every error about the object, such as "app.yaml, document 2, line 14".
	Source string
	// Ref is set by Resolve.
	Ref workflow.Ref
}

// Options place the objects, and govern their removal.
type Options struct {
	// Namespace is the install namespace.
	Namespace string
	// MoveAll puts every namespaced object, and every ServiceAccount subject of a
	// binding, in the install namespace, whatever its own says.
	MoveAll bool
	// Force removes objects even if they are in use.
	Force bool
}

// Task returns a task that applies the manifests: namespaces first, creating
// any that are missing, then CRDs, which it waits for, and workloads last. It
// takes over the fields that they set, and drops those that an earlier run under
// the same name set and they no longer do. client must reach the same server as
// the workflow's, and may be nil for rendering.
//
// Its removal deletes nothing if a Secret, ConfigMap or ServiceAccount is still
// needed by a pod or pod template that stays, if a CRD has objects that stay, or
// if it may not look. Its rendering is that of [Resolve] with no server, and
// includes the manifests' own Secrets.
func Task(name string, client dynamic.Interface, manifests []Manifest, opts Options) workflow.Task {
	manifests = copyAll(manifests)
	manager := "karmada-bootstrap/" + name
	if problems := metav1validation.ValidateFieldManager(manager, field.NewPath("name")); len(problems) > 0 {
		return workflow.Invalid(name, problems.ToAggregate())
	}
	// Whatever can be judged with no server stops the whole workflow before its first request.
	if _, err := resolve(manifests, opts, noServer, leaveOut); err != nil {
		return workflow.Invalid(name, err)
	}
	with := func(do func(execution, context.Context, []Manifest) error) func(context.Context, *workflow.Step) error {
		return func(ctx context.Context, step *workflow.Step) error {
			if client == nil {
				return errors.New("the dynamic client is nil")
			}
			return do(execution{step, client, opts, manager}, ctx, manifests)
		}
	}
	return workflow.Func(name, with(execution.apply)).WithRemoval(with(execution.remove)).WithRender(func() ([]workflow.Object, error) {
		resolved, err := Resolve(context.Background(), nil, manifests, opts)
		objs := make([]workflow.Object, len(resolved))
		for i, m := range resolved {
			objs[i] = m.Object
		}
		return objs, err
	})
}

// execution is one run of a Task.
type execution struct {
	*workflow.Step
	dynamic dynamic.Interface
	opts    Options
	manager string
}

func (s execution) resource(m Manifest) dynamic.ResourceInterface {
	return s.dynamic.Resource(m.Object.GroupVersionKind().GroupVersion().WithResource(m.Ref.Resource)).Namespace(m.Ref.Namespace)
}

// get returns nil if there is no such object.
func (s execution) get(ctx context.Context, m Manifest) (live *unstructured.Unstructured, err error) {
	err = workflow.Do(ctx, "get", m.Ref, func() (err error) {
		live, err = s.resource(m).Get(ctx, m.Ref.Name, metav1.GetOptions{})
		return err
	})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return live, err
}

func copyAll(manifests []Manifest) []Manifest {
	manifests = slices.Clone(manifests)
	for i := range manifests {
		manifests[i].Object = manifests[i].Object.DeepCopy()
	}
	return manifests
}

func managed(live *unstructured.Unstructured) bool {
	return live.GetLabels()[workflow.ManagedLabel] == "true"
}

func takenOver(m Manifest, live *unstructured.Unstructured) bool {
	const key = rbacv1.AutoUpdateAnnotationKey
	return m.Ref.Group == rbacv1.GroupName && live.GetAnnotations()[key] == "false" && m.Object.GetAnnotations()[key] != "false"
}

const takenOverNote = "an admin took it over"

// Write prints the manifests as YAML documents, with no label added.
func Write(w io.Writer, manifests []Manifest) error {
	var out bytes.Buffer
	for _, m := range manifests {
		doc, err := yaml.Marshal(m.Object)
		if err != nil {
			return fmt.Errorf("%s: %w", m.Source, err)
		}
		out.WriteString("---\n")
		out.Write(doc)
	}
	_, err := out.WriteTo(w)
	return err
}
