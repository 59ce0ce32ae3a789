package controller

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// maxRewatch is short, since a change that is made while no watch is open waits for the next.
const maxRewatch = 5 * time.Second

// source is a watch with no cache. An informer would list and keep every object
// of its kind, and a fleet has six RBAC objects for each member.
type source struct {
	ref      workflow.Ref
	selector string
	// list gives the version to watch from. If it is nil, the watch begins with what exists.
	list  func(context.Context, metav1.ListOptions) (metav1.ListInterface, error)
	watch func(context.Context, metav1.ListOptions) (watch.Interface, error)
	// changed gets a nil object when any may have changed unseen.
	changed func(kind watch.EventType, obj metav1.Object)
}

// metadataSource watches a resource, in ref's namespace if it has one, and decodes only metadata.
func (c clients) metadataSource(ref workflow.Ref, changed func(watch.EventType, metav1.Object)) source {
	// The recipe has only generally available kinds.
	client := c.metadata.Resource(schema.GroupVersionResource{Group: ref.Group, Version: "v1", Resource: ref.Resource}).Namespace(ref.Namespace)
	list := func(ctx context.Context, opts metav1.ListOptions) (metav1.ListInterface, error) {
		return client.List(ctx, opts)
	}
	return source{ref: ref, list: list, watch: client.Watch, changed: changed}
}

// secretSource watches one Secret, and so needs no right to list them.
func (c clients) secretSource(namespace, name string, changed func()) source {
	s := c.metadataSource(workflow.Ref{Resource: "secrets", Kind: "Secret", Namespace: namespace, Name: name}, func(watch.EventType, metav1.Object) { changed() })
	s.list, s.selector = nil, fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()
	return s
}

// follow watches until ctx ends, and reports only the first of a run of failures.
func (s source) follow(ctx context.Context, failed func(context.Context, error)) {
	version, pause, failing := "", firstRetry, false
	for {
		started := time.Now()
		err := s.watchFrom(ctx, &version)
		if ctx.Err() != nil {
			return
		}
		if time.Since(started) > maxRewatch {
			pause, failing = firstRetry, false
		}
		if err != nil {
			// Starting anew also covers a server that was restored to an earlier version.
			version = ""
			if !failing && !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
				failing = true
				failed(ctx, err)
			}
		}
		if !sleep(ctx, wait.Jitter(pause, 0.2)) {
			return
		}
		pause = min(2*pause, maxRewatch)
	}
}

// watchFrom moves version on with each event, and returns when the watch ends.
func (s source) watchFrom(ctx context.Context, version *string) error {
	anew, opts := *version == "", metav1.ListOptions{FieldSelector: s.selector}
	if anew {
		*version = "0"
	}
	if anew && s.list != nil {
		page, err := s.list(ctx, metav1.ListOptions{FieldSelector: s.selector, Limit: 1})
		if err != nil {
			return &workflow.Error{Verb: "list", Ref: s.ref, Err: err}
		}
		*version = page.GetResourceVersion()
	}
	// From "0" with bookmarks the server would stream a list, which it refuses on an older etcd.
	opts.ResourceVersion, opts.AllowWatchBookmarks = *version, *version != "0"
	w, err := s.watch(ctx, opts)
	if err != nil {
		return &workflow.Error{Verb: "watch", Ref: s.ref, Err: err}
	}
	defer w.Stop()
	if anew {
		s.changed("", nil)
	}
	for event := range w.ResultChan() {
		obj, ok := event.Object.(metav1.Object)
		if !ok {
			return &workflow.Error{Verb: "watch", Ref: s.ref, Err: apierrors.FromObject(event.Object)}
		}
		*version = obj.GetResourceVersion()
		if event.Type != watch.Bookmark {
			s.changed(event.Type, obj)
		}
	}
	return nil
}
