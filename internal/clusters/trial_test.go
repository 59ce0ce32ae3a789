package clusters_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

// The endpoints are only text here: the one server that is dialled answers as the proxy would.
func TestAnInClusterEndpointWasNeverMeantToBeReached(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusServiceUnavailable)
		fmt.Fprint(w, `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 503, "message": "x509: certificate signed by unknown authority"}`)
	}))
	defer server.Close()
	for endpoint, want := range map[string]error{
		"https://10.96.0.1:443": clusters.ErrUnreached, "https://[fd00::1]:443": clusters.ErrUnreached, "https://kubernetes.default.svc": clusters.ErrUnreached,
		"https://192.0.2.1:6443": clusters.ErrUntrusted, "https://gateway.example/clusters/c1": clusters.ErrUntrusted,
	} {
		if err := clusters.TryProxy(t.Context(), tu.Client(t, &rest.Config{Host: server.URL}), "a", endpoint); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", endpoint, err, want)
		}
	}
}
