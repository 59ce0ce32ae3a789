package memserver

import (
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var errNotServed = apierrors.NewGenericServerResponse(http.StatusNotFound, "", schema.GroupResource{}, "", "", 0, false)

// ServeHTTP authenticates, authorizes and serves a request.
func (s *Server) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if err := s.serve(w, req, s.authenticate); err != nil {
		writeError(w, err)
	}
}

// serve has written nothing if it returns an error.
func (s *Server) serve(w http.ResponseWriter, req *http.Request, authenticate func(*http.Request) (user, error)) error {
	r, err := s.accept(req, authenticate)
	switch {
	case err != nil:
		return err
	case r.path != "":
		return s.servePath(w, r.path)
	case !r.served():
		return errNotServed
	}
	if err := r.readBody(req); err != nil {
		return err
	}
	r.matches, err = r.matcher()
	if err != nil {
		return err
	}
	f := negotiate(req, r.resource)
	handled, reply, err := s.invokeReactors(r)
	switch {
	case err != nil:
		return err
	case !handled && r.verb == "watch" && !r.resource.review:
		return s.serveWatch(req.Context(), w, r, f)
	case !handled:
		reply, err = s.do(r)
		if err != nil {
			return err
		}
	case reply == nil && r.verb == "list":
		reply = r.resource.newList()
	case reply == nil:
		reply = r.resource.newObject()
	}
	code := http.StatusOK
	if r.verb == "create" {
		code = http.StatusCreated
	}
	f.write(w, code, reply)
	return nil
}

func (s *Server) accept(req *http.Request, authenticate func(*http.Request) (user, error)) (*request, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	caller, err := authenticate(req)
	if err != nil {
		return nil, err
	}
	r, err := s.parse(req)
	if err != nil {
		return nil, err
	}
	r.user, err = s.impersonate(req, caller)
	if err != nil {
		return nil, err
	}
	return r, s.authorize(r)
}
