package join_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestWhatCanBeKnownStopsItBeforeTheTokenIsUsed(t *testing.T) {
	cp := tu.Shared(t)
	cp.StartApprover(t)
	good := prepare(t, cp, "member1")
	proxy := tu.NewProxy(t)
	wrongName := tu.Serve(t, cp.CA.ServerFor(t, time.Now().Add(time.Hour), "other.example"), tls.RequestClientCert, tu.Forward(t, cp.Anonymous()))
	for name, c := range map[string]struct{ endpoint, proxy, want string }{
		"an ingress ends TLS":   {cp.Ingress(t, cp.CA.Server(t), tls.NoClientCert), "", "asks for no client certificate"},
		"a gateway refuses":     {tu.Answering(t, cp.CA.Server(t), http.StatusForbidden), "", "a gateway at"},
		"a proxy refuses":       {cp.Server, proxy.URL.String(), "the proxy " + proxy.URL.Host + " refuses"},
		"one backend in three":  {tu.NewBalancer(t, cp.Server, cp.Server, wrongName).URL, "", "not among the certificate's names"},
		"the name is not there": {wrongName, "", "not among the certificate's names"},
	} {
		t.Run(name, func(t *testing.T) {
			opts := good
			opts.Endpoint, opts.ProxyURL = c.endpoint, c.proxy
			_, err := join.Run(t.Context(), opts)
			tu.Fails(t, err, c.want)
			opts.Pins, opts.CA = nil, cp.CA.Cert
			_, err = join.Run(t.Context(), opts)
			tu.Fails(t, err, c.want, "the token was not used")
			tu.Equal(t, countCSRs(t, cp.Client), 0)
		})
	}

	// The cures: a load balancer that passes TLS through, and a proxy that allows the address.
	good.Endpoint, good.ProxyURL = tu.NewBalancer(t, cp.Server).URL, proxy.URL.String()
	proxy.Allow(good.Endpoint)
	creds := tu.Must(join.Run(t.Context(), good))(t)
	config := tu.Must(clientcmd.RESTConfigFromKubeConfig(tu.Must(creds.Kubeconfig())(t)))(t)
	before := proxy.Connects.Load()
	tu.Must(tu.Client(t, config).CoreV1().Namespaces().Get(t.Context(), "default", metav1.GetOptions{}))(t)
	tu.Equal(t, proxy.Connects.Load(), before+1)
}

func TestACertificateThatTheServerRejectsReplacesNothing(t *testing.T) {
	cp := tu.Shared(t)
	cp.StartApprover(t)
	opts := prepare(t, cp, "member1")
	t.Setenv("TMPDIR", t.TempDir())
	out := join.Outputs{KubeconfigFile: tu.File(t, "config", ""), Overwrite: true}
	working, _, err := join.RunTo(t.Context(), opts, out)
	tu.Check(t, err)

	signer := tu.NewCA(t)
	cp.SignWith(t, signer)
	defer cp.SignWith(t, cp.CA)
	_, _, err = join.RunTo(t.Context(), opts, out)
	tu.Fails(t, err, "--client-ca-file", "no output was written")
	matches(t, err, join.ErrUnproven, join.ErrRejected)
	tu.Equal(t, tu.Must(os.ReadFile(out.KubeconfigFile))(t), tu.Must(working.Kubeconfig())(t))
	_, renewErr := working.Renew(t.Context(), join.RenewOptions{})
	tu.Fails(t, renewErr, "the new certificate does not work", "--client-ca-file")

	// Once the advice is followed, the rescued credentials work, so the invitation is not lost.
	cp.AcceptClients(t, signer)
	defer cp.AcceptClients(t)
	tu.Must(rescued(t, err).Verify(t.Context()))(t)
}

