package clusterinfo_test

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestMain(m *testing.M) { tu.Main(m) }

// onEachClient adds client-go's own fakes, as users have them, with nothing made stricter.
func onEachClient(t *testing.T, test func(*testing.T, tu.Backend)) {
	for name, plain := range map[string]*fake.Clientset{"NewClientset": fake.NewClientset(), "NewSimpleClientset": fake.NewSimpleClientset()} {
		t.Run(name, func(t *testing.T) {
			test(t, tu.Backend{Client: plain, Take: func() tu.Requests { return tu.Take(plain) }})
		})
	}
	tu.OnEachBackend(t, test)
}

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
			report := run(t, client, clusterinfo.Publish(info, nil))
			// The first entry is the record.
			tu.Equal(t, report.Entries[1].Changed(), c.diff != "")
			tu.Contains(t, report.String(), c.diff)
			tu.Omits(t, report.String(), "hunter2")

			live := published(t, client)
			tu.Equal(t, live.Data["jws-kubeconfig-abcdef"] != "", c.diff == "")
			tu.Equal(t, live.Data["theirs"], "stays")
			tu.Equal(t, len(tu.Must(tu.Must(clusterinfo.FromConfigMap(live))(t).Pins())(t)), 2)
		})
	}
}

func TestADefaultLeavesWhatIsNamed(t *testing.T) {
	onEachClient(t, func(t *testing.T, b tu.Backend) {
		named := clusterinfo.Info{Server: "https://public.example", CA: tu.NewCA(t).Cert}
		run(t, b.Client, clusterinfo.Publish(named, nil))
		for _, ca := range [][]byte{named.CA, tu.NewCA(t).Cert} {
			tu.Equal(t, run(t, b.Client, fallBackOn("private.example", ca)).Changed(), false)
		}
		tu.Equal(t, tu.Must(clusterinfo.Read(t.Context(), b.Client))(t), named)
	})
}

func fallBackOn(server string, ca []byte) workflow.Task {
	return clusterinfo.Publish(clusterinfo.Info{}, &clusterinfo.Options{Default: clusterinfo.Info{Server: server, CA: ca}})
}

func recorded(t *testing.T, client kubernetes.Interface) clusterinfo.Info {
	record := tu.Must(client.CoreV1().ConfigMaps("kube-system").Get(t.Context(), "karmada-bootstrap-generator", metav1.GetOptions{}))(t)
	return clusterinfo.Info{Server: record.Data["endpoint"], CA: []byte(record.Data["ca"])}
}

func TestFormat2sAnnotationsMoveToTheRecord(t *testing.T) {
	const inCluster = "https://karmada-apiserver.karmada-system.svc:5443"
	ca := tu.NewCA(t).Cert
	annotated := clusterinfo.Info{Server: "https://annotated.example", CA: tu.NewCA(t).Cert}
	own := clusterinfo.Info{Server: inCluster, CA: ca}
	for name, c := range map[string]struct {
		named, want clusterinfo.Info
		reset       bool
	}{
		"a plain run":  {want: annotated},
		"a named part": {named: clusterinfo.Info{Server: "named.example"}, want: clusterinfo.Info{Server: "https://named.example", CA: annotated.CA}},
		"a reset":      {reset: true, want: clusterinfo.Info{CA: annotated.CA}},
	} {
		t.Run(name, func(t *testing.T) {
			onEachClient(t, func(t *testing.T, b tu.Backend) {
				// The record is older than the annotations, and Karmada's chart has since reset the content.
				run(t, b.Client, clusterinfo.Publish(clusterinfo.Info{Server: "older.example", CA: ca}, nil))
				live := published(t, b.Client)
				live.Data["kubeconfig"] = content("", inCluster, ca, "")
				live.Annotations = map[string]string{"karmada-bootstrap/endpoint": annotated.Server, "karmada-bootstrap/ca": string(annotated.CA)}
				tu.Must(b.Client.CoreV1().ConfigMaps("kube-public").Update(t.Context(), live, metav1.UpdateOptions{}))(t)

				task := clusterinfo.Publish(c.named, &clusterinfo.Options{Default: own, ResetEndpoint: c.reset})
				b.Take()
				tu.Contains(t, tu.Must(workflow.Run(t.Context(), b.Client, []workflow.Task{task}, workflow.DryRun()))(t).String(), "cluster-info updated")
				tu.Equal(t, b.Take().Writes(), 0)

				run(t, b.Client, task)
				tu.Equal(t, recorded(t, b.Client), c.want)
				tu.Equal(t, tu.Must(clusterinfo.Read(t.Context(), b.Client))(t), clusterinfo.Info{Server: cmp.Or(c.want.Server, inCluster), CA: c.want.CA})
				tu.Omits(t, fmt.Sprint(published(t, b.Client).Annotations), "karmada-bootstrap/endpoint", "karmada-bootstrap/ca")
				tu.Equal(t, run(t, b.Client, task).Changed(), false)
			})
		})
	}
}

