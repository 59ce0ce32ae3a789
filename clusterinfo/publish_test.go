package clusterinfo_test

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestMain(m *testing.M) { tu.Main(m) }

func run(t *testing.T, client kubernetes.Interface, tasks ...workflow.Task) workflow.Report {
	t.Helper()
	return tu.Must(workflow.Run(t.Context(), client, tasks))(t)
}

func published(t *testing.T, client kubernetes.Interface) *corev1.ConfigMap {
	return tu.Must(client.CoreV1().ConfigMaps("kube-public").Get(t.Context(), "cluster-info", metav1.GetOptions{}))(t)
}

func put(t *testing.T, client kubernetes.Interface, immutable bool, data map[string]string) {
	configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "cluster-info"}, Immutable: &immutable, Data: data}
	tu.Must(client.CoreV1().ConfigMaps("kube-public").Create(t.Context(), configMap, metav1.CreateOptions{}))(t)
}

func content(name, server string, ca []byte, more string) string {
	return fmt.Sprintf("clusters: [{name: %q, cluster: {server: %q, certificate-authority-data: %s}}]\n%s", name, server, base64.StdEncoding.EncodeToString(ca), more)
}

func TestWhatIsPublishedIsComparedByMeaning(t *testing.T) {
	a, b := tu.NewCA(t), tu.NewCA(t)
	info := clusterinfo.Info{Server: "a.example", CA: slices.Concat(a.Cert, a.Key, b.Cert)}
	both := slices.Concat(b.Cert, a.Cert)
	for name, c := range map[string]struct{ content, diff string }{
		"the same":        {content("", "https://A.example:443/", both, ""), ""},
		"another server":  {content("", "https://b.example", both, ""), "- server https://b.example\n    + server https://a.example"},
		"a CA short":      {content("", "https://a.example", a.Cert, ""), "+ CA sha256:"},
		"no scheme":       {content("", "a.example", both, ""), "https://"},
		"a named cluster": {content("karmada", "https://a.example", both, ""), "empty name"},
		"a user":          {content("", "https://a.example", both, "users: [{name: u, user: {token: hunter2}}]"), "credentials"},
		"a password":      {content("", "https://u:hunter2@a.example", both, ""), "credentials"},
		"a key":           {content("", "https://a.example", slices.Concat(both, a.Key), ""), "private key"},
		"indented PEM":    {content("", "https://a.example", bytes.ReplaceAll(both, []byte("\n"), []byte("\n ")), ""), "well-formed"},
		"not YAML":        {"{{", "does not parse"},
	} {
		t.Run(name, func(t *testing.T) {
			client := tu.NewFake()
			put(t, client, false, map[string]string{"kubeconfig": c.content, "jws-kubeconfig-abcdef": "signature", "theirs": "stays"})
			report := run(t, client, clusterinfo.Publish(info))
			tu.Equal(t, report.Changed(), c.diff != "")
			tu.Contains(t, report.String(), c.diff)
			tu.Omits(t, report.String(), "hunter2")

			live := published(t, client)
			tu.Equal(t, live.Data["jws-kubeconfig-abcdef"] != "", c.diff == "")
			tu.Equal(t, live.Data["theirs"], "stays")
			tu.Equal(t, len(tu.Must(tu.Must(clusterinfo.FromConfigMap(live))(t).Pins())(t)), 2)
		})
	}
}

func TestADefaultEndpointLeavesANamedOne(t *testing.T) {
	tu.OnEachBackend(t, func(t *testing.T, b tu.Backend) {
		first, second := tu.NewCA(t).Cert, tu.NewCA(t).Cert
		run(t, b.Client, clusterinfo.Publish(clusterinfo.Info{Server: "public.example", CA: first}))
		tu.Equal(t, run(t, b.Client, clusterinfo.PublishDefault(clusterinfo.Info{Server: "private.example", CA: first})).Changed(), false)
		run(t, b.Client, clusterinfo.PublishDefault(clusterinfo.Info{Server: "private.example", CA: second}))
		tu.Equal(t, tu.Must(clusterinfo.Read(t.Context(), b.Client))(t), clusterinfo.Info{Server: "https://public.example", CA: second})
	})
}

func TestAnImmutableOneThatIsWrongSaysHowToReplaceIt(t *testing.T) {
	tu.OnEachBackend(t, func(t *testing.T, b tu.Backend) {
		ca := tu.NewCA(t).Cert
		put(t, b.Client, true, map[string]string{"kubeconfig": content("", "https://a.example", ca, "")})
		b.Take()
		run(t, b.Client, clusterinfo.Publish(clusterinfo.Info{Server: "a.example", CA: ca}))
		_, err := workflow.Run(t.Context(), b.Client, []workflow.Task{clusterinfo.Publish(clusterinfo.Info{Server: "b.example", CA: ca})})
		tu.Fails(t, err, "immutable", "kubectl delete configmaps cluster-info -n kube-public")
		b.Take().Within(t, 6, 0)
		_, err = workflow.Run(t.Context(), b.Client, []workflow.Task{clusterinfo.WaitForSignature(tu.Must(tokens.Generate())(t), time.Minute)})
		tu.Fails(t, err, "immutable, so it never will be signed")
	})
}

func TestSignaturesSurviveARerunAndGoWithTheContent(t *testing.T) {
	cp, token := tu.Shared(t), tu.Must(tokens.Generate())(t)
	info := clusterinfo.Info{Server: cp.Server, CA: cp.CA.Cert}
	wait := clusterinfo.WaitForSignature(token, time.Minute)
	run(t, cp.Client, clusterinfo.Publish(info), tokens.Ensure(tokens.Spec{Token: token}), wait)

	cp.StopControllers()
	run(t, cp.Client, clusterinfo.Publish(info))
	tu.Check(t, clusterinfo.VerifySignature(published(t, cp.Client), token))
	mistyped := tu.Must(tokens.Parse(token.ID() + ".0000000000000000"))(t)
	tu.Equal(t, errors.Is(clusterinfo.VerifySignature(published(t, cp.Client), mistyped), clusterinfo.ErrWrongSignature), true)

	info.Server = "moved.example"
	_, err := workflow.Run(t.Context(), cp.Client, []workflow.Task{clusterinfo.Publish(info), clusterinfo.WaitForSignature(token, 2*time.Second)})
	tu.Fails(t, err, "bootstrapsigner")
	tu.Equal(t, errors.Is(err, clusterinfo.ErrUnsigned), true)

	cp.ResumeControllers(t)
	run(t, cp.Client, wait)
}
