package test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	mathrand "math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"runtime/pprof"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

type sender = func() (*http.Response, error)

// fullConfig has one of everything that a run writes.
func fullConfig(t *testing.T, cp *tu.ControlPlane) bootstrap.Config {
	cfg := configFor(cp)
	cfg.Agents, cfg.Standing, cfg.Tokens = []string{"a", "b", "c"}, &tokens.Standing{}, []tokens.Spec{{Token: tu.Must(tokens.Generate())(t)}}
	return cfg
}

var revision = regexp.MustCompile(`(revision=|"revision\.[a-z-]+":")\w+`)

// settled returns the end state without what is random or the signer's: revisions, tokens, their ledger and signatures.
func settled(t *testing.T, cp *tu.ControlPlane) map[string]*unstructured.Unstructured {
	state := cp.Snapshot(t)
	maps.DeleteFunc(state, func(key string, _ *unstructured.Unstructured) bool { return strings.Contains(key, "bootstrap-token-") })
	for key, obj := range state {
		state[key] = tu.Unstructured(t, revision.ReplaceAllString(string(tu.Must(obj.MarshalJSON())(t)), "$1"))
	}
	if clusterInfo := state["configmaps/kube-public/cluster-info"]; clusterInfo != nil {
		data, _, _ := unstructured.NestedStringMap(clusterInfo.Object, "data")
		maps.DeleteFunc(data, func(key, _ string) bool { return strings.HasPrefix(key, "jws-") })
		tu.Check(t, unstructured.SetNestedStringMap(clusterInfo.Object, data, "data"))
	}
	return state
}

// converged returns what an undisturbed run leaves, and makes the control plane bare again.
func converged(t *testing.T, cp *tu.ControlPlane, cfg bootstrap.Config) map[string]*unstructured.Unstructured {
	tu.Must(bootstrap.Ensure(t.Context(), cp.Client, cfg))(t)
	defer cp.Reset(t)
	return settled(t, cp)
}

func countTokens(t *testing.T, cp *tu.ControlPlane) int {
	return len(tu.Must(tokens.List(t.Context(), cp.Client))(t))
}

