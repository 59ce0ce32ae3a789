// Package memserver is the in-memory control plane behind bootstraptest.
//
// It imports none of our public packages, so that the tests inside any of them
// can use it through internal/testutil.
package memserver

import (
	"sync"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	k8stesting "k8s.io/client-go/testing"
)

// Options leave parts of a control plane out.
type Options struct {
	NotKarmada, NoBootstrapSigner, NoApprover, NoCSRSigner, NoAnonymous bool
}

// object is typed for a built-in kind, and unstructured for any other. A stored
// one is never changed, so readers share it without the lock.
type object interface {
	metav1.Object
	runtime.Object
}

type user = authenticationv1.UserInfo

// Server is an API server, with the controllers that registration needs. Those
// run inside the request that calls for them, so nothing is ever waited for.
type Server struct {
	opts Options
	ca   func() *authority

	mu        sync.Mutex
	resources map[schema.GroupVersionResource]*resource
	objects   map[schema.GroupResource]map[key]object
	// version is the resource version of the last event in history.
	version int
	history []event
	// changed is closed and replaced at each event.
	changed chan struct{}
	// signed is the last cluster-info that the signer itself wrote.
	signed *corev1.ConfigMap

	reactors []k8stesting.Reactor
	actions  []k8stesting.Action
}

type key struct{ namespace, name string }

func keyOf(obj object) key { return key{obj.GetNamespace(), obj.GetName()} }

// New returns a control plane that holds only what Kubernetes itself makes.
func New(opts Options) *Server {
	s := &Server{
		opts: opts, ca: sync.OnceValue(newAuthority), resources: servedResources(!opts.NotKarmada),
		objects: map[schema.GroupResource]map[key]object{}, changed: make(chan struct{}),
	}
	for _, name := range []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic, corev1.NamespaceNodeLease} {
		s.seed(namespaces, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	s.seedRBAC()
	return s
}

func (s *Server) seed(resource schema.GroupResource, obj object) {
	// As an apply it gets no managed fields, which would take longer than all the rest of New.
	must(s.create(&request{resource: s.resources[resource.WithVersion("v1")], user: admin, object: obj, patchType: types.ApplyPatchType}))
}

// must is for errors that only a fault in this package or in the system's randomness can cause.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// do serves any request for a resource but a watch.
func (s *Server) do(r *request) (runtime.Object, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !r.resource.serves(r.verb, r.subresource) || r.verb == "create" && r.resource.namespaced && r.namespace == "" {
		return nil, apierrors.NewMethodNotSupported(r.resource.GroupResource(), r.verb)
	}
	switch r.verb {
	case "get":
		return s.get(r)
	case "list":
		return s.list(r)
	case "create":
		if r.resource.review {
			return s.review(r)
		}
		return s.create(r)
	case "update":
		return s.update(r)
	case "patch":
		return s.patch(r)
	case "delete":
		return s.delete(r)
	default:
		return s.deleteCollection(r), nil
	}
}

// react runs the controllers for a change that was just stored.
func (s *Server) react(e event) {
	switch e.resource {
	case configMaps, secrets:
		s.signClusterInfo(e)
	case csrs:
		s.handleCSR(e)
	case crds:
		s.serveCRD(e)
	}
}
