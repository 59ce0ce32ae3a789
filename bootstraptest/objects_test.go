package bootstraptest_test

import (
	"context"
	"errors"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/metadata"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

func TestWrites(t *testing.T) {
	conform(t, func(t *testing.T, c *target) {
		ctx, secrets := t.Context(), c.CoreV1().Secrets("default")
		c.note("no such namespace")(c.CoreV1().Secrets("absent").Create(ctx, &corev1.Secret{ObjectMeta: named("x")}, creating))
		c.note("no namespace")(c.CoreV1().Secrets("").Create(ctx, &corev1.Secret{ObjectMeta: named("x")}, creating))
		c.note("other namespace")(secrets.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "x", Namespace: "kube-system"}}, creating))
		c.note("bad name")(secrets.Create(ctx, &corev1.Secret{ObjectMeta: named("X_")}, creating))
		c.note("dry run")(secrets.Create(ctx, &corev1.Secret{ObjectMeta: named("x")}, metav1.CreateOptions{DryRun: dryRun}))
		c.note("get")(secrets.Get(ctx, "x", getting))

		first := tu.Must(secrets.Create(ctx, &corev1.Secret{ObjectMeta: named("x"), StringData: map[string]string{"k": "v"}}, creating))(t)
		c.say("stored", first.Type, string(first.Data["k"]), len(first.StringData), first.UID != "", !first.CreationTimestamp.IsZero())
		c.note("again")(secrets.Create(ctx, &corev1.Secret{ObjectMeta: named("x")}, metav1.CreateOptions{DryRun: dryRun}))
		c.say("no change keeps the version", tu.Must(secrets.Update(ctx, first, updating))(t).ResourceVersion == first.ResourceVersion)
		first.Immutable, first.Finalizers = new(bool), []string{"example.com/hold"}
		*first.Immutable = true
		second := tu.Must(secrets.Update(ctx, first, updating))(t)
		c.note("stale update")(secrets.Update(ctx, first, updating))
		second.Data["k"] = []byte("w")
		c.note("immutable data")(secrets.Update(ctx, second, updating))
		c.note("stale delete")(nil, secrets.Delete(ctx, "x", *metav1.NewRVDeletionPrecondition(first.ResourceVersion)))
		c.note("other UID")(nil, secrets.Delete(ctx, "x", *metav1.NewPreconditionDeleteOptions("other")))
		tu.Check(t, secrets.Delete(ctx, "x", metav1.DeleteOptions{DryRun: dryRun}))
		c.say("terminating after a dry run", tu.Must(secrets.Get(ctx, "x", getting))(t).DeletionTimestamp != nil)
		tu.Check(t, secrets.Delete(ctx, "x", metav1.DeleteOptions{}))
		c.say("terminating", tu.Must(secrets.Get(ctx, "x", getting))(t).DeletionTimestamp != nil)
		tu.Must(secrets.Patch(ctx, "x", types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{}))(t)
		c.note("finalized")(secrets.Get(ctx, "x", getting))

		bindings := c.RbacV1().ClusterRoleBindings()
		binding := tu.Must(bindings.Create(ctx, &rbacv1.ClusterRoleBinding{
			ObjectMeta: named("a:b"), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "view"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "u"}},
		}, creating))(t)
		c.say("groups", binding.RoleRef.APIGroup, binding.Subjects[0].APIGroup)
		binding.RoleRef.Name = "edit"
		c.note("roleRef")(bindings.Update(ctx, binding, updating))
		c.note("delete kube-system")(nil, c.CoreV1().Namespaces().Delete(ctx, "kube-system", metav1.DeleteOptions{}))

		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		_, err := secrets.Get(cancelled, "x", getting)
		c.say("cancelled", errors.Is(err, context.Canceled))
	}, `
		no such namespace: NotFound
		no namespace: MethodNotAllowed
		other namespace: BadRequest
		bad name: Invalid
		dry run: ok
		get: NotFound
		stored: Opaque v 0 true true
		again: AlreadyExists
		no change keeps the version: true
		stale update: Conflict
		immutable data: Invalid
		stale delete: Conflict
		other UID: Conflict
		terminating after a dry run: false
		terminating: true
		finalized: NotFound
		groups: rbac.authorization.k8s.io rbac.authorization.k8s.io
		roleRef: Invalid
		delete kube-system: Forbidden
		cancelled: true`)
}

