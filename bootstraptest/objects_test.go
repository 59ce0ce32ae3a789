package bootstraptest_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/util/csaupgrade"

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

func TestUpdatesWithNoVersionOrNoObject(t *testing.T) {
	conform(t, func(t *testing.T, c *target) {
		const hooks = "admissionregistration.k8s.io/v1"
		for _, text := range []string{
			"{apiVersion: v1, kind: ConfigMap}", "{apiVersion: v1, kind: LimitRange, spec: {limits: []}}", "{apiVersion: coordination.k8s.io/v1, kind: Lease}",
			"{apiVersion: rbac.authorization.k8s.io/v1, kind: Role}", "{apiVersion: policy/v1, kind: PodDisruptionBudget}",
			"{apiVersion: " + hooks + ", kind: ValidatingWebhookConfiguration}", "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, handler: h}",
			"{apiVersion: storage.k8s.io/v1, kind: CSIDriver, spec: {}}",
		} {
			obj := tu.Unstructured(t, text)
			obj.SetName("x")
			if !slices.Contains([]string{hooks, "node.k8s.io/v1", "storage.k8s.io/v1"}, obj.GetAPIVersion()) {
				obj.SetNamespace("default")
			}
			resource, _ := meta.UnsafeGuessKindToResource(obj.GroupVersionKind())
			client := c.dynamic.Resource(resource).Namespace(obj.GetNamespace())
			_, missing := client.Update(t.Context(), obj, updating)
			if missing != nil {
				tu.Must(client.Create(t.Context(), obj, creating))(t)
			}
			_, present := client.Update(t.Context(), obj, updating)
			c.say(obj.GetKind(), outcome(missing), outcome(present))
		}
		roles := c.RbacV1().ClusterRoles()
		role := tu.Must(roles.Create(t.Context(), &rbacv1.ClusterRole{ObjectMeta: named("x")}, creating))(t)
		tu.Check(t, roles.Delete(t.Context(), "x", metav1.DeleteOptions{}))
		c.note("deleted since it was read")(roles.Update(t.Context(), role, updating))
	}, `
		ConfigMap: NotFound ok
		LimitRange: ok ok
		Lease: ok Invalid
		Role: ok ok
		PodDisruptionBudget: NotFound Invalid
		ValidatingWebhookConfiguration: NotFound Invalid
		RuntimeClass: ok Invalid
		CSIDriver: NotFound Invalid
		deleted since it was read: Conflict`)
}

func TestAFinalizerHoldsItsNamespaceAndItsCRD(t *testing.T) {
	conform(t, func(t *testing.T, c *target) {
		c.startNamespaceController(t)
		ctx, namespaces, configMaps := t.Context(), c.CoreV1().Namespaces(), c.CoreV1().ConfigMaps("n")
		awaitGone := func(get func() (runtime.Object, error)) {
			tu.Eventually(t, func() error {
				if _, err := get(); !apierrors.IsNotFound(err) {
					return errors.Join(errors.New("it is still there"), err)
				}
				return nil
			})
		}
		finalizers := func(list string) []byte { return []byte(`{"metadata":{"finalizers":` + list + `}}`) }
		tu.Must(namespaces.Create(ctx, &corev1.Namespace{ObjectMeta: named("n")}, creating))(t)
		tu.Must(configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "held", Finalizers: []string{"example.com/a"}}}, creating))(t)
		tu.Must(configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: named("plain")}, creating))(t)
		tu.Check(t, namespaces.Delete(ctx, "n", metav1.DeleteOptions{}))
		awaitGone(func() (runtime.Object, error) { return configMaps.Get(ctx, "plain", getting) })
		c.say("held", tu.Must(namespaces.Get(ctx, "n", getting))(t).Status.Phase, tu.Must(configMaps.Get(ctx, "held", getting))(t).DeletionTimestamp != nil)
		_, err := configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: named("late")}, creating)
		c.say("late", err, apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause))
		c.note("another finalizer")(configMaps.Patch(ctx, "held", types.MergePatchType, finalizers(`["example.com/a", "example.com/b"]`), metav1.PatchOptions{}))
		tu.Must(configMaps.Patch(ctx, "held", types.MergePatchType, finalizers("null"), metav1.PatchOptions{}))(t)
		awaitGone(func() (runtime.Object, error) { return namespaces.Get(ctx, "n", getting) })

		resource := schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "things"}
		(&tu.ControlPlane{Client: c, Dynamic: c.dynamic}).InstallCRD(t, resource, "Thing", "Cluster")
		things, crds := c.dynamic.Resource(resource), c.dynamic.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
		for _, metadata := range []string{"{name: held, finalizers: [example.com/a]}", "{name: plain}"} {
			tu.Must(things.Create(ctx, tu.Unstructured(t, "{apiVersion: example.com/v1, kind: Thing, metadata: "+metadata+"}"), creating))(t)
		}
		tu.Check(t, crds.Delete(ctx, "things.example.com", metav1.DeleteOptions{}))
		awaitGone(func() (runtime.Object, error) { return things.Get(ctx, "plain", getting) })
		c.say("CRD held", tu.Must(crds.Get(ctx, "things.example.com", getting))(t).GetDeletionTimestamp() != nil)
		tu.Must(things.Patch(ctx, "held", types.MergePatchType, finalizers("null"), metav1.PatchOptions{}))(t)
		awaitGone(func() (runtime.Object, error) { return crds.Get(ctx, "things.example.com", getting) })
	}, `
		held: Terminating true
		late: configmaps "late" is forbidden: unable to create new content in namespace n because it is being terminated true
		another finalizer: Invalid
		CRD held: true`)
}

