package workflow_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/fake"
	k8stesting "k8s.io/client-go/testing"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestUndoDeletesOnlyWhatTheRunCreated(t *testing.T) {
	tu.OnEachBackend(t, func(t *testing.T, b tu.Backend) {
		ctx, configMaps := t.Context(), b.Client.CoreV1().ConfigMaps("default")
		apply(t, b.Client, configMap("updated"), configMap("renewed"), binding("recreated", "old"))
		var journal workflow.Journal
		_, err := workflow.Run(ctx, b.Client, []workflow.Task{
			workflow.Objects("objects", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "fresh"}},
				configMap("new"), configMap("replaced"), configMap("updated", "k", "v"), binding("recreated", "new"), deployment(t, "", "", "")),
			workflow.Func("own", func(ctx context.Context, step *workflow.Step) error {
				tu.Must(step.Remove(ctx, tasks(configMap("renewed"))))(t)
				tu.Must(step.Run(ctx, tasks(configMap("renewed"), configMap("nested"))))(t)
				tu.Must(step.Run(ctx, tasks(configMap("untracked")), workflow.Track(nil)))(t)
				tu.Must(configMaps.Create(ctx, configMap("recorded"), metav1.CreateOptions{}))(t)
				step.Record(workflow.Entry{Ref: workflow.Ref{Resource: "configmaps", Namespace: "default", Name: "recorded"}, Action: workflow.Created})
				step.Record(workflow.Entry{Ref: workflow.Ref{Group: "example.com", Resource: "widgets", Kind: "Widget", Name: "w"}, Action: workflow.Created})
				return errors.New("a later step failed")
			}),
		}, workflow.Track(&journal))
		tu.Fails(t, err, "a later step failed")
		tu.Check(t, configMaps.Delete(ctx, "replaced", metav1.DeleteOptions{}))
		apply(t, b.Client, configMap("replaced"))

		b.Take()
		dry := tu.Must(journal.Undo(ctx, workflow.DryRun()))(t)
		tu.Equal(t, b.Take().Writes(), 0)
		report := tu.Must(journal.Undo(ctx))(t)
		tu.Equal(t, report.String(), `Widget w kept (the task made it with a client of its own)
ConfigMap default/recorded deleted
ConfigMap default/nested deleted
Deployment default/x deleted
ConfigMap default/replaced kept (it was replaced in the meantime)
ConfigMap default/new deleted
Namespace fresh kept (namespaces are never deleted)
`)
		tu.Equal(t, dry.Entries, report.Entries)
		tu.Equal(t, tu.Must(journal.Undo(ctx))(t).Changed(), false)
		tu.Equal(t, actions(apply(t, b.Client, configMap("updated"), configMap("renewed"), configMap("untracked"), configMap("replaced"), binding("recreated", "new"))),
			map[workflow.Action]int{workflow.Unchanged: 5})
	})
}

func TestUndoOfTheRecipeSparesALiveAgent(t *testing.T) {
	cp, ctx := bootstraptest.New(), t.Context()
	before := bootstrap.Config{Info: cp.Info, Agents: []string{"live"}}
	tu.Must(bootstrap.Ensure(ctx, cp, before))(t)

	var journal workflow.Journal
	run := tu.Must(bootstrap.Ensure(ctx, cp, bootstrap.Config{Info: cp.Info, Agents: []string{"live", "new"}, Standing: &tokens.Standing{}}, workflow.Track(&journal)))(t)
	cp.ClearActions()
	undone := actions(tu.Must(journal.Undo(ctx))(t))
	// The one that is kept is the new agent's namespace.
	tu.Equal(t, undone, map[workflow.Action]int{workflow.Deleted: actions(run)[workflow.Created] - 1, workflow.Kept: 1})
	for _, action := range cp.Actions() {
		tu.Equal(t, action.GetVerb(), "delete")
	}
	tu.Equal(t, len(tu.Must(tokens.List(ctx, cp))(t)), 0)
	tu.Equal(t, tu.Must(bootstrap.Ensure(ctx, cp, before))(t).Changed(), false)
}

func TestUndoAfterALostReply(t *testing.T) {
	client, ctx := fake.NewClientset(), t.Context()
	apply(t, client, role("before"))
	lost := map[string]bool{}
	client.PrependReactor("create", "*", func(action k8stesting.Action) (bool, runtime.Object, error) {
		if lost[action.GetResource().Resource] {
			return false, nil, nil
		}
		lost[action.GetResource().Resource] = true
		// The role is there already, and that answer is lost too.
		_ = client.Tracker().Create(action.GetResource(), action.(k8stesting.CreateAction).GetObject(), action.GetNamespace())
		return true, nil, io.ErrUnexpectedEOF
	})
	var journal workflow.Journal
	tu.Must(workflow.Run(ctx, client, tasks(configMap("new"), role("before")), workflow.Track(&journal)))(t)
	tu.Equal(t, tu.Must(journal.Undo(ctx))(t).String(),
		"ClusterRole before kept (the reply to its create was lost, so it may have been there before)\nConfigMap default/new deleted\n")
}

func TestUndoTakesAnObjectThatWasUpdatedAfterALostCreate(t *testing.T) {
	client := fake.NewClientset()
	client.PrependReactor("create", "*", func(action k8stesting.Action) (bool, runtime.Object, error) {
		tu.Check(t, client.Tracker().Create(action.GetResource(), action.(k8stesting.CreateAction).GetObject(), action.GetNamespace()))
		return true, nil, io.ErrUnexpectedEOF
	})
	task := workflow.ObjectWithRule("test", configMap("x", "k", "v"), func(live, next *corev1.ConfigMap) ([]string, error) {
		next.Data["existed"] = fmt.Sprint(live != nil)
		return nil, nil
	})
	var journal workflow.Journal
	tu.Must(workflow.Run(t.Context(), client, []workflow.Task{task}, workflow.Track(&journal)))(t)
	tu.Equal(t, tu.Must(journal.Undo(t.Context()))(t).String(), "ConfigMap default/x deleted\n")
}

func TestUndoStopsAtAFailureAndCanBeRepeated(t *testing.T) {
	first, second, ctx := tu.NewFake(), tu.NewFake(), t.Context()
	var journal workflow.Journal
	tu.Must(workflow.Run(ctx, first, tasks(configMap("x")), workflow.Track(&journal)))(t)
	tu.Must(workflow.Run(ctx, second, tasks(configMap("x")), workflow.Track(&journal)))(t)
	second.PrependReactor("delete", "*", fail(1, apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no"))))

	report, err := journal.Undo(ctx)
	tu.Fails(t, err, `task "test": delete configmaps "x"`)
	tu.Equal(t, len(report.Entries), 0)
	var done []int
	tu.Equal(t, actions(tu.Must(journal.Undo(ctx, workflow.OnProgress(func(p workflow.Progress) { done = append(done, p.Done, p.Total) })))(t))[workflow.Deleted], 2)
	tu.Equal(t, done, []int{1, 2, 2, 2})
}
