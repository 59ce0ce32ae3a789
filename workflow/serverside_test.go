package workflow_test

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/utils/ptr"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestADryRunIsJudgedByTheServer(t *testing.T) {
	tu.Versioned(t)
	cp := tu.Shared(t)
	dryRun := func(client kubernetes.Interface, objs ...workflow.Object) (workflow.Report, error) {
		return workflow.Run(t.Context(), client, tasks(objs...), workflow.DryRun())
	}
	invalid := deployment(t, "replicas: -1,", "", "")
	_, err := dryRun(cp.Client, invalid)
	tu.Fails(t, err, `patch deployments "x"`, "spec.replicas: Invalid value: -1")

	valid := deployment(t, "paused: true,", "", "")
	apply(t, cp.Client, valid)
	_, err = dryRun(cp.Client, invalid)
	tu.Fails(t, err, "spec.replicas: Invalid value: -1")
	tu.Equal(t, tu.Must(dryRun(cp.Client, deployment(t, "", "", "")))(t).Entries[0].Diff, []string{"- spec.paused"})

	// In a namespace that the run has yet to make, the Deployment of that name in the default one plays no part.
	namespace, other := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "later"}}, tu.Patched(t, valid, "spec: {selector: {matchLabels: {app: z}}, template: {metadata: {labels: {app: z}}}}")
	invalid.SetNamespace("later")
	other.SetNamespace("later")
	_, err = dryRun(cp.Client, namespace, invalid)
	tu.Fails(t, err, `in namespace "later"`, "spec.replicas: Invalid value: -1")
	tu.Equal(t, actions(tu.Must(dryRun(cp.Client, namespace, other))(t)), map[workflow.Action]int{workflow.Created: 2})

	grant := rbac.Grant("reader", rbacv1.Subject{Kind: "User", Name: "reader"}, []workflow.Permission{{Verb: "get", Group: "apps", Resource: "deployments"}})
	tu.Must(workflow.Run(t.Context(), cp.Client, []workflow.Task{grant, rbac.WaitInForce(time.Minute, grant)}))(t)
	report := tu.Must(dryRun(tu.Client(t, cp.As(t, "reader")), deployment(t, "paused: true, minReadySeconds: 3,", "", ""), other))(t)
	tu.Contains(t, report.String(), "default/x updated\n    + spec.minReadySeconds\n", "later/x created")
	tu.Equal(t, apply(t, cp.Client, valid).Changed(), false)
}

func TestAnotherWritersAlternativeIsNamedAndARuleCanRemoveIt(t *testing.T) {
	tu.Versioned(t)
	cp := tu.Shared(t)
	deployments, declared := cp.Client.AppsV1().Deployments("default"), deployment(t, "", "env: [{name: A, value: a}],", "")
	apply(t, cp.Client, declared)
	live := tu.Must(deployments.Get(t.Context(), "x", metav1.GetOptions{}))(t)
	want := live.DeepCopy()
	live.Spec.Template.Spec.Containers[0].Env[0] = corev1.EnvVar{Name: "A", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "spec.nodeName"}}}
	tu.Must(deployments.Update(t.Context(), live, metav1.UpdateOptions{FieldManager: "kubectl-set"}))(t)
	_, err := workflow.Run(t.Context(), cp.Client, tasks(declared))
	tu.Fails(t, err, "env[0].valueFrom", `the fields that ["kubectl-set"] wrote stay`)

	edit := []workflow.Task{workflow.ObjectWithRule("edit", want, func(live, next *appsv1.Deployment) ([]string, error) {
		env := next.Spec.Template.Spec.Containers[0].Env
		live.DeepCopyInto(next)
		next.Spec.Template.Spec.Containers[0].Env = env
		return nil, nil
	})}
	dry := tu.Must(workflow.Run(t.Context(), cp.Client, edit, workflow.DryRun()))(t)
	tu.Equal(t, tu.Must(workflow.Run(t.Context(), cp.Client, edit))(t).Entries, dry.Entries)
	tu.Contains(t, dry.String(), "x updated", "- spec.template.spec.containers[0].env[0].valueFrom")
	tu.Equal(t, tu.Must(deployments.Get(t.Context(), "x", metav1.GetOptions{}))(t).Spec, want.Spec)
	tu.Equal(t, tu.Must(workflow.Run(t.Context(), cp.Client, edit))(t).Changed(), false)
}