func TestStatusAndGeneration(t *testing.T) {
	conform(t, func(t *testing.T, c *target) {
		ctx, deployments, labels := t.Context(), c.AppsV1().Deployments("default"), map[string]string{"app": "a"}
		d := tu.Must(deployments.Create(ctx, &appsv1.Deployment{ObjectMeta: named("a"), Status: appsv1.DeploymentStatus{Replicas: 9}, Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "i"}}}},
		}}, creating))(t)
		c.say("created", d.Generation, d.Status.Replicas)
		d.Spec.Paused, d.Status.Replicas = true, 2
		d = tu.Must(deployments.UpdateStatus(ctx, d, updating))(t)
		c.say("status", d.Generation, d.Spec.Paused, d.Status.Replicas)
		d.Spec.Paused, d.Status.Replicas = true, 3
		d = tu.Must(deployments.Update(ctx, d, updating))(t)
		c.say("spec", d.Generation, d.Spec.Paused, d.Status.Replicas)
		d = tu.Must(deployments.Patch(ctx, "a", types.StrategicMergePatchType, []byte(`{"spec":{"template":{"spec":{"containers":[{"name":"d","image":"j"}]}}}}`), metav1.PatchOptions{}))(t)
		c.say("merged containers", len(d.Spec.Template.Spec.Containers))
		c.note("failed test")(deployments.Patch(ctx, "a", types.JSONPatchType, []byte(`[{"op":"test","path":"/spec/paused","value":false}]`), metav1.PatchOptions{}))
		d.Spec.Selector.MatchLabels["b"], d.Spec.Template.Labels["b"] = "b", "b"
		c.note("selector")(deployments.Update(ctx, d, updating))
		tu.Check(t, deployments.Delete(ctx, "a", metav1.DeleteOptions{}))

		clusters := c.dynamic.Resource(tu.Clusters)
		cluster := tu.Unstructured(t, `{apiVersion: cluster.karmada.io/v1alpha1, kind: Cluster, metadata: {name: m}, spec: {syncMode: Pull}, status: {a: b}}`)
		stored := tu.Must(clusters.Create(ctx, cluster, creating))(t)
		c.say("cluster", stored.Object["spec"], stored.Object["status"])
		c.note("no version")(clusters.Update(ctx, cluster, updating))
		stored.Object["status"] = map[string]any{"a": "c"}
		tu.Must(clusters.UpdateStatus(ctx, stored, updating))(t)
		c.say("listed", tu.Must(clusters.List(ctx, metav1.ListOptions{}))(t).Items[0].Object["status"])
		c.note("not served")(c.dynamic.Resource(tu.Clusters.GroupVersion().WithResource("others")).Get(ctx, "m", getting))
	}, `
		created: 1 0
		status: 1 false 2
		spec: 2 true 2
		merged containers: 2
		failed test: Invalid
		selector: Invalid
		cluster: map[syncMode:Pull] <nil>
		no version: Invalid
		listed: map[a:c]
		not served: NotFound`)
}

