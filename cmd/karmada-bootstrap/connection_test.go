package main

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

func TestTheCommandUsesProtobufAndLeavesThrottlingToTheServer(t *testing.T) {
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
	conn := connection{kubeconfig: tu.File(t, "config", tu.Kubeconfig(t, &rest.Config{Host: server, TLSClientConfig: rest.TLSClientConfig{CAData: ca.Cert}}))}
	tu.Equal(t, call(t, 0, "token list -o json --kubeconfig", conn.kubeconfig).stdout, "[]\n")
	tu.Equal(t, requests.Load(), 2)
	tu.Equal(t, tu.Must(conn.client())(t).CoreV1().RESTClient().GetRateLimiter(), nil)
}
