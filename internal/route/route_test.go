package route_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/route"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

// apiServer asks for a client certificate, and gives every request this answer.
func apiServer(t *testing.T, pair tu.KeyPair, code int, body string) string {
	return tu.Serve(t, pair, tls.RequestClientCert, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(code)
		fmt.Fprint(w, body)
	}))
}

func kinds(problems []*route.Problem) []error {
	var found []error
	for _, p := range problems {
		found = append(found, p.Kind)
	}
	return found
}

func TestTry(t *testing.T) {
	const configMap = `{"kind":"ConfigMap"}`
	ca, later, earlier := tu.NewCA(t), time.Now().Add(time.Hour), time.Now().Add(-time.Hour)
	serving := func(pair tu.KeyPair) string { return apiServer(t, pair, http.StatusOK, configMap) }
	good, intermediate, expired := serving(ca.Server(t)), ca.Intermediate(t, later), ca.Intermediate(t, earlier)
	plain := httptest.NewServer(http.NotFoundHandler())
	defer plain.Close()
	endsTLS := tu.ServeTLS(t, ca, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, configMap) })

	for name, c := range map[string]struct {
		endpoint string
		kind     error
		phrase   string
	}{
		"healthy":                 {endpoint: good},
		"an intermediate":         {endpoint: serving(intermediate.Server(t).WithChain(intermediate))},
		"anonymous access is off": {endpoint: apiServer(t, ca.Server(t), http.StatusUnauthorized, `{"kind":"Status"}`)},
		"anonymous has no rights": {endpoint: apiServer(t, ca.Server(t), http.StatusForbidden, `{"kind":"Status","message":"User \"system:anonymous\" cannot"}`)},
		"nothing listens":         {"https://" + tu.FreeAddress(t), route.ErrUnreachable, "connection refused"},
		"no URL":                  {"::", route.ErrUnreachable, "not an https URL"},
		"plain HTTP":              {strings.Replace(plain.URL, "http", "https", 1), route.ErrGateway, "does not speak TLS"},
		"502":                     {tu.Answering(t, ca.Server(t), http.StatusBadGateway), route.ErrGateway, "502 Bad Gateway"},
		"403":                     {tu.Answering(t, ca.Server(t), http.StatusForbidden), route.ErrGateway, "403 Forbidden"},
		"a login page":            {tu.Answering(t, ca.Server(t), http.StatusOK), route.ErrGateway, "200 OK in place"},
		"a gateway's Status":      {apiServer(t, ca.Server(t), http.StatusForbidden, `{"kind":"Status","message":"no"}`), route.ErrGateway, "403"},
		"a failing server":        {apiServer(t, ca.Server(t), http.StatusInternalServerError, `{"kind":"Status","message":"etcd\u001b[2J\u202e\nis down"}`), route.ErrGateway, `etcd\x1b[2J\u202e is down`},
		"TLS is ended":            {endsTLS, route.ErrNoClientCertificate, "pass TLS through"},
		"another name":            {serving(ca.ServerFor(t, later, "a.example")), route.ErrName, "127.0.0.1 is not among the certificate's names: a.example;"},
		"another CA":              {serving(tu.NewCA(t).Server(t)), route.ErrUntrusted, "does not verify"},
		"a lost intermediate":     {serving(intermediate.Server(t)), route.ErrUntrusted, "intermediate"},
		"expired":                 {serving(ca.ServerFor(t, earlier, "127.0.0.1")), route.ErrExpired, "expired on"},
		"an expired intermediate": {serving(expired.ServerFor(t, later, "127.0.0.1").WithChain(expired)), route.ErrExpired, "renew that CA"},
		"one backend of three":    {tu.NewBalancer(t, good, serving(ca.ServerFor(t, later, "a.example")), good).URL, route.ErrName, "on 8 of 24 connections"},
	} {
		t.Run(name, func(t *testing.T) {
			result := route.Route{Endpoint: c.endpoint}.Try(t.Context())
			if c.kind == nil {
				tu.Check(t, result.Err(ca.Cert))
				return
			}
			tu.Equal(t, kinds(result.Problems(ca.Cert)), []error{c.kind}, cmpopts.EquateErrors())
			tu.Fails(t, result.Err(ca.Cert), c.phrase)
		})
	}
}

func TestTryThroughAProxy(t *testing.T) {
	ca, proxy := tu.NewCA(t), tu.NewProxy(t)
	proxy.URL.User = url.UserPassword("user", "password")
	r := route.Route{Endpoint: "https://karmada-apiserver.karmada-system.svc:5443", Proxy: http.ProxyURL(proxy.URL), Connections: 2}
	err := r.Try(t.Context()).Err(ca.Cert)
	tu.Fails(t, err, "the proxy "+proxy.URL.Host+" refuses karmada-apiserver.karmada-system.svc:5443: 403 Forbidden", "$NO_PROXY")
	tu.Omits(t, err.Error(), "password")

	proxy.Allow(apiServer(t, ca.Server(t), http.StatusUnauthorized, `{"kind":"Status"}`))
	result := r.Try(t.Context())
	tu.Check(t, result.Err(ca.Cert))
	tu.Equal(t, result.Anonymous, http.StatusUnauthorized)

	r.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: tu.FreeAddress(t)})
	tu.Fails(t, r.Try(t.Context()).Err(nil), "the proxy", "cannot be reached")
}

func TestTryEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	endpoint := tu.ServeTLS(t, tu.NewCA(t), func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	})
	tu.Fails(t, route.Route{Endpoint: endpoint}.Try(ctx).Err(nil), "no answer in time")
}

func TestProve(t *testing.T) {
	ca := tu.NewCA(t)
	client := ca.Client(t, "agent")
	for name, c := range map[string]struct {
		code int
		body string
		want error
	}{
		"accepted":         {http.StatusCreated, `{"status":{"userInfo":{"username":"agent"}}}`, nil},
		"may not ask":      {http.StatusForbidden, `{"kind":"Status","message":"User \"agent\" cannot"}`, nil},
		"rejected":         {http.StatusUnauthorized, `{"kind":"Status"}`, route.ErrRejected},
		"anonymous":        {http.StatusForbidden, `{"kind":"Status","message":"User \"system:anonymous\" cannot"}`, route.ErrNotPassedOn},
		"taken for others": {http.StatusCreated, `{"status":{"userInfo":{"username":"gateway"}}}`, route.ErrNotPassedOn},
		"a gateway":        {http.StatusBadGateway, "", route.ErrGateway},
	} {
		r := route.Route{Endpoint: apiServer(t, ca.Server(t), c.code, c.body), Connections: 2}
		if err := r.Prove(t.Context(), ca.Cert, client.Cert, client.Key); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
		tu.Fails(t, r.Prove(t.Context(), tu.NewCA(t).Cert, client.Cert, client.Key), "does not verify")
	}
}

func TestScope(t *testing.T) {
	for host, want := range map[string]route.Scope{
		"127.0.0.1:6443": route.Loopback, "[::1]": route.Loopback, "0.0.0.0": route.Loopback, "localhost": route.Loopback,
		"a.b.svc": route.InCluster, "a.b.svc.cluster.local:5443": route.InCluster,
		"karmada.example": route.Reserved, "a.example.com.": route.Reserved, "192.0.2.1": route.Reserved,
		"10.0.0.1": route.Anywhere, "svc.corp": route.Anywhere, "myexample.com": route.Anywhere,
	} {
		if got := (route.Route{Endpoint: "https://" + host}).Scope(); got != want {
			t.Errorf("%s: got %q, want %q", host, got, want)
		}
	}
}
