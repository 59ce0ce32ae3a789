package join_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/cluster-bootstrap/token/jws"
	"sigs.k8s.io/yaml"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestMain(m *testing.M) { tu.Main(m) }

// prepare makes cp ready for the member "member1", and returns what it is told.
func prepare(t testing.TB, cp *tu.ControlPlane, agents ...string) join.Options {
	return prepareAt(t, cp.Client, clusterinfo.Info{Server: cp.Server, CA: cp.CA.Cert}, agents...)
}

// inMemory is prepare for a control plane of its own, with the rights of "member1".
func inMemory(t testing.TB, leaveOut ...bootstraptest.Option) (*bootstraptest.Server, join.Options) {
	cp := bootstraptest.NewServer(leaveOut...)
	t.Cleanup(cp.Close)
	return cp, prepareAt(t, cp, cp.Info, "member1")
}

func matches(t *testing.T, err error, sentinels ...error) {
	t.Helper()
	for _, sentinel := range sentinels {
		if !errors.Is(err, sentinel) {
			t.Fatalf("want an error that matches %q, got %v", sentinel, err)
		}
	}
	// The library's callers have flags and commands of their own.
	tu.Omits(t, strings.ReplaceAll(err.Error(), "karmada-bootstrap-", ""), "karmada-bootstrap", "--ca-file", "--overwrite", "--output")
}

func doesNotMatch(t *testing.T, err, sentinel error) {
	t.Helper()
	if errors.Is(err, sentinel) {
		t.Fatalf("want an error that does not match %q, got %v", sentinel, err)
	}
}

func countCSRs(t *testing.T, client kubernetes.Interface) int {
	return len(tu.Must(client.CertificatesV1().CertificateSigningRequests().List(t.Context(), metav1.ListOptions{}))(t).Items)
}

func prepareAt(t testing.TB, client kubernetes.Interface, info clusterinfo.Info, agents ...string) join.Options {
	token := tu.Must(tokens.Generate())(t)
	// Joining never uses the generator, and this mode saves the wait for its admission policy.
	cfg := bootstrap.Config{Info: clusterinfo.Info{Server: "elsewhere.example", CA: info.CA}, Generator: rbac.Wildcard, Agents: agents, Tokens: []tokens.Spec{{Token: token}}}
	tu.Must(workflow.Run(t.Context(), client, append(bootstrap.Tasks(cfg),
		rbac.WaitInForce(time.Minute, rbac.AnonymousRead(), rbac.PostCSRs(), rbac.AutoApprove(), rbac.CertificateRotation()),
		tokens.WaitAccepted(token, time.Minute), clusterinfo.WaitForSignature(token, time.Minute))))(t)
	return join.Options{Endpoint: info.Server, Token: token, ClusterName: "member1", Pins: tu.Must(cfg.Info.Pins())(t)}
}

func TestJoin(t *testing.T) {
	tu.Versioned(t)
	cp := tu.Shared(t)
	cp.StartApprover(t)
	opts := prepare(t, cp, "member1")
	opts.Pins, opts.Validity = []string{"sha256:" + strings.Repeat("0", 64) + ", " + strings.ToUpper(opts.Pins[0])}, 48*time.Hour
	creds := tu.Must(join.Run(t.Context(), opts))(t)
	tu.Equal(t, fmt.Sprint(creds.Lacks, creds.MayRenew, creds.Unreviewed), "[] true")
	tu.Equal(t, time.Until(creds.Expires).Round(time.Hour), 48*time.Hour)
	tu.Equal(t, countCSRs(t, cp.Client), 1)

	content := tu.Must(creds.Kubeconfig())(t)
	agent := tu.Must(clientcmd.RESTConfigFromKubeConfig(content))(t)
	tu.Must(tu.Must(dynamic.NewForConfig(agent))(t).Resource(tu.Works).Namespace("karmada-es-member1").List(t.Context(), metav1.ListOptions{}))(t)

	var values struct {
		Agent struct{ Kubeconfig map[string]string }
	}
	tu.Check(t, yaml.Unmarshal(tu.Must(creds.HelmValues())(t), &values))
	tu.Equal(t, values.Agent.Kubeconfig, map[string]string{"server": cp.Server, "caCrt": string(cp.CA.Cert), "crt": string(agent.CertData), "key": string(agent.KeyData)})

	tu.Must(workflow.Run(t.Context(), cp.Client, []workflow.Task{creds.SecretTask("default")}))(t)
	tu.Equal(t, tu.Must(cp.Client.CoreV1().Secrets("default").Get(t.Context(), "karmada-kubeconfig", metav1.GetOptions{}))(t).Data["karmada-kubeconfig"], content)
	tu.Omits(t, fmt.Sprintf("%v %+v %#v %s", creds, creds, creds, tu.Must(json.Marshal(creds))(t)), "PRIVATE")
}

