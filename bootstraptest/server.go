package bootstraptest

import (
	"context"
	"io"
	"log"
	"net"
	"net/http/httptest"

	"k8s.io/client-go/rest"
)

// Server is a [ControlPlane] that also listens on loopback, at Info.Server.
type Server struct {
	*ControlPlane

	listener *httptest.Server
	stop     context.CancelFunc
}

// NewServer starts a server, which the caller must close.
func NewServer(opts ...Option) *Server {
	cp := New(opts...)
	ctx, stop := context.WithCancel(context.Background())
	listener := httptest.NewUnstartedServer(cp.server)
	listener.TLS, listener.EnableHTTP2 = cp.server.TLSConfig(), true
	listener.Config.BaseContext = func(net.Listener) context.Context { return ctx }
	// Failed handshakes are what tests of a wrong CA are for.
	listener.Config.ErrorLog = log.New(io.Discard, "", 0)
	listener.StartTLS()
	cp.Info.Server = listener.URL
	return &Server{cp, listener, stop}
}

// Close stops listening, and ends every connection and its watches. The
// ControlPlane goes on working as a client.
func (s *Server) Close() {
	s.stop()
	_ = s.listener.Config.Close()
	s.listener.Close()
}

// Config returns an admin's config, with no rate limiter. For an anonymous one,
// pass it to rest.AnonymousClientConfig; for a token's, then set BearerToken.
func (s *Server) Config() *rest.Config { return s.ConfigFor("admin", "system:masters") }

// ConfigFor returns a config with a client certificate for the user, who has only
// the rights that the stored RBAC gives.
func (s *Server) ConfigFor(user string, groups ...string) *rest.Config {
	cert, key := s.server.ClientCertificate(user, groups)
	return &rest.Config{Host: s.listener.URL, QPS: -1, TLSClientConfig: rest.TLSClientConfig{CAData: s.server.CA(), CertData: cert, KeyData: key}}
}