func TestADeadAggregatedServerIsNotBlamedOnTheApprover(t *testing.T) {
	tu.Concurrent(t)
	cp := tu.Shared(t)
	opts := prepare(t, cp, "member1")
	opts.Token = tu.Must(tokens.Generate())(t)
	tu.Must(workflow.Run(t.Context(), cp.Client, []workflow.Task{
		rbac.PostInvitedCSRs(), rbac.WaitInForce(time.Minute, rbac.PostInvitedCSRs()),
		tokens.Ensure(tokens.Spec{Token: opts.Token, Groups: []string{tokens.InvitedGroup}}), tokens.WaitAccepted(opts.Token, time.Minute),
	}))(t)
	opts.Pins, opts.CA = nil, cp.CA.Cert
	// A loaded machine may need longer before join has anything to say.
	timedOut := func(phrase string) (err error) {
		for opts.Timeout = time.Second; opts.Timeout < time.Minute; opts.Timeout *= 2 {
			_, err = join.Run(t.Context(), opts)
			if strings.Contains(fmt.Sprint(err), phrase) {
				break
			}
		}
		tu.Fails(t, err, phrase)
		return err
	}
	matches(t, timedOut("needs its approver"), join.ErrNoApprover, join.ErrNotIssued)

	// Like the real one, this APIService leads to a Service. That Service does not exist.
	services := cp.Dynamic.Resource(schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"})
	const name = "v1alpha1.cluster.karmada.io"
	point := func(managed, service string, status int) {
		ctx := context.WithoutCancel(t.Context())
		patch := `{"metadata": {"labels": {"kube-aggregator.kubernetes.io/automanaged": ` + managed + `}}, "spec": {"service": ` + service + `}}`
		tu.Must(services.Patch(ctx, name, "application/merge-patch+json", []byte(patch), metav1.PatchOptions{}))(t)
		tu.Eventually(t, func() error {
			var got int
			if cp.Client.Discovery().RESTClient().Get().AbsPath("/apis/cluster.karmada.io/v1alpha1").Do(ctx).StatusCode(&got); got != status {
				return fmt.Errorf("status %d", got)
			}
			return nil
		})
	}
	point("null", `{"namespace": "default", "name": "gone"}`, http.StatusServiceUnavailable)
	defer point(`"true"`, "null", http.StatusOK)
	doesNotMatch(t, timedOut("karmada-aggregated-apiserver does not answer"), join.ErrNoApprover)
}

func TestTheTimeoutHoldsWithAServerThatNeverAnswers(t *testing.T) {
	ca := tu.NewCA(t)
	silent := tu.Serve(t, ca.Server(t), tls.RequestClientCert, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	mute := tu.Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	defer mute.Close()
	_, good := inMemory(t)
	// Were the timeout ignored, the test's own deadline would end these calls, since nothing ever answers.
	for _, endpoint := range []string{silent, mute.Addr().String()} {
		opts := good
		opts.Endpoint, opts.Timeout = endpoint, 100*time.Millisecond
		_, err := join.Run(t.Context(), opts)
		matches(t, err, context.DeadlineExceeded)
		opts.Pins, opts.CA = nil, ca.Cert
		_, err = join.Run(t.Context(), opts)
		tu.Fails(t, err, "no answer in time")
		matches(t, err, context.DeadlineExceeded)
	}
	good.Timeout = 100 * time.Millisecond
	_, _, err := join.RunTo(t.Context(), good, join.Outputs{Member: tu.Client(t, &rest.Config{Host: silent, TLSClientConfig: rest.TLSClientConfig{CAData: ca.Cert}})})
	matches(t, err, context.DeadlineExceeded)
}

func TestEachRefusalHasItsError(t *testing.T) {
	for name, c := range map[string]struct {
		leaveOut []bootstraptest.Option
		remove   func() workflow.Task
		want     error
	}{
		"anonymous access is off":    {leaveOut: []bootstraptest.Option{bootstraptest.NoAnonymous}, want: join.ErrNoDiscovery},
		"cluster-info is not public": {remove: rbac.AnonymousRead, want: join.ErrNoDiscovery},
		"tokens may not ask":         {remove: rbac.PostCSRs, want: join.ErrMayNotAsk},
	} {
		t.Run(name, func(t *testing.T) {
			cp, opts := inMemory(t, c.leaveOut...)
			if c.remove != nil {
				tu.Must(workflow.Remove(t.Context(), cp, []workflow.Task{c.remove()}))(t)
			}
			_, err := join.Run(t.Context(), opts)
			matches(t, err, c.want)
		})
	}
}

func TestTheCSRSaysWhichClusterItIsFrom(t *testing.T) {
	cp, opts := inMemory(t)
	opts.Cluster = join.Cluster{ID: "1234", APIEndpoint: "https://member.example", Zones: []string{"a", "b"}}
	creds := tu.Must(join.Run(t.Context(), opts))(t)
	csr := tu.Must(cp.CertificatesV1().CertificateSigningRequests().List(t.Context(), metav1.ListOptions{}))(t).Items[0]
	tu.Equal(t, csr.Annotations["karmada-bootstrap/cluster"], `{"id":"1234","apiEndpoint":"https://member.example","proxyURL":"","zones":["a","b"]}`)
	values := string(tu.Must(creds.HelmValues())(t))
	tu.Contains(t, values, "\ninstallMode: agent\n", "\n  clusterEndpoint: https://member.example\n", "\n  clusterName: member1\n")
	tu.Equal(t, strings.Count(values, "-----BEGIN"), 3)
}
