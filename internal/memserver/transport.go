package memserver

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// RoundTrip serves a request as an admin's, with no socket. A reactor's error
// that is not an API status comes back as a transport's would, so errors.Is finds it.
func (s *Server) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(req.Context())
	reader, writer := io.Pipe()
	w := &pipeResponse{PipeWriter: writer, header: http.Header{}, code: make(chan int, 1)}
	context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
	failed := make(chan error, 1)
	go func() {
		defer func() { _ = writer.Close() }()
		if req.Body != nil {
			defer req.Body.Close()
		}
		if ctx.Err() != nil {
			return
		}
		// This stands if a reactor ends the goroutine, as t.Fatal does.
		err := errors.New("a reactor did not return")
		defer func() {
			if status := apierrors.APIStatus(nil); errors.As(err, &status) {
				writeError(w, err)
			} else if err != nil {
				failed <- err
			}
		}()
		err = s.serve(w, req.WithContext(ctx), func(*http.Request) (user, error) { return admin, nil })
	}()
	select {
	case code := <-w.code:
		return &http.Response{StatusCode: code, Header: w.header, ContentLength: -1, Request: req, Body: pipeBody{reader, cancel}}, nil
	case err := <-failed:
		cancel()
		return nil, err
	case <-ctx.Done():
		cancel()
		return nil, ctx.Err()
	}
}

type pipeResponse struct {
	*io.PipeWriter
	header http.Header
	code   chan int
	once   sync.Once
}

func (p *pipeResponse) Header() http.Header  { return p.header }
func (p *pipeResponse) WriteHeader(code int) { p.once.Do(func() { p.code <- code }) }
func (p *pipeResponse) Flush()               {}

type pipeBody struct {
	*io.PipeReader
	cancel context.CancelFunc
}

// Close ends a watch in the way that client-go takes for a clean stop.
func (p pipeBody) Close() error {
	p.cancel()
	return nil
}
