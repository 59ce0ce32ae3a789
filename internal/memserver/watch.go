package memserver

import (
	"context"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
)

// maxHistory is the least number of events that a watch may be behind.
const maxHistory = 10_000

type event struct {
	kind     watch.EventType
	resource schema.GroupResource
	// before is nil for a new object.
	object, before object
}

// store takes obj over, and gives it the next resource version.
func (s *Server) store(resource schema.GroupResource, obj object) {
	if s.objects[resource] == nil {
		s.objects[resource] = map[key]object{}
	}
	e := event{watch.Modified, resource, obj, s.objects[resource][keyOf(obj)]}
	if e.before == nil {
		e.kind = watch.Added
	}
	s.objects[resource][keyOf(obj)] = obj
	s.publish(e)
}

// publish never waits for a watcher. Each reads the history at its own pace.
func (s *Server) publish(e event) {
	s.version++
	e.object.SetResourceVersion(strconv.Itoa(s.version))
	if len(s.history) == 2*maxHistory {
		s.history = s.history[maxHistory:]
	}
	s.history = append(s.history, e)
	close(s.changed)
	s.changed = make(chan struct{})
	s.react(e)
}

// watcher is a place in the history.
type watcher struct {
	*Server
	resource *resource
	matches  func(object) bool
	initial  []watch.Event
	seen     int
	timeout  <-chan time.Time
}

func (s *Server) watch(r *request) (*watcher, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	matches, err := r.matcher()
	if err != nil {
		return nil, err
	}
	w, opts := &watcher{Server: s, resource: r.resource, matches: matches, seen: s.version}, r.listOptions
	if opts.TimeoutSeconds != nil && *opts.TimeoutSeconds > 0 {
		w.timeout = time.After(time.Duration(*opts.TimeoutSeconds) * time.Second)
	}
	streamsList := opts.SendInitialEvents != nil && *opts.SendInitialEvents
	if !streamsList && opts.ResourceVersion != "" && opts.ResourceVersion != "0" {
		if w.seen, err = strconv.Atoi(opts.ResourceVersion); err != nil {
			return nil, apierrors.NewBadRequest("invalid resource version")
		}
		return w, nil
	}
	for _, obj := range s.matching(r.resource, matches) {
		w.initial = append(w.initial, watch.Event{Type: watch.Added, Object: obj})
	}
	if streamsList {
		bookmark := r.resource.newObject()
		bookmark.SetResourceVersion(strconv.Itoa(s.version))
		bookmark.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
		w.initial = append(w.initial, watch.Event{Type: watch.Bookmark, Object: bookmark})
	}
	return w, nil
}

// run hands events to send until that returns false, ctx ends or the watch times out.
func (w *watcher) run(ctx context.Context, send func(watch.Event) bool) {
	for _, e := range w.initial {
		if !send(e) {
			return
		}
	}
	for {
		w.mu.Lock()
		history, version, changed := w.history, w.version, w.changed
		w.mu.Unlock()
		behind := max(version-w.seen, 0)
		if behind > len(history) {
			send(watch.Event{Type: watch.Error, Object: &apierrors.NewResourceExpired("too old resource version").ErrStatus})
			return
		}
		for _, e := range history[len(history)-behind:] {
			if kind := w.sees(e); kind != "" && !send(watch.Event{Type: kind, Object: w.resource.inVersion(e.object)}) {
				return
			}
		}
		w.seen += behind
		select {
		case <-changed:
		case <-w.timeout:
			return
		case <-ctx.Done():
			return
		}
	}
}

// sees returns what an event means to this watcher, for whom an object that stops matching is deleted.
func (w *watcher) sees(e event) watch.EventType {
	if e.resource != w.resource.GroupResource() {
		return ""
	}
	was, is := e.before != nil && w.matches(e.before), e.kind != watch.Deleted && w.matches(e.object)
	switch {
	case was && is:
		return watch.Modified
	case was:
		return watch.Deleted
	case is:
		return watch.Added
	}
	return ""
}
