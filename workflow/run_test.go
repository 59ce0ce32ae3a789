package workflow_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestMain(m *testing.M) { tu.Main(m) }

func configMap(name string, data ...string) *corev1.ConfigMap {
	cm := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Data: map[string]string{}}
	for pair := range slices.Chunk(data, 2) {
		cm.Data[pair[0]] = pair[1]
	}
	return cm
}

func role(name string, verbs ...string) *rbacv1.ClusterRole {
	return &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name}, Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: verbs}}}
}

func binding(name, role string, users ...string) *rbacv1.ClusterRoleBinding {
	b := &rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: name}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role}}
	for _, user := range users {
		b.Subjects = append(b.Subjects, rbacv1.Subject{Kind: "User", Name: user})
	}
	return b
}

func tasks(objs ...workflow.Object) []workflow.Task {
	return []workflow.Task{workflow.Objects("test", objs...)}
}

func apply(t *testing.T, client kubernetes.Interface, objs ...workflow.Object) workflow.Report {
	t.Helper()
	return tu.Must(workflow.Run(t.Context(), client, tasks(objs...)))(t)
}

func TestEveryProblemIsReportedBeforeAnyRequest(t *testing.T) {
	client := tu.NewFake()
	homeless, misplaced := configMap("homeless"), role("misplaced")
	homeless.Namespace, misplaced.Namespace = "", "default"
	_, err := workflow.Run(t.Context(), client, []workflow.Task{
		workflow.Objects("fine", configMap("fine", "k", "1")),
		workflow.Objects("objects", homeless, misplaced, configMap(""), configMap("Capital"), &metav1.PartialObjectMetadata{}, (*corev1.Secret)(nil)),
		workflow.Objects("rival", configMap("fine", "k", "2")).WithLabels(map[string]string{"a": "not valid"}),
		workflow.Func("empty", nil),
		{},
	}, workflow.Skip("typo"), workflow.Concurrency(0))

	tu.Fails(t, err, `task "objects": ConfigMap homeless: metadata.namespace is empty`, "is cluster-scoped", "metadata.name is empty", "Capital", "*v1.PartialObjectMetadata",
		"an object is nil", "declared twice", `"not valid"`, "the function is nil", "task 4 has no name", `cannot skip "typo": the tasks are fine, objects`, "concurrency is 0")
	tu.Equal(t, errors.Is(err, workflow.ErrInvalid), true)
	client.Take().Within(t, 0, 0)
}

func TestSkipProgressAndDryRun(t *testing.T) {
	client := tu.NewFake()
	var events []string
	report := tu.Must(workflow.Run(t.Context(), client, []workflow.Task{
		workflow.Objects("first", configMap("a"), configMap("b")),
		workflow.Invalid("skipped", errors.New("never seen")),
		workflow.Func("own", func(ctx context.Context, step *workflow.Step) error {
			step.Warnf("dry: %t", step.DryRun)
			_, err := step.Run(ctx, tasks(configMap("nested")))
			return err
		}),
	}, workflow.Skip("skipped"), workflow.DryRun(), workflow.OnProgress(func(p workflow.Progress) {
		events = append(events, fmt.Sprint(p.Task, " ", p.Done, "/", p.Total, " ", p.Entry != nil))
	})))(t)

	tu.Equal(t, events, []string{"first 0/2 false", "first 1/2 true", "first 2/2 true", "own 0/0 false", "own 1/1 true"})
	tu.Equal(t, report.String(), "ConfigMap default/a created\nConfigMap default/b created\nConfigMap default/nested created\nwarning: dry: true\ndry run: nothing was written\n")
	tu.Equal(t, report.Entries[2].Task, "own")
	client.Take().Within(t, 3, 0)
}

func TestCancelledRunNeverSucceeds(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	client := tu.NewFake()
	careless := workflow.Func("careless", func(context.Context, *workflow.Step) error { cancel(); return nil })
	report, err := workflow.Run(ctx, client, append(tasks(configMap("a")), careless))
	tu.Equal(t, errors.Is(err, context.Canceled), true)
	tu.Equal(t, len(report.Entries), 1)

	client.Take()
	_, err = workflow.Run(ctx, client, tasks(configMap("b")))
	tu.Equal(t, errors.Is(err, context.Canceled), true)
	client.Take().Within(t, 0, 0)
}

func TestRemove(t *testing.T) {
	tu.OnEachBackend(t, func(t *testing.T, b tu.Backend) {
		ctx := t.Context()
		tu.Must(b.Client.CoreV1().ConfigMaps("default").Create(ctx, configMap("theirs"), metav1.CreateOptions{}))(t)
		declared := append(
			tasks(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "ours"}}, configMap("theirs", "k", "repaired"), role("r", "get"), binding("b", "r", "u")),
			workflow.Func("check", func(context.Context, *workflow.Step) error { return nil }))
		tu.Must(workflow.Run(ctx, b.Client, declared))(t)

		b.Take()
		dry := tu.Must(workflow.Remove(ctx, b.Client, declared, workflow.DryRun()))(t)
		b.Take().Within(t, 4, 0)
		report := tu.Must(workflow.Remove(ctx, b.Client, declared))(t)
		tu.Equal(t, report.String(), `ClusterRoleBinding b deleted
ClusterRole r deleted
ConfigMap default/theirs kept (another installer made it)
Namespace ours kept (namespaces are never deleted)
task check skipped
`)
		tu.Equal(t, dry.Entries, report.Entries)
		tu.Equal(t, tu.Must(workflow.Remove(ctx, b.Client, declared))(t).Changed(), false)
		tu.Contains(t, tu.Must(workflow.Remove(ctx, b.Client, declared, workflow.All()))(t).String(), "default/theirs deleted", "ours kept")
	})
}

func TestRender(t *testing.T) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "s"}, StringData: map[string]string{"k": "hush"}}
	var out strings.Builder
	report := tu.Must(workflow.Render(&out, []workflow.Task{
		workflow.Objects("objects", configMap("c", "k", "no: [text]\n---"), secret, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "ns"}}).WithLabels(map[string]string{"on": "yes"}),
		workflow.Func("wait", func(context.Context, *workflow.Step) error { return nil }),
	}))(t)
	tu.Equal(t, out.String(), `---
apiVersion: v1
kind: Namespace
metadata:
  labels:
    karmada-bootstrap/managed: "true"
    "on": "yes"
  name: ns
---
apiVersion: v1
data:
  k: |-
    no: [text]
    ---
kind: ConfigMap
metadata:
  labels:
    karmada-bootstrap/managed: "true"
    "on": "yes"
  name: c
  namespace: default
`)
	tu.Equal(t, report.String(), "Secret default/s kept (Secrets are not rendered)\ntask wait skipped\n")
}
