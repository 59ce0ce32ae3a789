package workflow_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

var ownRead = workflow.Func("own", func(ctx context.Context, step *workflow.Step) error {
	return workflow.Do(ctx, "get", workflow.Ref{Resource: "configmaps"}, func() error {
		_, err := step.Client.CoreV1().ConfigMaps("default").Get(ctx, "x", metav1.GetOptions{})
		return err
	})
})

func TestTheCallerBoundsRetries(t *testing.T) {
	for _, declared := range [][]workflow.Task{tasks(configMap("x")), {ownRead}} {
		synctest.Test(t, func(t *testing.T) {
			client := tu.NewFake()
			client.PrependReactor("*", "*", fail(-1, apierrors.NewInternalError(errors.New("etcd"))))
			_, err := workflow.Run(t.Context(), client, declared, workflow.RetryFor(0))
			tu.Omits(t, err.Error(), "still failing")
			_, _ = workflow.Run(workflow.WithRetryFor(t.Context(), 0), client, declared)
			tu.Equal(t, len(client.Take()), 2)

			for _, limit := range []time.Duration{time.Second, time.Minute} {
				start := time.Now()
				_, err = workflow.Run(t.Context(), client, declared, workflow.RetryFor(limit))
				tu.Fails(t, err, "etcd; still failing after ")
				if took := time.Since(start); took > limit || took < limit/3 {
					t.Errorf("a limit of %s took %s", limit, took)
				}
			}
		})
	}
}

func TestEveryKindOfLostConnectionIsRetried(t *testing.T) {
	for _, text := range []string{
		"http2: client connection lost", "http2: client connection force closed via ClientConn.Close", "http2: client conn is closed",
		"http2: client conn not usable", "http2: client conn could not be established", "http2: no cached connection was available",
		"http2: Transport received Server's graceful shutdown GOAWAY", "http: server closed idle connection",
	} {
		client := tu.NewFake()
		client.PrependReactor("create", "*", fail(1, errors.New(text)))
		tu.Equal(t, apply(t, client, configMap("x")).Changed(), true)
	}
}

type throttling struct{ requests *atomic.Int32 }

func (s throttling) RoundTrip(r *http.Request) (*http.Response, error) {
	s.requests.Add(1)
	return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"8"}}, Body: io.NopCloser(strings.NewReader("Too many requests")), Request: r}, nil
}

func TestRetryAfterIsHonouredOnceAndNamed(t *testing.T) {
	for _, c := range []struct {
		tasks    []workflow.Task
		opts     []workflow.Option
		requests int32
	}{
		{tasks(configMap("x")), nil, 4},
		{tasks(deployment(t, "", "", "")), nil, 4},
		{tasks(configMap("x")), []workflow.Option{workflow.RetryFor(5 * time.Second)}, 1},
		{[]workflow.Task{ownRead}, []workflow.Option{workflow.RetryFor(10 * time.Second)}, 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			var requests atomic.Int32
			client := tu.Must(kubernetes.NewForConfig(&rest.Config{Host: "127.0.0.1:1", Transport: throttling{&requests}}))(t)
			start := time.Now()
			_, err := workflow.Run(t.Context(), client, c.tasks, c.opts...)
			tu.Fails(t, err, "the API server is throttling requests (Retry-After: 8)")
			tu.Equal(t, requests.Load(), c.requests)
			tu.Equal(t, time.Since(start), time.Duration(c.requests-1)*8*time.Second)
		})
	}
}

func TestThrottlingThatPassesIsAWarning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := tu.NewFake()
		client.PrependReactor("create", "*", fail(2, apierrors.NewTooManyRequests("slow down", 8)))
		tu.Equal(t, apply(t, client, configMap("x")).Warnings, []string{"the API server is throttling requests, which slowed this run (retries: 2)"})
	})
}

func TestADynamicClientIsStoppedFromRetryingByItself(t *testing.T) {
	ca := tu.NewCA(t)
	var requests atomic.Int32
	server := tu.ServeTLS(t, ca, func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		w.Header().Set("Retry-After", "0")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	client := tu.Must(dynamic.NewForConfig(&rest.Config{Host: server, TLSClientConfig: rest.TLSClientConfig{CAData: ca.Cert}}))(t)
	task := workflow.Objects("test", object(t, mouseCRD)).WithClient(workflow.Dynamic(client, nil))
	_, err := workflow.Run(t.Context(), tu.NewFake(), []workflow.Task{task}, workflow.RetryFor(0))
	tu.Fails(t, err, "throttling")
	// The second request may be on its way when it is cancelled.
	if n := requests.Load(); n > 2 {
		t.Errorf("%d requests", n)
	}
}