func TestADamagedAnnotationIsNotRecorded(t *testing.T) {
	client, ca := fake.NewClientset(), tu.NewCA(t).Cert
	run(t, client, fallBackOn("a.example", ca))
	live := published(t, client)
	live.Annotations["karmada-bootstrap/endpoint"] = "http://a.example"
	tu.Must(client.CoreV1().ConfigMaps("kube-public").Update(t.Context(), live, metav1.UpdateOptions{}))(t)
	tu.Take(client)
	_, err := workflow.Run(t.Context(), client, []workflow.Task{fallBackOn("a.example", ca)})
	tu.Fails(t, err, "damaged, so name it again or reset it")
	tu.Equal(t, tu.Take(client).Writes(), 0)
	run(t, client, clusterinfo.Publish(clusterinfo.Info{Server: "a.example"}, &clusterinfo.Options{}))
}

func TestAnImmutableOneThatIsWrongSaysHowToReplaceIt(t *testing.T) {
	onEachClient(t, func(t *testing.T, b tu.Backend) {
		ca := tu.NewCA(t).Cert
		put(t, b.Client, true, map[string]string{"kubeconfig": content("", "https://a.example", ca, "")})
		run(t, b.Client, clusterinfo.Publish(clusterinfo.Info{Server: "a.example", CA: ca}, nil))
		before := published(t, b.Client)
		tu.Equal(t, before.Annotations, nil)
		_, err := workflow.Run(t.Context(), b.Client, []workflow.Task{clusterinfo.Publish(clusterinfo.Info{Server: "b.example", CA: ca}, nil)})
		tu.Fails(t, err, "immutable", "kubectl delete configmaps cluster-info -n kube-public")
		tu.Equal(t, published(t, b.Client), before)
		_, err = workflow.Run(t.Context(), b.Client, []workflow.Task{clusterinfo.WaitForSignature(tu.Must(tokens.Generate())(t), time.Minute)})
		tu.Fails(t, err, "immutable, so it never will be signed")
	})
}

func TestSignaturesSurviveARerunAndGoWithTheContent(t *testing.T) {
	cp, token := tu.Shared(t), tu.Must(tokens.Generate())(t)
	info := clusterinfo.Info{Server: cp.Server, CA: cp.CA.Cert}
	wait := clusterinfo.WaitForSignature(token, time.Minute)
	run(t, cp.Client, clusterinfo.Publish(info, nil), tokens.Ensure(tokens.Spec{Token: token}), wait)

	cp.StopControllers()
	run(t, cp.Client, clusterinfo.Publish(info, nil))
	tu.Check(t, clusterinfo.VerifySignature(published(t, cp.Client), token))
	mistyped := tu.Must(tokens.Parse(token.ID() + ".0000000000000000"))(t)
	tu.Equal(t, clusterinfo.VerifySignature(published(t, cp.Client), mistyped), clusterinfo.ErrWrongSignature, cmpopts.EquateErrors())

	info.Server = "moved.example"
	_, err := workflow.Run(t.Context(), cp.Client, []workflow.Task{clusterinfo.Publish(info, nil), clusterinfo.WaitForSignature(token, time.Second)})
	tu.Fails(t, err, "bootstrapsigner")
	tu.Equal(t, err, clusterinfo.ErrUnsigned, cmpopts.EquateErrors())

	cp.ResumeControllers(t)
	run(t, cp.Client, wait)
}
