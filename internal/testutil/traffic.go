package testutil

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Traffic counts the requests of a client on a real server, and can tamper with them.
type Traffic struct {
	// Fault, if set, handles the nth request, counted from 1. It may call send.
	Fault func(n int, request *http.Request, send func() (*http.Response, error)) (*http.Response, error)

	mu    sync.Mutex
	lines []string
}

// Config returns a copy of config whose requests go through tr.
func (tr *Traffic) Config(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return tap{tr, next} })
	return config
}

// Client returns a fresh client whose requests go through tr.
func (tr *Traffic) Client(t testing.TB, config *rest.Config) kubernetes.Interface {
	return Client(t, tr.Config(config))
}

// Take returns the requests since the last call.
func (tr *Traffic) Take() Requests {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	lines := tr.lines
	tr.lines = nil
	return lines
}

type tap struct {
	*Traffic
	next http.RoundTripper
}

func (tp tap) WrappedRoundTripper() http.RoundTripper { return tp.next }

// Verb returns the verb of a request, which is "ask" for a review or a dry run.
func Verb(request *http.Request) string {
	query := request.URL.Query()
	switch {
	case query.Has("watch"):
		return "watch"
	case query.Has("limit") || query.Has("fieldSelector") || query.Has("labelSelector"):
		return "list"
	case query.Has("dryRun") || strings.HasSuffix(request.URL.Path, "reviews"):
		return "ask"
	}
	return map[string]string{http.MethodGet: "get", http.MethodPost: "create", http.MethodPut: "update", http.MethodPatch: "patch", http.MethodDelete: "delete"}[request.Method]
}

func (tp tap) RoundTrip(request *http.Request) (*http.Response, error) {
	tp.mu.Lock()
	tp.lines = append(tp.lines, Verb(request)+" "+request.URL.Path)
	n := len(tp.lines)
	tp.mu.Unlock()

	send := func() (*http.Response, error) { return tp.next.RoundTrip(request) }
	if tp.Fault == nil {
		return send()
	}
	return tp.Fault(n, request, send)
}

// Requests has one line a request, which starts with its Verb.
type Requests []string

// Count returns the number of requests with any of these verbs.
func (r Requests) Count(verbs ...string) int {
	n := 0
	for _, line := range r {
		for _, verb := range verbs {
			if strings.HasPrefix(line, verb+" ") {
				n++
			}
		}
	}
	return n
}

// Writes returns the number of requests that could change the server.
func (r Requests) Writes() int { return r.Count("create", "update", "patch", "delete") }

// Within fails the test unless there were exactly this many writes, among at most total requests.
func (r Requests) Within(t testing.TB, total, writes int) {
	t.Helper()
	if len(r) > total || r.Writes() != writes {
		t.Fatalf("want %d writes in at most %d requests, got %d in %d:\n%s", writes, total, r.Writes(), len(r), strings.Join(r[:min(len(r), 60)], "\n"))
	}
}