// leavesNoGoroutine fails the test if one that the library starts for it outlives it.
// Goroutines inherit a profiler's label, which tells them from those of parallel tests.
func leavesNoGoroutine(t *testing.T) {
	pprof.SetGoroutineLabels(pprof.WithLabels(t.Context(), pprof.Labels("test", t.Name())))
	ours := regexp.MustCompile(`"test": ?"` + t.Name() + `".*\n(#.*\n)*#.*karmada-bootstrap/(workflow|bootstrap|rbac|tokens|clusterinfo|internal/(api|apply|request))\..*`)
	t.Cleanup(func() {
		tu.Eventually(t, func() error {
			var stacks strings.Builder
			tu.Check(t, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
			if stack := ours.FindString(stacks.String()); stack != "" {
				return errors.New(stack)
			}
			return nil
		})
	})
}

func TestSixteenRunsAtOnce(t *testing.T) {
	tu.Concurrent(t)
	t.Parallel()
	cp := tu.Shared(t)
	cfg := fullConfig(t, cp)
	want := converged(t, cp, cfg)
	for round := range 5 {
		var runs errgroup.Group
		for range 16 {
			// Each new token makes the signer write to cluster-info.
			own := cfg
			own.Tokens = []tokens.Spec{{Token: tu.Must(tokens.Generate())(t)}}
			runs.Go(func() error {
				_, err := bootstrap.Ensure(t.Context(), cp.Client, own)
				return err
			})
		}
		tu.Check(t, runs.Wait())
		tu.Equal(t, settled(t, cp), want)
		tu.Equal(t, countTokens(t, cp), 16*(round+1)+1)

		// The next round races to update, recreate and create.
		cp.Patch(t, tu.Named("ConfigMap", "kube-public", "cluster-info"), "data: {kubeconfig: drifted}")
		binding := want["clusterrolebindings//system:karmada:agent-bootstrap"]
		cp.Delete(t, binding, want["clusterroles//system:karmada:b:agent"])
		cp.Create(t, tu.Patched(t, binding, "roleRef: {name: view}"))
	}
}

func TestARunCutOffAfterEverySeventhRequest(t *testing.T) { cutOff(t, 7) }

func TestLongARunCutOffAfterEachRequestInTurn(t *testing.T) {
	tu.Long(t)
	cutOff(t, 1)
}

// The policies take a real server seconds each time. rbac's tests and the interleavings cut those off.
func cutOff(t *testing.T, every int) {
	t.Parallel()
	leavesNoGoroutine(t)
	cp := tu.Shared(t)
	cfg := fullConfig(t, cp)
	cfg.Generator, cfg.RestrictAgents = rbac.Wildcard, new(bool)
	cfg.Agents = cfg.Agents[:1]
	want := converged(t, cp, cfg)
	for cut := every; ; cut += every {
		ctx, cancel := context.WithCancel(t.Context())
		traffic := tu.Traffic{Fault: func(n int, _ *http.Request, send sender) (*http.Response, error) {
			if n == cut {
				defer cancel()
			}
			return send()
		}}
		_, err := bootstrap.Ensure(ctx, traffic.Client(t, cp.Admin()), cfg)
		cancel()
		if len(traffic.Take()) < cut {
			tu.Check(t, err)
			if cut <= 25 {
				t.Errorf("the run made fewer than %d requests", cut)
			}
			break
		}
		if !errors.Is(err, context.Canceled) {
			t.Fatalf("cut off after %d requests: %v", cut, err)
		}
		if countTokens(t, cp) > 0 {
			tu.Equal(t, settled(t, cp), want)
		}
		tu.Must(bootstrap.Ensure(t.Context(), cp.Client, cfg))(t)
		tu.Equal(t, settled(t, cp), want)
		tu.Equal(t, countTokens(t, cp), 2)
		cp.Reset(t)
	}
}

func reply(status *apierrors.StatusError) (*http.Response, error) {
	status.ErrStatus.APIVersion, status.ErrStatus.Kind = "v1", "Status"
	recorder := httptest.NewRecorder()
	recorder.Header().Set("Content-Type", "application/json")
	recorder.WriteHeader(int(status.ErrStatus.Code))
	err := json.NewEncoder(recorder).Encode(status.ErrStatus)
	return recorder.Result(), err
}

// flaky fails one request in three, in every way that passes. The same request
// fails at most three times, so that bad luck cannot outlast the retries.
func flaky(seed uint64) *tu.Traffic {
	var mu sync.Mutex
	faults := map[string]int{}
	draw := func(n int, r *http.Request) int {
		key := r.Method + r.URL.String()
		if r.GetBody != nil {
			body, _ := r.GetBody()
			content, _ := io.ReadAll(body)
			key += string(content)
		}
		mu.Lock()
		defer mu.Unlock()
		fault := mathrand.New(mathrand.NewPCG(seed, uint64(n))).IntN(18)
		if fault > 5 || faults[key] == 3 {
			return -1
		}
		faults[key]++
		return fault
	}
	return &tu.Traffic{Fault: func(n int, r *http.Request, send sender) (*http.Response, error) {
		switch draw(n, r) {
		case 0:
			return reply(apierrors.NewTooManyRequests("slow down", 0))
		case 1:
			return reply(apierrors.NewInternalError(errors.New("etcdserver: leader changed")))
		case 2:
			return reply(apierrors.NewServiceUnavailable("starting"))
		case 3:
			return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
		case 4, 5:
			// It happens, and the reply is lost.
			if response, err := send(); err == nil {
				_, _ = io.Copy(io.Discard, response.Body)
				response.Body.Close()
			}
			return reply(apierrors.NewTimeoutError("no reply", 0))
		}
		return send()
	}}
}

// dropping returns a config whose first seven connections are cut after a random number of bytes.
func dropping(cp *tu.ControlPlane, seed uint64, drops *atomic.Int32) *rest.Config {
	config := cp.Admin()
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		n := uint64(drops.Add(1))
		if err != nil || n > 7 {
			return conn, err
		}
		return &shortLived{Conn: conn, left: 3000 + mathrand.New(mathrand.NewPCG(seed, n)).IntN(6000*int(n))}, err
	}
	return config
}

type shortLived struct {
	net.Conn
	left int
}

func (c *shortLived) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.left -= n; c.left < 0 {
		c.Close()
		return 0, io.EOF
	}
	return n, err
}

func TestTransientErrors(t *testing.T) { transientErrors(t, 0) }

func TestLongTransientErrors(t *testing.T) {
	tu.Long(t)
	transientErrors(t, 1, 2, 3, 4)
}