func TestManagedFields(t *testing.T) {
	conform(t, func(t *testing.T, c *target) {
		ctx, budgets := t.Context(), c.dynamic.Resource(policyv1.SchemeGroupVersion.WithResource("poddisruptionbudgets")).Namespace("default")
		budget := func(metadata, rest string) *unstructured.Unstructured {
			return tu.Unstructured(t, "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: x, "+metadata+"}, "+rest+"}")
		}
		show := func(label string) func(*unstructured.Unstructured, error) *unstructured.Unstructured {
			return func(obj *unstructured.Unstructured, err error) *unstructured.Unstructured {
				tu.Check(t, err)
				var entries []string
				for _, entry := range obj.GetManagedFields() {
					entries = append(entries, fmt.Sprintf("%s/%s/%s=%s", entry.Manager, entry.Operation, entry.Subresource, strings.NewReplacer(`"`, "", "f:", "").Replace(string(entry.FieldsV1.Raw))))
				}
				c.say(label, obj.Object["spec"], slices.Sorted(slices.Values(entries)))
				return obj
			}
		}
		setEntries := func(version string, entries []metav1.ManagedFieldsEntry) (*unstructured.Unstructured, error) {
			patch := fmt.Appendf(nil, `{"metadata": {"resourceVersion": %q, "managedFields": %s}}`, version, tu.Must(json.Marshal(entries))(t))
			return budgets.Patch(ctx, "x", types.MergePatchType, patch, metav1.PatchOptions{})
		}
		as, trying := metav1.ApplyOptions{FieldManager: "new", Force: true}, metav1.ApplyOptions{FieldManager: "new", Force: true, DryRun: dryRun}

		c.say("version of a dry run", show("tried")(budgets.Apply(ctx, "x", budget("", "spec: {minAvailable: 1}, status: {expectedPods: 1}"), trying)).GetResourceVersion() != "")
		c.note("status of nothing")(budgets.ApplyStatus(ctx, "x", budget("", "status: {expectedPods: 1}"), as))
		c.note("UID of nothing")(budgets.Apply(ctx, "x", budget("uid: other", ""), trying))
		c.note("version of nothing")(budgets.Apply(ctx, "x", budget("resourceVersion: '1'", ""), trying))
		c.note("no manager")(budgets.Apply(ctx, "x", budget("", ""), metav1.ApplyOptions{}))
		c.note("another name")(budgets.Apply(ctx, "y", budget("", ""), as))
		_, err := budgets.Apply(ctx, "x", budget("", "spec: {unknown: 1}"), as)
		c.say("unknown field", apierrors.IsInternalError(err), strings.Contains(fmt.Sprint(err), "field not declared in schema"))

		first := show("created")(budgets.Create(ctx, budget("", "spec: {minAvailable: 1}"), creating))
		c.say("an update with no change keeps the version", tu.Must(budgets.Update(ctx, first, updating))(t).GetResourceVersion() == first.GetResourceVersion())
		migrated := first.DeepCopy()
		tu.Check(t, csaupgrade.UpgradeManagedFields(migrated, sets.New(first.GetManagedFields()[0].Manager), "new"))
		second := show("migrated")(setEntries(first.GetResourceVersion(), migrated.GetManagedFields()))
		c.note("stale migration")(setEntries(first.GetResourceVersion(), first.GetManagedFields()))
		c.note("stale apply")(budgets.Apply(ctx, "x", budget("resourceVersion: '"+first.GetResourceVersion()+"'", ""), as))
		next := budget("resourceVersion: '"+second.GetResourceVersion()+"'", "spec: {maxUnavailable: 1}")
		c.say("a dry run keeps the version", show("tried")(budgets.Apply(ctx, "x", next, trying)).GetResourceVersion() == second.GetResourceVersion())
		show("applied")(budgets.Apply(ctx, "x", next, as))
		last := show("status")(budgets.ApplyStatus(ctx, "x", budget("", "spec: {maxUnavailable: 2}, status: {expectedPods: 1}"), metav1.ApplyOptions{FieldManager: "controller"}))
		show("cleared")(setEntries(last.GetResourceVersion(), make([]metav1.ManagedFieldsEntry, 1)))
	}, `
		tried: map[minAvailable:1] [new/Apply/={spec:{minAvailable:{}}}]
		version of a dry run: false
		status of nothing: NotFound
		UID of nothing: Conflict
		version of nothing: ok
		no manager: Invalid
		another name: BadRequest
		unknown field: true true
		created: map[minAvailable:1] [bootstraptest.test/Update/={spec:{minAvailable:{}}}]
		an update with no change keeps the version: true
		migrated: map[minAvailable:1] [new/Apply/={spec:{minAvailable:{}}}]
		stale migration: Conflict
		stale apply: Conflict
		tried: map[maxUnavailable:1] [new/Apply/={spec:{maxUnavailable:{}}}]
		a dry run keeps the version: true
		applied: map[maxUnavailable:1] [new/Apply/={spec:{maxUnavailable:{}}}]
		status: map[maxUnavailable:1] [controller/Apply/status={status:{expectedPods:{}}} new/Apply/={spec:{maxUnavailable:{}}}]
		cleared: map[maxUnavailable:1] []`)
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
