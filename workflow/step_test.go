package workflow_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func nothing(context.Context, *workflow.Step) error { return nil }

func TestAPreviewLeavesNoTrace(t *testing.T) {
	for _, opts := range [][]workflow.Option{{workflow.DryRun()}, nil} {
		client, progress := tu.NewFake(), 0
		apply(t, client, configMap("x"))
		own := workflow.Func("own", func(ctx context.Context, step *workflow.Step) error {
			tu.Equal(t, tu.Must(step.Preview(ctx, tasks(configMap("never"))))(t).Entries[0].Action, workflow.Created)
			tu.Equal(t, tu.Must(step.PreviewRemoval(ctx, tasks(configMap("x"))))(t).Entries[0].Action, workflow.Deleted)
			if !step.DryRun {
				tu.Must(step.Remove(ctx, tasks(configMap("x")), workflow.DryRun()))(t)
			}
			tu.Must(step.Remove(ctx, tasks(configMap("x"))))(t)
			tu.Equal(t, tu.Must(step.Preview(ctx, tasks(configMap("x"))))(t).Entries[0].Action, workflow.Created)
			return nil
		})
		report := tu.Must(workflow.Run(t.Context(), client, []workflow.Task{own}, append(opts, workflow.OnProgress(func(workflow.Progress) { progress++ }))...))(t)
		tu.Equal(t, fmt.Sprint(report.Entries), "[ConfigMap default/x deleted]")
		tu.Equal(t, progress, 2)
		tu.Equal(t, len(tu.Must(client.CoreV1().ConfigMaps("default").List(t.Context(), metav1.ListOptions{}))(t).Items), len(opts))
	}
}

