package main

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

func TestTheCommandUsesProtobufAndLeavesThrottlingToTheServer(t *testing.T) {
	t.Parallel()
	ca := tu.NewCA(t)
	var requests atomic.Int32
	server := tu.ServeTLS(t, ca, func(w http.ResponseWriter, r *http.Request) {
		if accept := r.Header.Get("Accept"); !strings.HasPrefix(accept, runtime.ContentTypeProtobuf) {
			t.Errorf("it accepts %s", accept)
		}
		if requests.Add(1) == 1 {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		w.Header().Set("Content-Type", runtime.ContentTypeJSON)
		fmt.Fprint(w, `{"apiVersion": "v1", "kind": "SecretList"}`)
	})
	cmd := &cobra.Command{}
	cmd.SetContext(t.Context())
	conn := connection{cmd: cmd, kubeconfig: tu.File(t, "config", tu.Kubeconfig(t, &rest.Config{Host: server, TLSClientConfig: rest.TLSClientConfig{CAData: ca.Cert}}))}
	tu.Equal(t, call(t, 0, "token list -o json --kubeconfig", conn.kubeconfig).stdout, "[]\n")
	tu.Equal(t, requests.Load(), 2)
	tu.Equal(t, tu.Must(conn.client())(t).CoreV1().RESTClient().GetRateLimiter(), nil)
}

// mockServer returns a kubeconfig for a server that answers with handle. user is its credentials, in YAML.
func mockServer(t *testing.T, user string, handle http.HandlerFunc) string {
	ca := tu.NewCA(t)
	return tu.File(t, "config", fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: c}}],
clusters: [{name: c, cluster: {server: %q, certificate-authority: %q}}], users: [{name: c, user: {%s}}]}`, tu.ServeTLS(t, ca, handle), tu.File(t, "ca.crt", ca.Cert), user))
}

func TestKubectlsWaysToAuthenticate(t *testing.T) {
	idToken := "e30." + base64.RawURLEncoding.EncodeToString([]byte(`{"exp": 9999999999}`)) + ".c2ln"
	headers := make(chan http.Header, 1)
	config := mockServer(t, "auth-provider: {name: oidc, config: {client-id: a, idp-issuer-url: 'https://127.0.0.1:1', id-token: "+idToken+"}}", func(w http.ResponseWriter, r *http.Request) {
		headers <- r.Header
		w.Header().Set("Content-Type", runtime.ContentTypeJSON)
		fmt.Fprint(w, `{"apiVersion": "v1", "kind": "SecretList"}`)
	})
	call(t, 0, "token list --as alice --as-group a --as-group b --as-uid 7 --request-timeout 0 --kubeconfig", config)
	got := <-headers
	tu.Equal(t, fmt.Sprint(got["Authorization"], got["Impersonate-User"], got["Impersonate-Group"], got["Impersonate-Uid"]), "[Bearer "+idToken+"] [alice] [a b] [7]")

	tu.Contains(t, call(t, 2, "token list --as-group a --kubeconfig", config).stderr, "need --as")
	tu.Contains(t, call(t, 2, "token list --request-timeout soon").stderr, "--request-timeout")
	tu.Contains(t, call(t, 2, "token list --kubeconfig", mockServer(t, "tokenFile: "+tu.File(t, "token", make([]byte, 2<<20)), nil)).stderr, "tokenFile", "limit of 1 MiB")
}

func TestATimeoutHoldsForAServerThatNeverAnswers(t *testing.T) {
	tu.Slow(t)
	t.Parallel()
	for _, line := range []string{"token list --request-timeout 300ms", "invite member --timeout 1s"} {
		var requests atomic.Int32
		ended := make(chan struct{})
		config := mockServer(t, "token: t", func(http.ResponseWriter, *http.Request) {
			requests.Add(1)
			<-ended
		})
		stderr := call(t, 1, line+" --kubeconfig", config).stderr
		close(ended)
		tu.Contains(t, stderr, "check that the API server is running")
		if n := requests.Load(); n > 1 {
			t.Errorf("%s: %d requests", line, n)
		}
	}
}

func TestThrottlingIsNamed(t *testing.T) {
	var requests atomic.Int32
	config := mockServer(t, "token: t", func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		w.Header().Set("Retry-After", "45")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	tu.Contains(t, call(t, 1, "init --kubeconfig", config).stderr, "throttling requests (Retry-After: 45)")
	tu.Equal(t, requests.Load(), 1)
}