func TestMissingRightsAreNamed(t *testing.T) {
	cp := tu.Shared(t)
	cp.StartApprover(t)
	opts := prepare(t, cp)
	tu.Must(workflow.Remove(t.Context(), cp.Client, []workflow.Task{rbac.CertificateRotation()}))(t)
	creds := tu.Must(join.Run(t.Context(), opts))(t)
	tu.Contains(t, strings.Join(creds.Lacks, "\n"), "create on secrets in karmada-cluster", "update on clusters/status.cluster.karmada.io named member1")
	tu.Equal(t, creds.MayRenew, false)
}

func TestACSRThatGoesNowhere(t *testing.T) {
	cp := tu.Shared(t)
	opts := prepare(t, cp)
	impatient := opts
	impatient.Timeout = 3 * time.Second
	_, err := join.Run(t.Context(), impatient)
	tu.Fails(t, err, "nobody has approved it")
	matches(t, err, join.ErrNotIssued, context.DeadlineExceeded)

	cp.OnCSR(t, func(ctx context.Context, csr *certificatesv1.CertificateSigningRequest) {
		cp.Decide(ctx, csr, certificatesv1.CertificateDenied, "not today")
	})
	_, err = join.Run(t.Context(), opts)
	tu.Fails(t, err, "Denied", "not today")
	doesNotMatch(t, err, context.DeadlineExceeded)
}

func TestWithTheCAAnonymousAccessMayBeOff(t *testing.T) {
	cp := tu.Start(t, tu.Options{APIServerFlags: []string{"--anonymous-auth=false"}})
	cp.StartApprover(t)
	opts := prepare(t, cp, "member1")
	_, err := join.Run(t.Context(), opts)
	tu.Fails(t, err, "anonymous access off")
	matches(t, err, join.ErrNoDiscovery)

	opts.Pins, opts.CA = nil, cp.CA.Cert
	tu.Must(join.Run(t.Context(), opts))(t)
	otherCA := opts
	otherCA.CA = tu.NewCA(t).Cert
	_, err = join.Run(t.Context(), otherCA)
	tu.Fails(t, err, "unknown authority", "the token was not used")
	opts.Token = tu.Must(tokens.Generate())(t)
	_, err = join.Run(t.Context(), opts)
	tu.Fails(t, err, "has expired, was deleted or is mistyped")
}

