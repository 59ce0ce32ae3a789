package memserver

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	k8stesting "k8s.io/client-go/testing"
)

// PrependReactor is that of a fake clientset.
func (s *Server) PrependReactor(verb, resource string, reaction k8stesting.ReactionFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reactors = append([]k8stesting.Reactor{&k8stesting.SimpleReactor{Verb: verb, Resource: resource, Reaction: reaction}}, s.reactors...)
}

// Actions returns the authorized requests for resources since ClearActions.
func (s *Server) Actions() []k8stesting.Action {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.actions)
}

// ClearActions forgets the requests so far.
func (s *Server) ClearActions() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.actions = nil
}

// invokeReactors holds no lock while a reactor runs, so that one may use the server.
func (s *Server) invokeReactors(r *request) (handled bool, reply runtime.Object, err error) {
	action := r.action()
	s.mu.Lock()
	s.actions = append(s.actions, action.DeepCopy())
	reactors := s.reactors
	s.mu.Unlock()
	for _, reactor := range reactors {
		if reactor.Handles(action) {
			handled, reply, err = reactor.React(action)
			if handled {
				return true, reply, err
			}
		}
	}
	return false, nil, nil
}

func (r *request) action() k8stesting.Action {
	var dryRun []string
	if r.dryRun {
		dryRun = []string{metav1.DryRunAll}
	}
	gvr := r.resource.GroupVersionResource
	switch r.verb {
	case "list":
		return k8stesting.NewListActionWithOptions(gvr, r.resource.gvk(), r.namespace, r.listOptions)
	case "watch":
		return k8stesting.NewWatchActionWithOptions(gvr, r.namespace, r.listOptions)
	case "create":
		return k8stesting.NewCreateSubresourceActionWithOptions(gvr, r.name, r.subresource, r.namespace, r.object, metav1.CreateOptions{DryRun: dryRun, FieldManager: r.fieldManager})
	case "update":
		return k8stesting.NewUpdateSubresourceActionWithOptions(gvr, r.subresource, r.namespace, r.object, metav1.UpdateOptions{DryRun: dryRun, FieldManager: r.fieldManager})
	case "patch":
		opts := metav1.PatchOptions{DryRun: dryRun, FieldManager: r.fieldManager, Force: &r.force}
		return k8stesting.NewPatchSubresourceActionWithOptions(gvr, r.namespace, r.name, r.patchType, r.patch, opts, r.subresource)
	case "delete":
		return k8stesting.NewDeleteActionWithOptions(gvr, r.namespace, r.name, r.deleteOptions)
	case "deletecollection":
		return k8stesting.NewDeleteCollectionActionWithOptions(gvr, r.namespace, r.deleteOptions, r.listOptions)
	}
	return k8stesting.NewGetSubresourceActionWithOptions(gvr, r.namespace, r.subresource, r.name, metav1.GetOptions{})
}
