package memserver

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	k8stesting "k8s.io/client-go/testing"
)

// React serves a fake clientset's action as an admin's request. It leaves
// reviews alone, since the library must cope with a fake that answers none.
func (s *Server) React(action k8stesting.Action) (bool, runtime.Object, error) {
	r := s.requestFor(action)
	if r.resource == nil || r.resource.review {
		return false, nil, nil
	}
	reply, err := s.do(r)
	if err != nil || r.verb == "delete" || r.verb == "deletecollection" {
		return true, nil, err
	}
	// A typed client returns objects with no kind.
	reply = reply.DeepCopyObject()
	clearKinds(reply)
	return true, reply, nil
}

// ReactToWatch is React for a watch, which ends with ctx.
func (s *Server) ReactToWatch(ctx context.Context, action k8stesting.Action) (bool, watch.Interface, error) {
	watcher, err := s.watch(s.requestFor(action))
	if err != nil {
		return true, nil, err
	}
	events := make(chan watch.Event)
	proxy := watch.NewProxyWatcher(events)
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		<-proxy.StopChan()
		cancel()
	}()
	go func() {
		defer close(events)
		watcher.run(ctx, func(e watch.Event) bool {
			select {
			case events <- *e.DeepCopy():
				return true
			case <-ctx.Done():
				return false
			}
		})
	}()
	return true, proxy, nil
}

func clearKinds(obj runtime.Object) {
	obj.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	if meta.IsListType(obj) {
		for _, item := range must(meta.ExtractList(obj)) {
			clearKinds(item)
		}
	}
}

func (s *Server) requestFor(action k8stesting.Action) *request {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := &request{user: admin, verb: action.GetVerb(), resource: s.resources[action.GetResource()], namespace: action.GetNamespace(), subresource: action.GetSubresource()}
	var dryRun []string
	switch a := action.DeepCopy().(type) {
	case k8stesting.GetActionImpl:
		r.name = a.Name
	case k8stesting.ListActionImpl:
		r.listOptions = a.ListOptions
	case k8stesting.WatchActionImpl:
		r.listOptions = a.ListOptions
	case k8stesting.CreateActionImpl:
		r.object, r.fieldManager, dryRun = a.Object.(object), a.CreateOptions.FieldManager, a.CreateOptions.DryRun
	case k8stesting.UpdateActionImpl:
		r.object, r.fieldManager, dryRun = a.Object.(object), a.UpdateOptions.FieldManager, a.UpdateOptions.DryRun
		r.name = r.object.GetName()
	case k8stesting.PatchActionImpl:
		r.name, r.patch, r.patchType, dryRun = a.Name, a.Patch, a.PatchType, a.PatchOptions.DryRun
		r.fieldManager, r.force = a.PatchOptions.FieldManager, a.PatchOptions.Force != nil && *a.PatchOptions.Force
	case k8stesting.DeleteActionImpl:
		r.name, r.deleteOptions, dryRun = a.Name, a.DeleteOptions, a.DeleteOptions.DryRun
	case k8stesting.DeleteCollectionActionImpl:
		r.verb, r.listOptions, dryRun = "deletecollection", a.ListOptions, a.DeleteOptions.DryRun
	}
	r.dryRun = len(dryRun) > 0
	return r
}
