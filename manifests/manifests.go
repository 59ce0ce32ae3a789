// Package manifests turns an installer's own YAML or JSON into a task, with the
// same report, dry run, owner, undo and removal as any other. It uses the dynamic
// client and server-side apply, as kubectl can. Test it on the bootstraptest
// package, since client-go's dynamic fake cannot apply.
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

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/dynamic"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Errors that a caller may want to explain in its own terms.
var (
	// ErrNoNamespace means that an object or a subject needs a namespace, and [Options.Namespace] is empty.
	ErrNoNamespace = errors.New("no namespace")
	// ErrUnknownScope means that only a server could tell whether a kind is namespaced.
	ErrUnknownScope = errors.New("cannot tell without a server")
)

// managerPrefix starts the field manager of every set of manifests. An object's
// managedFields are thereby the record of the sets that declare it.
const managerPrefix = "karmada-bootstrap/"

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

// Task returns a task that applies the manifests once it is run: namespaces first,
// creating any that are missing, then CRDs, which it waits for, and workloads last. It
// takes over the fields that they set, and drops those that an earlier run under
// the same name set and they no longer do. client must reach the same server as
// the workflow's, and may be nil for rendering.
//
// Its removal keeps an object that a task of another name or owner has applied too.
// It deletes nothing if a pod or pod template that stays needs one of the objects,
// if a CRD has objects that stay, or if it may not look. Its rendering is that of
// [Resolve] with no server, and includes the manifests' own Secrets.
func Task(name string, client dynamic.Interface, manifests []Manifest, opts Options) workflow.Task {
	manifests = copyAll(manifests)
	manager := managerPrefix + name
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
			// With one field manager, each owner would drop the other's fields and labels.
			manager := manager
			if owner := step.Labels[workflow.OwnerLabel]; owner != "" {
				manager += "@" + owner
			}
			return do(execution{step, client, opts, manager}, ctx, manifests)
		}
	}
	objects := func(unknown onUnknown) func() ([]workflow.Object, error) {
		return func() ([]workflow.Object, error) {
			resolved, err := resolve(manifests, opts, noServer, unknown)
			objs := make([]workflow.Object, len(resolved))
			for i, m := range resolved {
				objs[i] = m.Object
			}
			return objs, err
		}
	}
	return workflow.Func(name, with(execution.apply)).WithRemoval(with(execution.remove)).
		WithRender(objects(unknownOffline)).WithDeclared(objects(asWritten))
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

// engine returns the run through which objects are deleted and noted for an undo, as declared ones are.
func (s execution) engine() (*apply.Run, *apply.Source) {
	run := &apply.Run{Client: s.Client, Labels: s.Labels, Removing: true, DryRun: s.DryRun, All: s.All, Memory: &apply.Memory{}}
	return run, apply.Dynamic(s.dynamic, nil)
}

// get returns nil if there is no such object.
func (s execution) get(ctx context.Context, m Manifest) (live *unstructured.Unstructured, err error) {
	err = workflow.Do(ctx, "get", m.Ref, func() (err error) {
		live, err = request.SendOnce(ctx, func(ctx context.Context) (*unstructured.Unstructured, error) {
			return s.resource(m).Get(ctx, m.Ref.Name, metav1.GetOptions{})
		})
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

// Write prints the manifests as YAML documents, with no label added.
func Write(w io.Writer, manifests []Manifest) error {
	var out bytes.Buffer
	for _, m := range manifests {
		if m.Object == nil {
			return m.check()
		}
		doc, err := apply.Marshal(m.Object.Object)
		if err != nil {
			return fmt.Errorf("%s: %w", m.Source, err)
		}
		out.WriteString("---\n")
		out.Write(doc)
	}
	_, err := out.WriteTo(w)
	return err
}