func TestBeforeUpdateCanLeaveADeploymentAsItIs(t *testing.T) {
	for _, client := range []*fake.Clientset{fake.NewClientset(), fake.NewSimpleClientset()} {
		apply(t, client, deployment(t, "paused: true,", "", ""))
		client.ClearActions()
		task := tasks(deployment(t, "replicas: 2,", "", ""))[0].BeforeUpdate(func(live, next workflow.Object) {
			live.(*appsv1.Deployment).DeepCopyInto(next.(*appsv1.Deployment))
		})
		tu.Equal(t, tu.Must(workflow.Run(t.Context(), client, []workflow.Task{task}))(t).String(), "Deployment default/x unchanged\n")
		tu.Take(client).Within(t, 1, 0)
	}
}

// Format 2 wrote with create and update, as one field manager, and kept each owner's field names in an annotation.
func TestWhatFormat2DeclaredIsMigrated(t *testing.T) {
	const shared = `"selector":{"matchLabels":{"app":{}}},"template":{"metadata":{"labels":{"app":{}}},"spec":{"containers":{"=main":{"image":{},"name":{}}}}}`
	onEveryBackend(t, func(t *testing.T, b tu.Backend) {
		deployments := b.Client.AppsV1().Deployments("default")
		var old appsv1.Deployment
		tu.Check(t, runtime.DefaultUnstructuredConverter.FromUnstructured(deployment(t, "paused: true, minReadySeconds: 7,", "", "").Object, &old))
		old.Labels = map[string]string{workflow.ManagedLabel: "true"}
		old.Annotations = map[string]string{
			"karmada-bootstrap/declared-fields":    `{"spec":{"paused":{},` + shared + `}}`,
			"declared-fields.karmada-bootstrap/me": `{"spec":{"minReadySeconds":{},` + shared + `}}`,
		}
		created := tu.Must(deployments.Create(t.Context(), &old, metav1.CreateOptions{FieldManager: "karmada-bootstrap"}))(t)
		created.Spec.Replicas = ptr.To[int32](5)
		before := tu.Must(deployments.Update(t.Context(), created, metav1.UpdateOptions{FieldManager: "autoscaler"}))(t)
		run := func(owner, spec string, opts ...workflow.Option) []string {
			return tu.Must(workflow.Run(t.Context(), b.Client, tasks(deployment(t, spec, "", "")), append(opts, workflow.Owner(owner))...))(t).Entries[0].Diff
		}

		b.Take()
		tu.Equal(t, run("", "paused: true,", workflow.DryRun()), []string{"~ the declared fields"})
		b.Take().Within(t, 1, 0)
		tu.Equal(t, run("", "paused: true,"), []string{"~ the declared fields"})
		tu.Equal(t, tu.Must(deployments.Get(t.Context(), "x", metav1.GetOptions{}))(t).Spec, before.Spec)
		// This owner's first run since the upgrade already leaves a field out.
		tu.Equal(t, run("me", ""), []string{"- spec.minReadySeconds"})
		tu.Equal(t, run("", ""), []string{"- spec.paused"})

		before.Spec.Paused, before.Spec.MinReadySeconds = false, 0
		tu.Equal(t, tu.Must(deployments.Get(t.Context(), "x", metav1.GetOptions{}))(t).Spec, before.Spec)
		b.Take()
		run("", "")
		run("me", "")
		b.Take().Within(t, 2, 0)
	})
}