func TestTheTokenNeverReachesAnImpostor(t *testing.T) {
	genuine, forged := tu.NewCA(t), tu.NewCA(t)
	token := tu.Must(tokens.Generate())(t)
	signed := func(secret, server string, ca ...[]byte) map[string]string {
		content, _, _ := unstructured.NestedString(tu.BootstrapObjects(t, tu.AsChart, server, slices.Concat(ca...))[0].Object, "data", "kubeconfig")
		return map[string]string{"kubeconfig": content, "jws-kubeconfig-" + token.ID(): tu.Must(jws.ComputeDetachedSignature(content, token.ID(), secret))(t)}
	}
	secret := token.Reveal()[7:]
	for name, c := range map[string]struct {
		servedBy tu.KeyPair
		reads    []map[string]string
		want     string
	}{
		"a wrong signature":          {genuine, []map[string]string{signed("0000000000000000", "https://a", genuine.Cert)}, "wrong signature"},
		"a wrong pin":                {forged, []map[string]string{signed(secret, "https://a", forged.Cert)}, "no pin matches"},
		"a copy of the real content": {forged, []map[string]string{signed(secret, "https://a", genuine.Cert)}, "unknown authority"},
		"a forged CA in the bundle":  {forged, []map[string]string{signed(secret, "https://a", genuine.Cert, forged.Cert)}, "unknown authority"},
		"reads that differ":          {genuine, []map[string]string{signed(secret, "https://a", genuine.Cert, forged.Cert), signed(secret, "https://a", genuine.Cert)}, "differs"},
	} {
		t.Run(name, func(t *testing.T) {
			var reads atomic.Int32
			server := tu.ServeTLS(t, c.servedBy, func(w http.ResponseWriter, r *http.Request) {
				if r.Header.Get("Authorization") != "" {
					t.Error("the token was sent")
				}
				w.Header().Set("Content-Type", "application/json")
				_ = json.NewEncoder(w).Encode(corev1.ConfigMap{Data: c.reads[int(reads.Add(1)-1)%len(c.reads)]})
			})
			_, err := join.Run(t.Context(), join.Options{Endpoint: server, Token: token, ClusterName: "a", Pins: tu.Must(clusterinfo.Info{CA: genuine.Cert}.Pins())(t)})
			tu.Fails(t, err, "discovery: ", c.want)
		})
	}
}

func TestTheCSRIsWatchedAndABrokenWatchIsResumed(t *testing.T) {
	cp := tu.Shared(t)
	opts := prepare(t, cp, "member1")
	forward := tu.Forward(t, cp.Anonymous())
	var watches, gets atomic.Int32
	opts.Endpoint = tu.Serve(t, cp.CA.Server(t), tls.RequestClientCert, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch verb := tu.Verb(r); {
		case verb == "watch" && watches.Add(1) == 1:
			w.Header().Set("Content-Type", "application/json")
			return
		case verb == "watch":
			cp.StartApprover(t)
		case verb == "get" && strings.Contains(r.URL.Path, "certificatesigningrequests"):
			gets.Add(1)
		}
		forward.ServeHTTP(w, r)
	}))
	creds, err := join.Run(t.Context(), opts)
	tu.Equal(t, creds.Server, opts.Endpoint)
	tu.Equal(t, gets.Load(), 1)
	// This gateway asks for a client certificate and then drops it, which only the proof can show.
	tu.Fails(t, err, "a gateway ends TLS")
	matches(t, err, join.ErrUnproven, join.ErrRejected)
}

func TestBadOptions(t *testing.T) {
	_, err := join.Run(t.Context(), join.Options{
		Endpoint: "http://a.example", ClusterName: "rbac-generator", Validity: time.Second, ProxyURL: "ftp://me:hunter2@a.example", Cluster: join.Cluster{Region: "a b"},
	})
	tu.Fails(t, err, "not https", "token: missing", "pins: missing", "would be the generator", "validity", "proxy URL", "region")
	tu.Omits(t, err.Error(), "hunter2")
	matches(t, err, workflow.ErrInvalid)
	tu.Fails(t, join.Options{Pins: []string{"md5:00"}}.Validate(), "pin 1: malformed")
}

func BenchmarkJoin(b *testing.B) {
	cp := tu.Start(b, tu.Options{Durable: true})
	cp.StartApprover(b)
	opts := prepare(b, cp, "member1")
	for b.Loop() {
		tu.Must(join.Run(b.Context(), opts))(b)
	}
}
