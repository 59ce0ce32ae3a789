package testutil

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// No test asks a name server. Names in the hosts file, such as localhost, still resolve.
func init() {
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("tests look up no names")
	}}
}

// Balancer passes TCP connections through to its backends, in turn.
type Balancer struct {
	// URL is https://127.0.0.1:port.
	URL      string
	backends atomic.Pointer[[]string]
}

// NewBalancer serves until the end of the test. The backends are URLs on loopback.
func NewBalancer(t testing.TB, backends ...string) *Balancer {
	listener := Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { listener.Close() })
	b := &Balancer{URL: "https://" + listener.Addr().String()}
	b.Set(backends...)
	go func() {
		for n := 0; ; n++ {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			backends := *b.backends.Load()
			go splice(t.Context(), conn, strings.TrimPrefix(backends[n%len(backends)], "https://"))
		}
	}()
	return b
}

// Set replaces the backends for new connections.
func (b *Balancer) Set(backends ...string) { b.backends.Store(&backends) }

// splice joins conn to a loopback address, until either side or ctx ends.
func splice(ctx context.Context, conn net.Conn, address string) {
	defer conn.Close()
	if !strings.HasPrefix(address, "127.0.0.1:") {
		return
	}
	backend, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return
	}
	defer context.AfterFunc(ctx, func() { backend.Close() })()
	go func() {
		_, _ = io.Copy(backend, conn)
		backend.Close()
	}()
	_, _ = io.Copy(conn, backend)
}

// Serve serves on loopback with this certificate until the end of the test, and returns the URL.
func Serve(t testing.TB, pair KeyPair, clientAuth tls.ClientAuthType, handler http.Handler) string {
	server := httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{Must(tls.X509KeyPair(pair.Cert, pair.Key))(t)}, ClientAuth: clientAuth}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.URL
}

// Ingress returns the URL of a gateway that ends TLS with this certificate and
// forwards each request. A token gets through it, and a client certificate does
// not, even if clientAuth asks for one.
func (cp *ControlPlane) Ingress(t testing.TB, pair KeyPair, clientAuth tls.ClientAuthType) string {
	return Serve(t, pair, clientAuth, Forward(t, cp.Anonymous()))
}

// Forward returns a handler that sends each request on with config's credentials, as an access gateway does.
func Forward(t testing.TB, config *rest.Config) http.Handler {
	// The API server closes an anonymous HTTP/2 connection under the requests that share it.
	config = rest.CopyConfig(config)
	config.NextProtos = []string{"http/1.1"}
	proxy := httputil.NewSingleHostReverseProxy(Must(url.Parse(config.Host))(t))
	proxy.Transport, proxy.FlushInterval, proxy.ErrorLog = Must(rest.TransportFor(config))(t), -1, log.New(io.Discard, "", 0)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A refusal can come before the body has been sent, and would close it.
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		proxy.ServeHTTP(w, r)
	})
}

// WithClusterProxy returns a config for the control plane that also has Karmada's cluster proxy, which
// leads to these members as their admin. For any other, it goes by the Cluster and its Secrets, as Karmada's does.
func WithClusterProxy(t testing.TB, controlPlane *rest.Config, members map[string]*rest.Config) *rest.Config {
	const clusters = "/apis/cluster.karmada.io/v1alpha1/clusters/"
	mux := http.NewServeMux()
	mux.Handle("/", Forward(t, controlPlane))
	mux.HandleFunc(clusters+"{name}/proxy/{path...}", func(w http.ResponseWriter, r *http.Request) {
		body, err := askMember(r.Context(), controlPlane, r.PathValue("name"), r.PathValue("path"))
		w.Header().Set("Content-Type", "application/json")
		if err != nil {
			failure := apierrors.NewServiceUnavailable("error trying to reach service: " + err.Error())
			errors.As(err, &failure)
			failure.ErrStatus.APIVersion, failure.ErrStatus.Kind = "v1", "Status"
			w.WriteHeader(int(failure.ErrStatus.Code))
			body, _ = json.Marshal(failure.ErrStatus)
		}
		_, _ = w.Write(body)
	})
	for name, member := range members {
		mux.Handle(clusters+name+"/proxy/", http.StripPrefix(clusters+name+"/proxy", Forward(t, member)))
	}
	ca := NewCA(t)
	return &rest.Config{Host: Serve(t, ca.Server(t), tls.NoClientCert, mux), QPS: -1, TLSClientConfig: rest.TLSClientConfig{CAData: ca.Cert}}
}

func askMember(ctx context.Context, controlPlane *rest.Config, name, path string) ([]byte, error) {
	cluster, err := dynamic.NewForConfigOrDie(controlPlane).Resource(Clusters).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	endpoint, _, _ := unstructured.NestedString(cluster.Object, "spec", "apiEndpoint")
	if !strings.HasPrefix(endpoint, "https://127.0.0.1:") {
		return nil, errors.New("no route to host")
	}
	secrets := kubernetes.NewForConfigOrDie(controlPlane).CoreV1().Secrets("karmada-cluster")
	ca, caErr := secrets.Get(ctx, name, metav1.GetOptions{})
	token, tokenErr := secrets.Get(ctx, name+"-impersonator", metav1.GetOptions{})
	if err := cmp.Or(caErr, tokenErr); err != nil {
		return nil, err
	}
	member := &rest.Config{Host: endpoint, BearerToken: string(token.Data["token"]), TLSClientConfig: rest.TLSClientConfig{CAData: ca.Data["caBundle"]}}
	return kubernetes.NewForConfigOrDie(member).Discovery().RESTClient().Get().AbsPath(path).DoRaw(ctx)
}

// Answering returns the URL of a gateway that has this certificate, and answers every request itself, in HTML.
func Answering(t testing.TB, pair KeyPair, status int) string {
	return Serve(t, pair, tls.NoClientCert, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		fmt.Fprintf(w, "<html><body><h1>%d %s</h1></body></html>", status, http.StatusText(status))
	}))
}

// Proxy is an HTTP proxy that refuses every host with 403 until it is allowed.
type Proxy struct {
	URL *url.URL
	// Connects counts the requests, refused or not.
	Connects atomic.Int32
	target   atomic.Pointer[string]
}

// NewProxy serves until the end of the test.
func NewProxy(t testing.TB) *Proxy {
	p := &Proxy{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.Connects.Add(1)
		target := p.target.Load()
		if target == nil || r.Method != http.MethodConnect {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n")
			splice(t.Context(), conn, *target)
		}
	}))
	t.Cleanup(server.Close)
	p.URL = Must(url.Parse(server.URL))(t)
	return p
}

// Allow connects every host to this URL on loopback, so that no name is ever looked up.
func (p *Proxy) Allow(server string) {
	address := strings.TrimPrefix(server, "https://")
	p.target.Store(&address)
}

// Refuse undoes Allow.
func (p *Proxy) Refuse() { p.target.Store(nil) }
