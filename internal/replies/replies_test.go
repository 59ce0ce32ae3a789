package replies_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/replies"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

// large is a ConfigMap of 1 MiB.
var large = `{"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "` + strings.Repeat("a", 1<<20) + `"}}`

func serve(t *testing.T, handler http.HandlerFunc) kubernetes.Interface {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		handler(w, r)
	}))
	t.Cleanup(server.Close)
	return tu.Client(t, &rest.Config{Host: server.URL, WrapTransport: replies.Limit})
}

func TestAWatchMayBeLongButNoEventOfIt(t *testing.T) {
	client := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, strings.Repeat(`{"type": "ADDED", "object": `+large+"}\n", 20), `{"type": "ADDED", "object": [`, strings.Repeat(large+",\n", 20))
	})
	var kinds []string
	var last string
	for event := range tu.Must(client.CoreV1().ConfigMaps("a").Watch(t.Context(), metav1.ListOptions{}))(t).ResultChan() {
		kinds = append(kinds, string(event.Type))
		if status, ok := event.Object.(*metav1.Status); ok {
			last = status.Message
		}
	}
	tu.Equal(t, strings.Join(kinds, " "), strings.Repeat("ADDED ", 20)+"ERROR")
	tu.Contains(t, last, "too large")
}

func TestAListOfLargeObjectsIsReadInSmallerPages(t *testing.T) {
	const total = 20
	client := serve(t, func(w http.ResponseWriter, r *http.Request) {
		limit, _ := strconv.Atoi(r.FormValue("limit"))
		from, _ := strconv.Atoi(r.FormValue("continue"))
		count, next := min(limit, total-from), ""
		if from+count < total {
			next = strconv.Itoa(from + count)
		}
		fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "ConfigMapList", "metadata": {"continue": %q}, "items": [%s]}`, next, strings.Repeat(large+",", count-1)+large)
	})
	seen := 0
	tu.Check(t, api.List(t.Context(), client, "a", metav1.ListOptions{}, func(*corev1.ConfigMap) { seen++ }))
	tu.Equal(t, seen, total)
}

func TestRepliesShareALimitUntilTheyAreClosed(t *testing.T) {
	const size = 12 << 20
	client := serve(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, size+1<<20)) })
	read := func() (io.Closer, error) {
		body := tu.Must(client.CoreV1().RESTClient().Get().Stream(t.Context()))(t)
		t.Cleanup(func() { body.Close() })
		_, err := io.CopyN(io.Discard, body, size)
		return body, err
	}
	first := tu.Must(read())(t)
	tu.Must(read())(t)
	if _, err := read(); !errors.Is(err, request.ErrTooLarge) {
		t.Fatalf("got %v, want ErrTooLarge", err)
	}
	tu.Check(t, first.Close())
	tu.Must(read())(t)
}