func transientErrors(t *testing.T, seeds ...uint64) {
	t.Parallel()
	leavesNoGoroutine(t)
	cp := tu.Shared(t)
	cfg := fullConfig(t, cp)
	want := converged(t, cp, cfg)
	for _, seed := range seeds {
		var connections atomic.Int32
		for _, client := range []kubernetes.Interface{flaky(seed).Client(t, cp.Admin()), tu.Client(t, dropping(cp, seed, &connections))} {
			report := tu.Must(bootstrap.Ensure(t.Context(), client, cfg))(t)
			tu.Equal(t, settled(t, cp), want)
			tu.Equal(t, countTokens(t, cp), 2)
			// A write whose reply was lost is still reported.
			tu.Omits(t, report.String(), "unchanged")
			cp.Reset(t)
		}
		if connections.Load() < 2 {
			t.Error("no connection was cut")
		}
	}
}

func TestAnExpiredListContinuation(t *testing.T) {
	t.Parallel()
	cp := tu.Shared(t)
	cfg := configFor(cp)
	cfg.Agents = memberNames(20)
	tu.Must(bootstrap.Ensure(t.Context(), cp.Client, cfg))(t)
	for _, expiries := range []int32{1, 1000} {
		cp.Patch(t, tu.Named("Role", "karmada-es-member-19", "system:karmada:member-19:agent-work"), "rules: []")
		var continued atomic.Int32
		traffic := tu.Traffic{Fault: func(_ int, r *http.Request, send sender) (*http.Response, error) {
			if r.URL.Query().Has("continue") && continued.Add(1) <= expiries {
				return reply(apierrors.NewResourceExpired("the continue parameter is too old"))
			}
			r.URL.RawQuery = strings.Replace(r.URL.RawQuery, "limit=1000", "limit=15", 1)
			return send()
		}}
		report := tu.Must(bootstrap.Ensure(t.Context(), traffic.Client(t, cp.Admin()), cfg))(t)
		tu.Equal(t, len(report.Entries), 15+1+20*7)
		tu.Equal(t, traffic.Take().Writes(), 1)
		if continued.Load() < 2 {
			t.Error("no list went on after it had expired")
		}
	}
}

func TestAServerThatIsNotReady(t *testing.T) {
	t.Parallel()
	leavesNoGoroutine(t)
	cp := tu.Shared(t)
	cp.StopControllers()
	cfg := fullConfig(t, cp)
	want := converged(t, cp, cfg)
	briefly := workflow.RetryFor(time.Second)
	// disturbed runs cfg, and calls then once the server has answered with the code.
	disturbed := func(code int, then func(), opts ...workflow.Option) error {
		once := sync.OnceFunc(then)
		traffic := tu.Traffic{Fault: func(_ int, r *http.Request, send sender) (*http.Response, error) {
			response, err := send()
			if err == nil && response.StatusCode == code && (code == http.StatusOK) == (r.Method == http.MethodGet) {
				once()
			}
			return response, err
		}}
		_, err := bootstrap.Ensure(t.Context(), traffic.Client(t, cp.Admin()), cfg, opts...)
		return err
	}

	t.Run("down, then restarted", func(t *testing.T) {
		tu.Fails(t, disturbed(http.StatusCreated, cp.StopAPIServer, briefly), "check that the API server is running")
		cp.RestartAPIServer(t)
		cp.Reset(t)
		tu.Check(t, disturbed(http.StatusCreated, func() { cp.RestartAPIServer(t) }))
		tu.Equal(t, settled(t, cp), want)
		tu.Equal(t, countTokens(t, cp), 2)
	})
	t.Run("no kube-public yet", func(t *testing.T) {
		cp.Reset(t)
		cp.EraseFromEtcd(t, "/registry/namespaces/kube-public")
		probe := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "probe"}}
		tu.Eventually(t, func() error {
			if _, err := cp.Client.CoreV1().ConfigMaps("kube-public").Create(t.Context(), probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); err == nil {
				return errors.New("admission still has the namespace in its cache")
			}
			return nil
		})
		tu.Check(t, disturbed(http.StatusNotFound, func() { _ = tu.Create(t, cp.Dynamic, tu.Named("Namespace", "", "kube-public")) }))
		tu.Equal(t, settled(t, cp), want)
	})
	t.Run("a terminating namespace", func(t *testing.T) {
		cp.Delete(t, tu.Named("Namespace", "", "karmada-es-b"), tu.Named("Role", "karmada-es-b", "system:karmada:b:agent-work"))
		tu.Fails(t, disturbed(0, func() {}, briefly), `namespaces "karmada-es-b"`, "terminating")

		ensured := make(chan error)
		go func() { ensured <- disturbed(0, func() {}) }()
		cp.FinalizeNamespace(t, "karmada-es-b")
		tu.Check(t, <-ensured)
		tu.Equal(t, settled(t, cp), want)
	})
}
