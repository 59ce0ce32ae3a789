package manifests_test

import (
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/synctest"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	k8stesting "k8s.io/client-go/testing"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/manifests"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func inMemory(t *testing.T, cp *bootstraptest.ControlPlane, text string) []workflow.Task {
	return []workflow.Task{manifests.Task("app", cp.Dynamic(), read(t, text), manifests.Options{Namespace: "default"})}
}

func TestManifestsAreRemovedAsDeclaredObjectsAre(t *testing.T) {
	const role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: x, "
	const ours = "labels: {karmada-bootstrap/managed: 'true', karmada-bootstrap/owner: me}"
	for stored, want := range map[string]string{
		role + ours + "}}": "x deleted",
		role + "}}":        "kept (another installer made it)",
		role + "labels: {karmada-bootstrap/managed: 'true', karmada-bootstrap/owner: you}}}":                                  `kept (it belongs to "you")`,
		role + ours + ", annotations: {rbac.authorization.kubernetes.io/autoupdate: 'false'}}}":                               "kept (an admin took it over",
		role + ours + ", finalizers: [example.com/hold]}}":                                                                    "stays in effect",
		"{apiVersion: v1, kind: Namespace, metadata: {name: x, " + ours + "}}":                                                "kept (namespaces are never deleted)",
		"{apiVersion: v1, kind: Service, metadata: {name: x, namespace: default, " + ours + ", finalizers: [example.com/a]}}": "deleted (it goes once the finalizers",
	} {
		var outcomes []string
		for _, declared := range []bool{false, true} {
			cp, obj := bootstraptest.New(), tu.Unstructured(t, stored)
			tu.Check(t, tu.Create(t, cp.Dynamic(), obj))
			tasks := inMemory(t, cp, stored)
			if declared {
				tasks = []workflow.Task{workflow.Objects("app", obj)}
			}
			report, err := workflow.Remove(t.Context(), cp, tasks, workflow.Owner("me"), workflow.RetryFor(0))
			if outcomes = append(outcomes, report.String()); err != nil {
				outcomes[len(outcomes)-1] += err.Error()
			}
		}
		tu.Contains(t, outcomes[0], want)
		tu.Equal(t, outcomes[0], outcomes[1])
	}
}

func TestAnotherOwnersLabelsStay(t *testing.T) {
	cp := tu.Shared(t)
	for _, want := range []bool{true, false} {
		for _, owner := range []string{"first", "second"} {
			tasks := task(t, cp, two, manifests.Options{Namespace: "default"})
			tasks[0] = tasks[0].WithLabels(map[string]string{"by": owner})
			tu.Equal(t, tu.Must(workflow.Run(t.Context(), cp.Client, tasks, workflow.Owner(owner)))(t).Changed(), want)
		}
	}
	tu.Equal(t, tu.Must(cp.Client.CoreV1().ConfigMaps("default").Get(t.Context(), "two", metav1.GetOptions{}))(t).Labels["by"], "first")
}

func TestUndoTakesBackOnlyNewManifests(t *testing.T) {
	cp := bootstraptest.New()
	tu.Must(workflow.Run(t.Context(), cp, inMemory(t, cp, two)))(t)
	var journal workflow.Journal
	tu.Must(workflow.Run(t.Context(), cp, inMemory(t, cp, two+"data: {a: b}\n---\n{apiVersion: work.karmada.io/v1alpha1, kind: Work, metadata: {name: w}}"), workflow.Track(&journal), workflow.RetryFor(0)))(t)
	report := tu.Must(journal.Undo(t.Context()))(t)
	tu.Equal(t, report.Entries[0].Task+": "+report.String(), "app: Work default/w deleted\n")
}

func TestATaskDeclaresItsRBACTyped(t *testing.T) {
	task := manifests.Task("app", nil, read(t, addon+"---\n{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}"), manifests.Options{Namespace: "ns"})
	_, err := workflow.Render(io.Discard, []workflow.Task{task})
	tu.Equal(t, errors.Is(err, manifests.ErrUnknownScope), true)
	tu.Contains(t, fmt.Sprint(tu.Must(workflow.Permissions([]workflow.Task{task}))(t)), `patch widgets "w"`, "bind clusterroles")
	tu.Equal(t, tu.Must(task.Objects())(t)[2].(*rbacv1.ClusterRoleBinding).Subjects[0].Namespace, "ns")
}

func TestARemovalLooksForUsersFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cp, ctx := bootstraptest.New(), t.Context()
		const crd = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.com},
spec: {group: example.com, scope: Cluster, names: {plural: widgets, kind: Widget}, versions: [{name: v1, served: true, storage: true}]}}`
		needed := inMemory(t, cp, two+"---\n"+crd)
		users := inMemory(t, cp, workload("user", "volumes: [{name: v, configMap: {name: two}}]")+"\n---\n{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}")
		tu.Must(workflow.Run(ctx, cp, append(needed, users...)))(t)
		_, err := workflow.Remove(ctx, cp, needed)
		tu.Fails(t, err, `ConfigMap default/two is in use by Deployment default/user (volume "v")`, "widgets.example.com is in use by Widget w")
		tu.Omits(t, err.Error(), "--force")

		tu.Must(workflow.Remove(ctx, cp, users))(t)
		tu.Contains(t, tu.Must(workflow.Remove(ctx, cp, needed, workflow.DryRun()))(t).String(), "two deleted", "widgets.example.com deleted")
		cp.PrependReactor("list", "pods", func(a k8stesting.Action) (bool, runtime.Object, error) {
			return true, nil, apierrors.NewForbidden(a.GetResource().GroupResource(), "", errors.New("no"))
		})
		// No pod needs these two, but they may own what one does.
		tu.Must(workflow.Run(ctx, cp, users))(t)
		for _, tasks := range [][]workflow.Task{needed, users} {
			_, err = workflow.Remove(ctx, cp, tasks)
			tu.Equal(t, errors.Is(err, manifests.ErrMayBeInUse), true)
		}
	})
}
