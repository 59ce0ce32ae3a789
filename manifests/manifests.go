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
//
// A ServiceAccount subject with no namespace gets its RoleBinding's, or else the install
// namespace. Namespaces in other fields, such as a webhook's Service, are never changed.
// A missing namespace is created, and never deleted.
//
// # Input
//
// Files mean what they do to kubectl, but a repeated key is an error, and text that is not
// UTF-8 is allowed only in comments. Beside the limits of [Read] and [ReadFiles], there may be
// 50,000 documents, and 100,000 entries in folders. For a kustomization, read the output
// of `kubectl kustomize`. The server judges each object before the first write, unless its
// CRD is in the input. A CRD must be established within a minute.
//
// # Sets
//
// A set is known by its task's name and its run's owner, so two sets that share an object
// need different names. A field is dropped when no set declares it, also one that plain
// `kubectl apply` set. An object that is taken out of the manifests stays. A removal takes
// its set off a shared object, which needs the right to patch, and the last set deletes it.
//
// # What is in use
//
// A removal deletes nothing at all, and names the user, if one of its objects is:
//
//   - a Secret, ConfigMap, ServiceAccount, claim, claim template, or a priority, runtime or
//     storage class, that a surviving pod or pod template needs;
//   - the claim of a surviving StatefulSet's replica, even one that is scaled away;
//   - the owner of such an object, the account of a needed token, or the volume of a needed claim;
//   - a CRD that has other objects.
//
// It also stops if it may not look in a namespace where it would delete anything. For a
// volume or a class, that is every namespace. Optional references, finished pods and Jobs,
// and a Deployment's old ReplicaSets do not count. It sees a pod template inside a custom
// resource only through its running pods, and nothing that a pod uses without naming it.
package manifests

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/dynamic"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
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
	source := apply.Dynamic(client, nil)
	// Every plan rests on a dry run, so the client has to be a real one.
	source.MaybeFake = false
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
			return do(execution{step, source, opts, manager}, ctx, manifests)
		}
	}
	return workflow.Func(name, with(execution.apply), declared(name, manifests, opts)...).WithRemoval(with(execution.remove))
}

// declared returns a task for each manifest, which keeps them in their order.
func declared(name string, manifests []Manifest, opts Options) []workflow.Task {
	// A kind whose scope only a server knows can be run, and cannot be rendered.
	resolved, unknownErr := resolve(manifests, opts, noServer, unknownOffline)
	var refuse func(_, _ apply.Verbatim) ([]string, error)
	if unknownErr != nil {
		refuse = func(_, _ apply.Verbatim) ([]string, error) { return nil, unknownErr }
		// Any other problem is reported by the run, which has the server's word on each kind.
		resolved, _ = resolve(manifests, opts, noServer, asWritten)
	}
	tasks := []workflow.Task{workflow.Objects(name)}
	for _, m := range resolved {
		tasks = append(tasks, workflow.ObjectWithRule(name, apply.Verbatim{Unstructured: m.Object}, refuse))
	}
	return tasks
}

// execution is one run of a Task.
type execution struct {
	*workflow.Step
	source  *apply.Source
	opts    Options
	manager string
}

func (m Manifest) kind() *apply.Kind {
	return apply.NewKind(m.Object.GroupVersionKind(), m.Ref.Resource, m.Ref.Namespace != "")
}

// request has do make a request for m's object, and retries it.
func (s execution) request(ctx context.Context, verb string, m Manifest, do func(apply.Client) (apply.Object, error)) (result *unstructured.Unstructured, err error) {
	err = workflow.Do(ctx, verb, m.Ref, func() error {
		obj, err := do(m.kind().Client(nil, s.source, m.Ref.Namespace))
		result, _ = obj.(*unstructured.Unstructured)
		return err
	})
	return result, err
}

// engine returns the run through which objects are deleted and noted for an undo, as declared ones are.
func (s execution) engine() apply.Run {
	return apply.Run{Source: s.source, Labels: s.Labels, Removing: true, DryRun: s.DryRun, All: s.All, Memory: &apply.Memory{}}
}

// get returns nil if there is no such object.
func (s execution) get(ctx context.Context, m Manifest) (*unstructured.Unstructured, error) {
	live, err := s.request(ctx, "get", m, func(c apply.Client) (apply.Object, error) { return c.Get(ctx, m.Ref.Name) })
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
