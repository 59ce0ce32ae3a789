package manifests

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Resolve returns copies of the manifests, each in its namespace and with its
// Ref, in the order in which they are applied. Its error has the first 20 problems.
//
// It asks the server which kinds are namespaced. With a nil client it knows
// Kubernetes's own kinds and those whose CRDs are among the manifests, and takes
// any other to be namespaced if the object names a namespace; its Ref then has no Resource.
func Resolve(ctx context.Context, client kubernetes.Interface, manifests []Manifest, opts Options) ([]Manifest, error) {
	if client != nil {
		return resolve(manifests, opts, serverScopes(ctx, client), unknownToServer)
	}
	return resolve(manifests, opts, noServer, unknownOffline)
}

// An onUnknown places an object of an unknown kind, or refuses it. With a zero scope and no error it is left out.
type onUnknown func(Manifest, Options) (scope, error)

func noServer(gvk schema.GroupVersionKind) (scope, error) { return offlineScope(gvk), nil }

func leaveOut(Manifest, Options) (scope, error) { return scope{}, nil }

func asWritten(m Manifest, _ Options) (scope, error) {
	return scope{known: true, namespaced: m.Object.GetNamespace() != ""}, nil
}

func unknownOffline(m Manifest, _ Options) (scope, error) {
	if m.Object.GetNamespace() == "" {
		return scope{}, fmt.Errorf("%w whether the kind %q is namespaced; check its spelling, or add its CRD", ErrUnknownScope, m.Object.GetKind())
	}
	return scope{known: true, namespaced: true}, nil
}

func unknownToServer(m Manifest, opts Options) (scope, error) {
	gvk := m.Object.GroupVersionKind()
	ref := workflow.Ref{Group: gvk.Group, Resource: apply.GuessResource(gvk), Kind: gvk.Kind, Namespace: cmp.Or(m.Object.GetNamespace(), opts.Namespace), Name: m.Object.GetName()}
	return scope{}, &workflow.Error{Verb: "patch", Ref: ref, Err: fmt.Errorf(
		"unknown kind: the server has no %s in %s; check the spelling, or install its CRD first", gvk.Kind, gvk.GroupVersion())}
}

func resolve(manifests []Manifest, opts Options, lookUp func(schema.GroupVersionKind) (scope, error), unknown onUnknown) ([]Manifest, error) {
	var (
		placed []Manifest
		found  problems
		err    error
	)
	found.add(opts.check())
	for _, m := range manifests {
		found.add(m.check())
	}
	if err := found.err(); err != nil {
		return nil, err
	}
	manifests = copyAll(manifests)
	defined, seen := crdScopes(manifests), map[workflow.Ref]Manifest{}
	for _, m := range manifests {
		gvk := m.Object.GroupVersionKind()
		s, isDefined := defined[gvk.GroupKind()]
		if !isDefined {
			s, err = lookUp(gvk)
			if err != nil {
				return nil, err
			}
		}
		err = nil
		if !s.known {
			s, err = unknown(m, opts)
			if err == nil && !s.known {
				continue
			}
		}
		if err == nil {
			err = m.place(s, opts)
		}
		switch first, repeated := seen[m.Ref]; {
		case err != nil:
			found.add(fmt.Errorf("%s: %w", m.Source, err))
		case !repeated:
			seen[m.Ref], placed = m, append(placed, m)
		case !equality.Semantic.DeepEqual(first.Object, m.Object):
			found.add(fmt.Errorf("%s: %s is also in %s, with different content", m.Source, m.Ref, first.Source))
		}
	}
	if err := found.err(); err != nil {
		return nil, err
	}
	slices.SortStableFunc(placed, func(a, b Manifest) int { return int(stageOf(a) - stageOf(b)) })
	return placed, nil
}

func (o Options) check() error {
	if o.Namespace == "" && o.MoveAll {
		return errors.New("install namespace: missing, and everything is to be moved there")
	}
	return dnslabel.CheckOptional("install namespace", o.Namespace)
}

// choose is the one rule for namespaces.
func (o Options) choose(own string) string {
	if o.MoveAll {
		return o.Namespace
	}
	return cmp.Or(own, o.Namespace)
}

func (m *Manifest) place(s scope, opts Options) error {
	obj, namespace := m.Object, ""
	if s.namespaced {
		namespace = opts.choose(obj.GetNamespace())
		if namespace == "" {
			return fmt.Errorf("%s %q has %w; give it one, or give an install namespace", obj.GetKind(), obj.GetName(), ErrNoNamespace)
		}
	}
	obj.SetNamespace(namespace)
	m.Ref = workflow.Ref{Group: obj.GroupVersionKind().Group, Resource: s.resource, Kind: obj.GetKind(), Namespace: namespace, Name: obj.GetName()}
	// What `kubectl get -o yaml` adds belongs to another object, and apply refuses some of it.
	for _, field := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"} {
		unstructured.RemoveNestedField(obj.Object, "metadata", field)
	}
	// In a custom kind, status can be ordinary data.
	if offlineScope(obj.GroupVersionKind()).known {
		delete(obj.Object, "status")
	}
	// The rules of an aggregated role are its controller's, and applying "rules: []" would empty them.
	if m.Ref.Group == rbacv1.GroupName && obj.Object["aggregationRule"] != nil {
		delete(obj.Object, "rules")
	}
	if problems := rest.IsValidPathSegmentName(m.Ref.Name); len(problems) > 0 {
		return fmt.Errorf("metadata.name %q: %s", m.Ref.Name, problems[0])
	}
	return cmp.Or(dnslabel.CheckOptional("metadata.namespace", namespace), m.placeSubjects(opts))
}

func (m *Manifest) placeSubjects(opts Options) error {
	if m.Ref.Group != rbacv1.GroupName {
		return nil
	}
	// any is how Unstructured holds them.
	subjects, _ := m.Object.Object["subjects"].([]any)
	for _, item := range subjects {
		subject, _ := item.(map[string]any)
		if subject["kind"] != rbacv1.ServiceAccountKind {
			continue
		}
		// In a RoleBinding, a subject with no namespace has the binding's.
		own, _ := subject["namespace"].(string)
		subject["namespace"] = opts.choose(cmp.Or(own, m.Ref.Namespace))
		if subject["namespace"] == "" {
			return fmt.Errorf("%s names the ServiceAccount %q with %w; give it one, or give an install namespace", m.Ref, subject["name"], ErrNoNamespace)
		}
	}
	return nil
}

type stage int

const (
	namespaceStage stage = iota
	crdStage
	// supportStage is for what pods and bindings refer to.
	supportStage
	bindingStage
	otherStage
)

func stageOf(m Manifest) stage {
	switch m.Ref.Group + "/" + m.Ref.Resource {
	case "/namespaces":
		return namespaceStage
	case apply.CRDKind.Group + "/customresourcedefinitions":
		return crdStage
	case "/serviceaccounts", "/configmaps", "/secrets", rbacv1.GroupName + "/roles", rbacv1.GroupName + "/clusterroles":
		// The token controller deletes a token whose account is not there yet.
		if m.Object.Object["type"] == string(corev1.SecretTypeServiceAccountToken) {
			return bindingStage
		}
		return supportStage
	case rbacv1.GroupName + "/rolebindings", rbacv1.GroupName + "/clusterrolebindings":
		return bindingStage
	}
	return otherStage
}