func TestAComputedTaskKeepsItsRemovalRenderingAndPermissions(t *testing.T) {
	client, ctx := tu.NewFake(), t.Context()
	apply(t, client, configMap("settings", "name", "chosen"))
	computed := []workflow.Task{workflow.Computed("computed", func(ctx context.Context, step *workflow.Step) ([]workflow.Task, error) {
		settings, err := step.Client.CoreV1().ConfigMaps("default").Get(ctx, "settings", metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return tasks(role(settings.Data["name"])), nil
	}, tasks(role("fallback"))...).WithLabels(map[string]string{"a": "b"}).WithPermissions(workflow.Permission{Verb: "get", Resource: "configmaps"})}

	report := tu.Must(workflow.Run(ctx, client, computed))(t)
	tu.Equal(t, report.Entries[0].Task+": "+report.String(), "computed: ClusterRole chosen created\n")
	tu.Equal(t, tu.Must(client.RbacV1().ClusterRoles().Get(ctx, "chosen", metav1.GetOptions{}))(t).Labels["a"], "b")
	tu.Equal(t, tu.Must(workflow.Remove(ctx, client, computed))(t).String(), "ClusterRole chosen deleted\n")

	var out strings.Builder
	tu.Must(workflow.Render(&out, computed))(t)
	tu.Contains(t, out.String(), "name: fallback", "a: b")
	tu.Contains(t, fmt.Sprint(tu.Must(workflow.Permissions(computed))(t)), "get configmaps", `update clusterroles "fallback"`)
	tu.Equal(t, tu.Must(computed[0].Objects())(t)[0].GetName(), "fallback")

	tu.Must(workflow.Remove(ctx, client, tasks(configMap("settings"))))(t)
	_, err := workflow.Run(ctx, client, computed)
	tu.Fails(t, err, `task "computed": configmaps "settings" not found`)
}

func TestValidateCallsNoFunction(t *testing.T) {
	compute := func(context.Context, *workflow.Step) ([]workflow.Task, error) { panic("called") }
	tu.Check(t, workflow.Validate([]workflow.Task{workflow.Computed("fine", compute)}))
	err := workflow.Validate([]workflow.Task{workflow.Computed("outer", compute, tasks(configMap(""))...), workflow.Computed("nil", nil)}, workflow.Skip("typo"), workflow.RetryFor(-1))
	tu.Fails(t, err, `task "outer": ConfigMap default/: metadata.name is empty`, "the function is nil", "cannot skip", "must not be negative")
	tu.Equal(t, errors.Is(err, workflow.ErrInvalid), true)
}

func TestAFuncsDeclaredTasksStandForIt(t *testing.T) {
	refuse := func(_, _ *rbacv1.ClusterRole) ([]string, error) { return nil, errors.New("name a stage") }
	unrenderable := workflow.Func("own", nothing, workflow.ObjectWithRule("role", role("r"), refuse))
	tu.Equal(t, tu.Must(unrenderable.Objects())(t)[0].(*rbacv1.ClusterRole).Name, "r")
	_, err := workflow.Render(io.Discard, []workflow.Task{unrenderable})
	tu.Fails(t, err, `task "own": name a stage`)
	// A token's Secret would never expire without its rule.
	token := tu.Must(tokens.Ensure(tokens.Spec{Token: tu.Must(tokens.Generate())(t)}).Objects())(t)[0].(*corev1.Secret)
	tu.Contains(t, string(token.Data["expiration"]), "Z")
	tu.Equal(t, len(tu.Must(workflow.Func("plain", nothing).Objects())(t)), 0)

	// The declared tasks keep their order, and what they add to one ConfigMap is one document.
	declared := []workflow.Task{workflow.Func("own", nothing, slices.Concat(tasks(deployment(t, "", "", "")), tasks(configMap("x", "a", "1")), tasks(configMap("x", "b", "2")))...)}
	var out strings.Builder
	tu.Must(workflow.Render(&out, declared))(t)
	docs := strings.Split(out.String(), "---\n")[1:]
	tu.Equal(t, len(docs), 2)
	tu.Contains(t, docs[0], "apiVersion: apps/v1\nkind: Deployment\n")
	tu.Contains(t, docs[1], "a: \"1\"\n  b: \"2\"\n")
	tu.Contains(t, fmt.Sprint(tu.Must(workflow.Permissions(declared))(t)), `patch deployments "x"`)
	client := tu.NewFake()
	apply(t, client, deployment(t, "", "", ""))
	tu.Equal(t, actions(tu.Must(workflow.Remove(t.Context(), client, declared))(t))[workflow.Deleted], 1)

	err = workflow.Validate([]workflow.Task{workflow.Func("own", nothing, tasks(&Mouse{}, nil)...)})
	tu.Fails(t, err, "has no apiVersion and kind", "an object is nil")
}

func TestAValueIsReadOncePerRunAndHoldsForARemoval(t *testing.T) {
	client, reads := tu.NewFake(), 0
	name := workflow.OncePerRun(func(ctx context.Context, step *workflow.Step) (string, error) {
		reads++
		settings, err := step.Client.CoreV1().ConfigMaps("default").Get(ctx, "settings", metav1.GetOptions{})
		if err != nil {
			return "", err
		}
		return settings.Data["name"], nil
	})
	named := func(suffix string) workflow.Task {
		return workflow.Computed(suffix, func(ctx context.Context, step *workflow.Step) ([]workflow.Task, error) {
			name, err := name(ctx, step)
			return tasks(role(name + suffix)), err
		})
	}
	declared := append(tasks(configMap("settings", "name", "chosen")), named("-a"), named("-b"))
	tu.Must(workflow.Run(t.Context(), client, declared))(t)
	tu.Equal(t, tu.Must(workflow.Remove(t.Context(), client, declared))(t).String(), "ClusterRole chosen-b deleted\nClusterRole chosen-a deleted\nConfigMap default/settings deleted\n")
	tu.Equal(t, reads, 2)
}

func TestAPanicReachesTheCaller(t *testing.T) {
	recovered := func(declared []workflow.Task, opts ...workflow.Option) (value any) {
		done := make(chan struct{})
		go func() {
			defer func() { value = fmt.Sprint(value, " ", recover()); close(done) }()
			_, _ = workflow.Run(t.Context(), tu.NewFake(), declared, opts...)
			value = "returned"
		}()
		<-done
		return value
	}
	onEntry := func(end func()) workflow.Option {
		return workflow.OnProgress(func(p workflow.Progress) {
			if p.Entry != nil {
				end()
			}
		})
	}
	rule := workflow.ObjectWithRule("rule", configMap("x"), func(_, _ *corev1.ConfigMap) ([]string, error) { panic("in a rule") })
	tu.Equal(t, recovered([]workflow.Task{rule}), "<nil> in a rule")
	tu.Equal(t, recovered(tasks(manyRoles(40)...), onEntry(func() { panic("on a worker") })), "<nil> on a worker")
	// This is what t.Fatal does.
	tu.Equal(t, recovered(tasks(manyRoles(40)...), onEntry(runtime.Goexit)), "<nil> <nil>")
}

func TestAReportEscapesTextFromTheServer(t *testing.T) {
	report := workflow.Report{
		Entries:  []workflow.Entry{{Ref: workflow.Ref{Kind: "CSR", Name: "a\x1b[2J\nb"}, Action: workflow.Kept, Note: "é\u202e", Diff: []string{"- \xff\r"}}},
		Warnings: []string{"two\nlines\u009b"},
	}
	tu.Equal(t, report.String(), `CSR a\x1b[2J\nb kept (é\u202e)`+"\n"+`    - \xff\r`+"\nwarning: two\n"+`lines\u009b`+"\n")
}