func TestServerSideApply(t *testing.T) {
	conform(t, func(t *testing.T, c *target) {
		ctx, configMaps := t.Context(), c.CoreV1().ConfigMaps("default")
		apply := func(manager string, force bool, data map[string]string) (*corev1.ConfigMap, error) {
			return configMaps.Apply(ctx, corev1apply.ConfigMap("x", "default").WithData(data), metav1.ApplyOptions{FieldManager: manager, Force: force})
		}
		first := tu.Must(apply("one", false, map[string]string{"a": "1", "b": "1"}))(t)
		c.say("again keeps the version", tu.Must(apply("one", false, first.Data))(t).ResourceVersion == first.ResourceVersion)
		c.note("another's field")(apply("two", false, map[string]string{"a": "2"}))
		c.say("forced", tu.Must(apply("two", true, map[string]string{"a": "2"}))(t).Data)
		live := tu.Must(apply("one", false, map[string]string{"c": "1"}))(t)
		c.say("dropped", live.Data)
		live.Data["c"] = "edited"
		tu.Must(configMaps.Update(ctx, live, updating))(t)
		c.note("an update's field")(apply("one", false, map[string]string{"c": "1"}))

		cluster := tu.Unstructured(t, `{apiVersion: cluster.karmada.io/v1alpha1, kind: Cluster, metadata: {name: m}, spec: {a: b}}`)
		for range 2 {
			c.say("custom", tu.Must(c.dynamic.Resource(tu.Clusters).Apply(ctx, "m", cluster, metav1.ApplyOptions{FieldManager: "one"}))(t).Object["spec"])
		}
	}, `
		again keeps the version: true
		another's field: Conflict
		forced: map[a:2 b:1]
		dropped: map[a:2 c:1]
		an update's field: Conflict
		custom: map[a:b]
		custom: map[a:b]`)
}

func TestListsAndWatches(t *testing.T) {
	conform(t, func(t *testing.T, c *target) {
		ctx, secrets := t.Context(), c.CoreV1().Secrets("default")
		var last *corev1.Secret
		for _, name := range []string{"c", "a", "b"} {
			last = tu.Must(secrets.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"n": name}}, Type: corev1.SecretType("t/" + name)}, creating))(t)
		}
		list := func(label string, opts metav1.ListOptions) string {
			page := tu.Must(secrets.List(ctx, opts))(t)
			var names []string
			for _, secret := range page.Items {
				names = append(names, secret.Name)
			}
			c.say(label, names, page.Continue != "")
			return page.Continue
		}
		list("second page", metav1.ListOptions{Limit: 2, Continue: list("first page", metav1.ListOptions{Limit: 2})})
		list("by label", metav1.ListOptions{LabelSelector: "n in (a,c)"})
		list("by field", metav1.ListOptions{FieldSelector: "type!=t/a,metadata.name!=c"})
		c.note("unknown field")(secrets.List(ctx, metav1.ListOptions{FieldSelector: "data=x"}))
		partial := tu.Must(metadata.NewForConfigOrDie(c.admin).Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace("default").List(ctx, metav1.ListOptions{}))(t)
		c.say("metadata", len(partial.Items), partial.Items[0].Labels)

		for _, value := range []string{"on", "also", "off"} {
			tu.Must(secrets.Patch(ctx, "a", types.MergePatchType, []byte(`{"metadata":{"labels":{"w":"`+value+`"}}}`), metav1.PatchOptions{}))(t)
		}
		w := tu.Must(secrets.Watch(ctx, metav1.ListOptions{ResourceVersion: last.ResourceVersion, LabelSelector: "w in (on,also)"}))(t)
		defer w.Stop()
		tu.Must(secrets.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "d", Labels: map[string]string{"w": "on"}}}, creating))(t)
		tu.Check(t, secrets.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "w"}))
		for range 5 {
			event := <-w.ResultChan()
			c.say("event", event.Type, event.Object.(*corev1.Secret).Name)
		}
		list("left", metav1.ListOptions{})
	}, `
		first page: [a b] true
		second page: [c] false
		by label: [a c] false
		by field: [b] false
		unknown field: BadRequest
		metadata: 3 map[n:a]
		event: ADDED a
		event: MODIFIED a
		event: DELETED a
		event: ADDED d
		event: DELETED d
		left: [b c] false`)
}
