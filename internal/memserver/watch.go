package memserver

import (
	"context"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"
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

// serveWatch sends events until the client goes or the watch times out.
func (s *Server) serveWatch(ctx context.Context, w http.ResponseWriter, r *request, f format) error {
	opts := r.listOptions
	if seconds := ptr.Deref(opts.TimeoutSeconds, 0); seconds > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(seconds)*time.Second)
		defer cancel()
	}
	s.mu.Lock()
	initial, seen := s.matching(r.resource, r.matches), s.version
	s.mu.Unlock()
	streamsList := ptr.Deref(opts.SendInitialEvents, false)
	if !streamsList && opts.ResourceVersion != "" && opts.ResourceVersion != "0" {
		from, err := strconv.Atoi(opts.ResourceVersion)
		if err != nil {
			return apierrors.NewBadRequest("invalid resource version")
		}
		initial, seen = nil, from
	}

	w.Header().Set("Content-Type", f.contentType()+";stream=watch")
	w.WriteHeader(http.StatusOK)
	for _, obj := range initial {
		f.writeEvent(w, watch.Added, obj)
	}
	if streamsList {
		bookmark := r.resource.newObject()
		bookmark.SetResourceVersion(strconv.Itoa(seen))
		bookmark.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
		f.writeEvent(w, watch.Bookmark, bookmark)
	}
	for {
		s.mu.Lock()
		history, behind, changed := s.history, max(s.version-seen, 0), s.changed
		s.mu.Unlock()
		if behind > len(history) {
			f.writeEvent(w, watch.Error, &apierrors.NewResourceExpired("too old resource version").ErrStatus)
			return nil
		}
		for _, e := range history[len(history)-behind:] {
			if kind := r.sees(e); kind != "" {
				f.writeEvent(w, kind, r.resource.inVersion(e.object))
			}
		}
		w.(http.Flusher).Flush()
		seen += behind
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}

// sees returns what an event means to a watch, for which an object that stops matching is deleted.
func (r *request) sees(e event) watch.EventType {
	if e.resource != r.resource.GroupResource() {
		return ""
	}
	was, is := e.before != nil && r.matches(e.before), e.kind != watch.Deleted && r.matches(e.object)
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
