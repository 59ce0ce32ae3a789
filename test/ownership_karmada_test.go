package test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

// awaitOn waits until kubectl's output holds every phrase.
func (s *site) awaitOn(cp *tu.ControlPlane, args string, phrases ...string) {
	s.Helper()
	tu.AwaitText(s, func() (string, error) { return cp.Kubectl(s, "", strings.Fields(args)...), nil }, phrases...)
}

func TestWithKarmadaLeavingKeepsWhatIsPreservedOrShared(t *testing.T) {
	s := newSite(t)
	s.admin("init")
	s.approve()
	s.member.Kubectl(t, "", "create", "namespace", "first")
	s.member.Kubectl(t, "", "-n", "first", "create", "configmap", "theirs")
	s.onMember(0, s.admin("invite member1 --deploy"+agentImage))

	t.Log("The cluster is also a Push member of another control plane.")
	other := tu.Start(t, tu.Options{})
	s.sh(other.Kubeconfig, 0, "karmadactl join pushed --cluster-kubeconfig "+s.member.Kubeconfig)

	const crd = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[1]ss.example.com},
spec: {group: example.com, scope: Namespaced, names: {plural: %[1]ss, kind: %[2]s}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`
	const policy = `{apiVersion: policy.karmada.io/v1alpha1, kind: ClusterPropagationPolicy, metadata: {name: %s},
spec: {preserveResourcesOnDeletion: %t, placement: {clusterAffinity: {clusterNames: [member1]}}, resourceSelectors: [%s]}}`
	create := func(objs ...string) { s.karmada.Kubectl(t, "---\n"+strings.Join(objs, "\n---\n"), "create", "-f", "-") }
	create(fmt.Sprintf(crd, "widget", "Widget"), fmt.Sprintf(crd, "gadget", "Gadget"),
		`{apiVersion: v1, kind: Namespace, metadata: {name: first}}`, `{apiVersion: v1, kind: Namespace, metadata: {name: shop}}`,
		`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: first, name: db}}`,
		`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: first, name: theirs}}`,
		`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: first, name: web}}`,
		fmt.Sprintf(policy, "plain", false, `{apiVersion: v1, kind: ConfigMap, namespace: first, name: web}, {apiVersion: v1, kind: ConfigMap, namespace: first, name: theirs},
  {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, name: widgets.example.com},
  {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, name: gadgets.example.com}`))
	s.awaitOn(s.member, "get crd -o name", "widgets", "gadgets")
	s.awaitOn(s.karmada.ControlPlane, "get cluster member1 -o jsonpath={.status.apiEnablements}", "widgets")
	create(`{apiVersion: example.com/v1, kind: Widget, metadata: {namespace: shop, name: precious}}`,
		fmt.Sprintf(policy, "kept", true, `{apiVersion: example.com/v1, kind: Widget, namespace: shop}, {apiVersion: v1, kind: ConfigMap, namespace: first, name: db}`))
	const workloads = "get -A widgets,configmaps -o name"
	s.awaitOn(s.member, workloads, "precious", "configmap/db", "configmap/web")
	s.awaitOn(s.karmada.ControlPlane, "-n karmada-es-member1 get works -o name", "/theirs-", "/first-")
	s.awaitOn(s.member, "get clusterroles,clusterrolebindings -l karmada.io/managed -o name", "clusterrole.rbac.authorization.k8s.io/karmada-impersonator", "binding.rbac.authorization.k8s.io/karmada-impersonator")

	tu.Contains(t, s.onMember(1, "karmada-bootstrap member leave"), "member1 has 2:", "ConfigMap first/web", "CustomResourceDefinition gadgets.example.com")
	s.onMember(0, "karmada-bootstrap member leave --delete-workloads --timeout 2m")
	left := s.member.Kubectl(t, "", "get", "-A", "widgets,configmaps,crd", "-o", "name")
	tu.Contains(t, left, "precious", "configmap/db", "configmap/theirs", "widgets.example.com")
	tu.Omits(t, left, "configmap/web", "gadgets")
	tu.Omits(t, s.member.Kubectl(t, "", "get", "namespaces"), "Terminating")
	for _, kind := range []string{"serviceaccount", "secret", "clusterrole", "clusterrolebinding"} {
		left = s.member.Kubectl(t, "", "-n", "karmada-cluster", "get", kind, "-o", "name")
		tu.Contains(t, left, "karmada-impersonator", "karmada-pushed")
		tu.Omits(t, left, "member1", "karmada-agent")
	}
	s.wasNeverRefused()
}

func TestWithKarmadaAMemberIsHandedOverAndKeepsItsCredentials(t *testing.T) {
	s := newSite(t)
	s.admin("init")
	s.approve()
	rejoin := func() { s.onMember(0, s.admin("invite member1 --rejoin --deploy"+agentImage)) }

	t.Log("A Push member becomes a Pull member, and takes no second name.")
	s.sh(s.karmada.Kubeconfig, 0, "karmadactl join member1 --cluster-kubeconfig "+s.member.Kubeconfig)
	tu.Omits(t, s.onMember(1, s.admin("invite second --deploy"+agentImage)), "member deploy")
	tu.Equal(t, s.member.Kubectl(t, "", "-n", "karmada-system", "get", "deployments,secrets", "-o", "name"), "")
	s.karmada.Kubectl(t, "", "patch", "cluster", "member1", "--type=merge", "-p", `{"spec": {"syncMode": "Pull"}}`)

	t.Log("Its first agent is Helm's, which is examined, left alone, and handed over.")
	values := filepath.Join(t.TempDir(), "values.yaml")
	s.onMember(0, s.admin("invite member1 --rejoin")+" --output-values "+values+" --kubeconfig "+s.member.Kubeconfig)
	helm := tu.Binary(t, "helm")
	s.onMember(0, helm+" install karmada-agent "+karmadasChart(t)+" -n karmada-system --create-namespace --values "+values)
	s.works("member1")
	s.awaitOn(s.member, "-n karmada-system get pods -o jsonpath={..ready}", "true")
	// No kubelet runs the pod that the Deployment's own controller has made, so that check fails.
	tu.Contains(t, s.onMember(1, "karmada-bootstrap doctor --member"), "karmada-agent-kubeconfig holds a kubeconfig for the agent of member1", "knows this cluster as member1", "1 fail")
	for _, verb := range []string{"deploy", "renew", "leave --member-only"} {
		tu.Contains(t, s.onMember(1, "karmada-bootstrap member "+verb), "meta.helm.sh/release-name", "helm uninstall")
	}
	s.onMember(0, helm+" uninstall karmada-agent -n karmada-system")
	tu.Check(t, s.workload("web-1"))
	rejoin()
	s.works("member1")

	t.Log("It switches to reporting no Secret, and is rebuilt.")
	tu.Contains(t, s.onMember(0, "karmada-bootstrap member deploy --agent-arg --report-secrets=None"), "Secret karmada-cluster/member1")
	s.karmada.Kubectl(t, "", "patch", "cluster", "member1", "--type=merge", "-p", `{"spec": {"secretRef": null, "impersonatorSecretRef": null}}`)
	s.karmada.Kubectl(t, "", "-n", "karmada-cluster", "delete", "secret", "member1", "member1-impersonator")
	s.member.Kubectl(t, "", "-n", "karmada-cluster", "delete", "secret", "karmada-member1", "karmada-impersonator")
	s.buildMember()
	rejoin()
	tu.Eventually(t, func() error { return s.workload("web-1") })
	tu.Equal(t, s.karmada.Kubectl(t, "", "-n", "karmada-cluster", "get", "secrets", "-o", "name"), "")
	s.wasNeverRefused()
}
