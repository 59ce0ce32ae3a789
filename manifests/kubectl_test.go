package manifests_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/manifests"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const jsonStart = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "x", "namespace": "default"}, `

// awkward has files that a YAML library reads or writes otherwise than kubectl reads them.
var awkward = []string{
	"apiVersion: v1\nkind: ConfigMap\nmetadata: {name: x, namespace: default}\ndata:\n  key: |\n    no final\n    newline",
	"# caf\xe9\napiVersion: v1 # \xff\nkind: ConfigMap\nmetadata: {name: x, namespace: default}\n",
	jsonStart + "\"data\": {\"a\": \"x\u0085y\", \"b\": \"p\u2028q\", \"c\": \"\x7f\ufeff\ufffe😀\", \"d\": \" a\\n\\tb \", \"e\": \"0o17\", \"f\": \"=\"}}",
	jsonStart + `"x": {"<<": {"a": "b"}, "y": "<<", "n": [1, 1.5, 9007199254740993, null]}}`,
}

func asJSON(t *testing.T, m manifests.Manifest) string {
	return string(tu.Must(json.Marshal(m.Object.Object))(t))
}

func TestFilesMeanWhatTheyDoToKubectl(t *testing.T) {
	cp := tu.Shared(t)
	for _, text := range awkward {
		kubectl := func(text string) string {
			return asJSON(t, read(t, cp.Kubectl(t, text, "create", "--dry-run=client", "--validate=false", "-o", "json", "-f", "-"))[0])
		}
		ours := read(t, text)
		tu.Equal(t, asJSON(t, ours[0]), kubectl(text))
		tu.Equal(t, kubectl(render(t, ours, manifests.Options{})), asJSON(t, ours[0]))
	}
}

func TestNothingIsAppliedBeforeTheServerHasJudgedAll(t *testing.T) {
	tu.Versioned(t)
	cp := tu.Shared(t)
	// An object of the same name in the namespace that stands in for a missing one must not matter.
	tu.Must(workflow.Run(t.Context(), cp.Client, task(t, cp, workload("same", ""), manifests.Options{Namespace: "default"})))(t)
	defer cp.Kubectl(t, "", "delete", "deployment", "same")
	var traffic tu.Traffic
	client := tu.Must(dynamic.NewForConfig(traffic.Config(cp.Admin())))(t)
	run := func(text, namespace string, opts ...workflow.Option) (workflow.Report, error) {
		return workflow.Run(t.Context(), cp.Client, []workflow.Task{manifests.Task("app", client, read(t, two+"---\n"+text), manifests.Options{Namespace: namespace})}, opts...)
	}
	for text, want := range map[string]string{
		strings.Replace(workload("x", ""), "image: app", "image: app, resources: {limits: {memory: 1GB}}", 1): "quantities must match",
		workload("x", "restartPolicy: Never"):                        "restartPolicy",
		strings.Replace(workload("same", ""), ", image: app", "", 1): "image: Required",
	} {
		for _, namespace := range []string{"kube-public", "missing"} {
			for _, opts := range [][]workflow.Option{{workflow.DryRun()}, nil} {
				report, err := run(text, namespace, opts...)
				tu.Fails(t, err, "document 2", `in namespace "`+namespace+`"`, want)
				tu.Equal(t, len(report.Entries), 0)
				traffic.Take().Within(t, 4, 0)
			}
		}
	}
	tu.Must(run(strings.ReplaceAll(workload("same", ""), "app: same", "app: other"), "missing", workflow.DryRun()))(t)
	tu.Omits(t, strings.Join(traffic.Take(), "\n"), "/missing/")
}

func TestAFieldThatKubectlSetIsDropped(t *testing.T) {
	tu.Versioned(t)
	cp := tu.Shared(t)
	text := func(keys, pod string) string {
		return "apiVersion: v1\nkind: Secret\nmetadata: {name: x}\nstringData: {" + keys + "}\n---\n" + workload("made-by-kubectl", pod)
	}
	run := func(text string, opts ...workflow.Option) workflow.Report {
		return tu.Must(workflow.Run(t.Context(), cp.Client, task(t, cp, text, manifests.Options{Namespace: "default"}), opts...))(t)
	}
	before, after := text("a: one, b: two", "hostPID: true, volumes: [{name: v, emptyDir: {}}, {name: w, emptyDir: {}}]"), text("a: one", "volumes: [{name: v, emptyDir: {}}]")
	cp.Kubectl(t, before, "apply", "-f", "-")
	defer cp.Kubectl(t, "", "delete", "deployment", "made-by-kubectl")
	cp.Kubectl(t, "", "label", "secret/x", "theirs=stays")
	tu.Equal(t, run(before).Changed(), false)

	dry, report := run(after, workflow.DryRun()), run(after)
	tu.Equal(t, report.String(), "Secret default/x updated\n    - data.b\nDeployment default/made-by-kubectl updated\n    - spec.template.spec.hostPID\n    - spec.template.spec.volumes[1]\n")
	tu.Equal(t, dry.Entries, report.Entries)
	secret := tu.Must(cp.Client.CoreV1().Secrets("default").Get(t.Context(), "x", metav1.GetOptions{}))(t)
	tu.Equal(t, secret.Data, map[string][]byte{"a": []byte("one")})
	tu.Equal(t, secret.Labels, map[string]string{"theirs": "stays"})
	pod := tu.Must(cp.Client.AppsV1().Deployments("default").Get(t.Context(), "made-by-kubectl", metav1.GetOptions{}))(t).Spec.Template.Spec
	tu.Equal(t, fmt.Sprint(pod.HostPID, len(pod.Volumes)), "false 1")
	tu.Equal(t, run(after).Changed(), false)
}

func TestAnAggregatedRoleKeepsItsRules(t *testing.T) {
	cp := tu.Shared(t)
	tasks := task(t, cp, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: all}, rules: [],
aggregationRule: {clusterRoleSelectors: [{matchLabels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}}]}}`, manifests.Options{})
	tu.Must(workflow.Run(t.Context(), cp.Client, tasks))(t)
	tu.Eventually(t, func() error {
		if role, err := cp.Client.RbacV1().ClusterRoles().Get(t.Context(), "all", metav1.GetOptions{}); err != nil || len(role.Rules) == 0 {
			return fmt.Errorf("no rules yet: %w", err)
		}
		return nil
	})
	tu.Equal(t, tu.Must(workflow.Run(t.Context(), cp.Client, tasks))(t).String(), "ClusterRole all unchanged\n")
}
