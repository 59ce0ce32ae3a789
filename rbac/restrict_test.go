package rbac_test

import (
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/utils/ptr"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestAnAgentWithItsOwnUserNameIsRestrictedToItsCluster(t *testing.T) {
	tu.Versioned(t)
	t.Parallel()
	const user = "system:karmada:agent:a:abc123"
	cp, rights := tu.Shared(t), rbac.Agents(rbac.AgentOptions{}, user)
	run(t, cp.Client, rights, rbac.RestrictAgents(rbac.RestrictOptions{}), rbac.WaitInForce(time.Minute, rights))
	leases := tu.Client(t, cp.As(t, user, rbac.AgentGroup)).CoordinationV1().Leases("karmada-cluster")
	beat := func(cluster string) error {
		_, err := leases.Create(t.Context(), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: cluster}}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	}
	tu.Check(t, beat("a"))
	tu.Fails(t, beat("abc123"), "an agent may only")
}

func TestARestrictedAgentWritesOnlyWhatIsItsOwn(t *testing.T) {
	tu.Versioned(t)
	t.Parallel()
	cp := tu.Shared(t)
	// As `karmadactl register` makes them, and with the right to events.k8s.io that a later Karmada may add.
	cp.Create(t, tu.AgentObjects(t, "a")...)
	cp.Create(t, tu.Named("Namespace", "", "karmada-system"), tu.Named("Namespace", "", "karmada-es-b"))
	events := rbac.Grant("events", agentSubject("a"), []workflow.Permission{{Verb: "create", Group: "events.k8s.io", Resource: "events"}})
	run(t, cp.Client, events, rbac.WaitInForce(time.Minute, events, rbac.Agents(rbac.AgentOptions{}, "a")))
	config := cp.As(t, rbac.AgentUser("a"), rbac.AgentGroup)
	agent := tu.Must(dynamic.NewForConfig(config))(t)

	lease := func(namespace, name string) string {
		return `{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {namespace: ` + namespace + `, name: ` + name + `}}`
	}
	secret := func(name, more string) string {
		return `{apiVersion: v1, kind: Secret, metadata: {namespace: karmada-cluster, name: ` + name + more + `}`
	}
	event := func(namespace, about, message string) string {
		return `{apiVersion: v1, kind: Event, metadata: {namespace: ` + namespace + `, name: e}, involvedObject: {` + about + `}, message: "` + message + `"}`
	}
	newEvent := func(cluster string) string {
		return `{apiVersion: events.k8s.io/v1, kind: Event, metadata: {namespace: default, name: e}, eventTime: "2026-01-01T00:00:00.000000Z", type: Normal, action: x, reason: x,
reportingController: example.com/agent, reportingInstance: x, regarding: {apiVersion: cluster.karmada.io/v1alpha1, kind: Cluster, name: ` + cluster + `}}`
	}
	const cluster, workload = "apiVersion: cluster.karmada.io/v1alpha1, kind: Cluster, name: ", "apiVersion: apps/v1, kind: Deployment, namespace: default, name: web"
	allowed := []string{
		lease("karmada-cluster", "a"), lease("karmada-system", "karmada-agent-a"), secret("a", "}"), secret("a-impersonator", "}"),
		event("default", cluster+"a", ""), newEvent("a"),
		event("karmada-es-a", "kind: Work, namespace: karmada-es-a, name: w", ""),
		event("karmada-system", "kind: Lease, namespace: karmada-system, name: karmada-agent-a", "became leader"),
		event("default", workload, "Successfully applied resource(default/web) to cluster a"),
		event("default", workload, "Failed to create or update resource(default/web) in member cluster(a): denied"),
	}
	refused := []string{
		lease("karmada-cluster", "b"), lease("karmada-cluster", "karmada-agent-a"), lease("karmada-system", "karmada-agent-b"), lease("kube-system", "a"),
		secret("future", "}"), secret("future-impersonator", "}"),
		secret("a", ", annotations: {kubernetes.io/service-account.name: admin}}, type: kubernetes.io/service-account-token"),
		event("default", cluster+"b", "to cluster a"), newEvent("b"),
		event("karmada-es-b", "kind: Work, namespace: karmada-es-b, name: w", " to cluster a"),
		event("karmada-system", "kind: Lease, namespace: karmada-system, name: karmada-agent-b", "became leader"),
		event("default", workload, "Successfully applied resource(default/web) to cluster ab"),
	}
	dryRun := []string{metav1.DryRunAll}
	create := func(text string) error {
		obj := tu.Unstructured(t, text)
		_, err := resourceOf(agent, obj).Create(t.Context(), obj, metav1.CreateOptions{DryRun: dryRun})
		return err
	}
	theirs := []*unstructured.Unstructured{tu.Unstructured(t, lease("kube-system", "kube-controller-manager")), tu.Unstructured(t, event("kube-public", "kind: Cluster, namespace: kube-public, apiVersion: cluster.karmada.io/v1alpha1, name: b", ""))}
	cp.Create(t, theirs...)
	defer cp.Delete(t, theirs...)
	update := func(obj *unstructured.Unstructured) error {
		live := tu.Must(resourceOf(cp.Dynamic, obj).Get(t.Context(), obj.GetName(), metav1.GetOptions{}))(t)
		if live.GetKind() == "Event" {
			live = tu.Patched(t, live, "involvedObject: {name: a}")
		}
		_, err := resourceOf(agent, obj).Update(t.Context(), live, metav1.UpdateOptions{DryRun: dryRun})
		return err
	}

	// The first run names nothing.
	for _, opts := range []rbac.RestrictOptions{{}, {On: new(bool)}, {On: ptr.To(true)}} {
		run(t, cp.Client, rbac.RestrictAgents(opts))
		on := ptr.Deref(opts.On, true)
		if !on {
			// No run waits for a deleted policy to lapse.
			tu.Eventually(t, func() error { return create(refused[0]) })
		}
		for _, text := range allowed {
			tu.Check(t, create(text))
		}
		outcomes := map[string]error{}
		for _, text := range refused {
			outcomes[text] = create(text)
		}
		for _, obj := range theirs {
			outcomes["update "+obj.GetKind()] = update(obj)
		}
		for text, err := range outcomes {
			if on && (err == nil || !strings.Contains(err.Error(), "an agent may only")) || !on && err != nil {
				t.Errorf("restricted %t: %s: %v", on, text, err)
			}
		}
	}
}

func resourceOf(client dynamic.Interface, obj *unstructured.Unstructured) dynamic.ResourceInterface {
	gvk := obj.GroupVersionKind()
	return client.Resource(gvk.GroupVersion().WithResource(strings.ToLower(gvk.Kind) + "s")).Namespace(obj.GetNamespace())
}
