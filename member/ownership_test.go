package member_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	k8stesting "k8s.io/client-go/testing"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// takesOnlyWhatIsOurs runs each case on a bare member, which cluster is.
func (w *world) takesOnlyWhatIsOurs(cluster *tu.ControlPlane) {
	for _, c := range []struct {
		name string
		run  func(*world)
	}{
		{"the admin's kubeconfig of Karmada's chart", (*world).sparesTheChartsSecret},
		{"an agent of another installer", (*world).sparesAnotherInstallersAgent},
		{"accounts that are shared", (*world).sparesSharedAccounts},
		{"what a preserved object needs", (*world).sparesWhatPreservedObjectsNeed},
		{"a caller that may not apply", func(w *world) { w.failsWithout("patch", cluster.As(w, "me"), w.joinTask(false)) }},
		{"a Push member", (*world).refusesAPushMember},
		{"credentials that the Cluster does not hold", (*world).withholdsCredentials},
	} {
		w.Run(c.name, func(t *testing.T) {
			c.run(&world{T: t, cp: w.cp, member: w.member, karmada: w.karmada, memberConfig: w.memberConfig, join: w.join})
		})
		all := metav1.ListOptions{}
		tu.Check(w, w.karmada.Resource(tu.Clusters).DeleteCollection(w.Context(), metav1.DeleteOptions{}, all))
		tu.Check(w, w.cp.CoreV1().Secrets("karmada-cluster").DeleteCollection(w.Context(), metav1.DeleteOptions{}, all))
		for _, d := range tu.Must(w.member.AppsV1().Deployments("").List(w.Context(), all))(w).Items {
			tu.Check(w, w.member.AppsV1().Deployments(d.Namespace).Delete(w.Context(), d.Name, metav1.DeleteOptions{}))
		}
		cluster.Reset(w)
	}
}

func (w *world) clientFor(obj *unstructured.Unstructured) dynamic.ResourceInterface {
	resource, _ := meta.UnsafeGuessKindToResource(obj.GroupVersionKind())
	return tu.Must(dynamic.NewForConfig(w.memberConfig))(w).Resource(resource).Namespace(obj.GetNamespace())
}

// has creates objects on the member, and returns a check that none has been changed since.
func (w *world) has(manifests ...string) (untouched func()) {
	w.Helper()
	var objs []*unstructured.Unstructured
	for _, manifest := range manifests {
		obj := tu.Unstructured(w, manifest)
		objs = append(objs, tu.Must(w.clientFor(obj).Create(w.Context(), obj, metav1.CreateOptions{}))(w))
	}
	return func() {
		w.Helper()
		for _, obj := range objs {
			tu.Equal(w, tu.Must(w.clientFor(obj).Get(w.Context(), obj.GetName(), metav1.GetOptions{}))(w), obj)
		}
	}
}

// lives fails for an object that the member lacks, or is deleting.
func (w *world) lives(manifest string) error {
	obj := tu.Unstructured(w, manifest)
	live, err := w.clientFor(obj).Get(w.Context(), obj.GetName(), metav1.GetOptions{})
	if err == nil && live.GetDeletionTimestamp() != nil {
		return errors.New(obj.GetName() + " is being deleted")
	}
	return err
}

// work makes a Work, and waits until the member has its object. more goes into the Work's metadata.
func (w *world) work(manifest string, preserve bool, more string) {
	w.Helper()
	work := tu.Unstructured(w, fmt.Sprintf(`{apiVersion: work.karmada.io/v1alpha1, kind: Work,
metadata: {generateName: work-, finalizers: [karmada.io/execution-controller], %s},
spec: {preserveResourcesOnDeletion: %t, workload: {manifests: [%s]}}}`, more, preserve, manifest))
	tu.Must(w.karmada.Resource(tu.Works).Namespace("karmada-es-a").Create(w.Context(), work, metav1.CreateOptions{}))(w)
	tu.Eventually(w, func() error { return w.lives(manifest) })
}

func (w *world) patchCluster(patch string) {
	w.Helper()
	tu.Must(w.karmada.Resource(tu.Clusters).Patch(w.Context(), "a", types.MergePatchType, []byte(patch), metav1.PatchOptions{}))(w)
}

func (w *world) joinTask(overwrite bool) workflow.Task {
	return member.Join(member.JoinOptions{Join: w.join, Agent: member.Options{Image: image}, Outputs: join.Outputs{Overwrite: overwrite}})
}

func namespace(name string) string {
	return `{apiVersion: v1, kind: Namespace, metadata: {name: ` + name + `}}`
}

func (w *world) sparesTheChartsSecret() {
	creds := tu.Must(join.Run(w.Context(), w.join))(w)
	csrs := w.csrs()
	untouched := w.has(namespace("karmada-system"),
		`{apiVersion: v1, kind: Secret, metadata: {namespace: karmada-system, name: karmada-kubeconfig}, stringData: {kubeconfig: the admin's}}`)
	for _, overwrite := range []bool{false, true} {
		w.fails(w.joinTask(overwrite), join.ErrForeignSecret, `"kubeconfig"`)
		w.fails(member.Deploy(member.DeployOptions{Agent: member.Options{Image: image}, Credentials: &creds, Overwrite: overwrite}), join.ErrForeignSecret)
		_, _, err := join.RunTo(w.Context(), w.join, join.Outputs{Member: w.member, Overwrite: overwrite})
		tu.Fails(w, err, join.ErrForeignSecret.Error())
		w.run(member.Leave(member.LeaveOptions{MemberOnly: overwrite}))
	}
	w.fails(member.Renew(member.RenewOptions{}), join.ErrForeignSecret)
	tu.Equal(w, w.csrs(), csrs)

	// Another namespace is the cure.
	w.run(member.Deploy(member.DeployOptions{Agent: member.Options{Namespace: "agents", Image: image}, Credentials: &creds}))
	w.run(member.Leave(member.LeaveOptions{Namespace: "agents"}))
	untouched()

	// An earlier release put the agent's key beside the admin's.
	w.run(creds.SecretTask("karmada-system"))
	w.run(member.Deploy(member.DeployOptions{Agent: member.Options{Image: image}}))
	w.run(member.Leave(member.LeaveOptions{}))
	secret := tu.Must(w.member.CoreV1().Secrets("karmada-system").Get(w.Context(), join.SecretName, metav1.GetOptions{}))(w)
	tu.Equal(w, secret.Data, map[string][]byte{"kubeconfig": []byte("the admin's")})
}

// otherAgent has the facts of an agent from Karmada's chart. marks go into the metadata of each object.
func otherAgent(release, cluster, marks string, kubeconfig []byte) []string {
	return []string{
		fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {namespace: karmada-system, name: %s-kubeconfig, %s}, stringData: {kubeconfig: %q}}`, release, marks, kubeconfig),
		fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: karmada-system, name: %[1]s, %[3]s},
spec: {selector: {matchLabels: {app: %[1]s}}, template: {metadata: {labels: {app: %[1]s}}, spec: {
  serviceAccountName: %[1]s, volumes: [{name: kubeconfig, secret: {secretName: %[1]s-kubeconfig}}],
  containers: [{name: %[1]s, image: agent, volumeMounts: [{name: kubeconfig, mountPath: /etc/kubeconfig}],
    command: [/bin/karmada-agent, --karmada-kubeconfig=/etc/kubeconfig/kubeconfig, --cluster-name=%[2]s]}]}}}}`, release, cluster, marks),
	}
}

func (w *world) remove(manifests ...string) {
	w.Helper()
	for _, manifest := range manifests {
		obj := tu.Unstructured(w, manifest)
		tu.Check(w, w.clientFor(obj).Delete(w.Context(), obj.GetName(), metav1.DeleteOptions{}))
	}
}

func (w *world) sparesAnotherInstallersAgent() {
	creds := tu.Must(join.Run(w.Context(), w.join))(w)
	csrs := w.csrs()
	w.has(namespace("karmada-system"))
	// Without the mark, it is `helm template` piped to kubectl.
	for _, marks := range []string{"annotations: {meta.helm.sh/release-name: theirs}", ""} {
		for _, release := range []string{"karmada-agent", "karmada", "edge"} {
			objs := otherAgent(release, "a", marks, tu.Must(creds.Kubeconfig())(w))
			untouched := w.has(objs...)
			tu.Equal(w, w.read("").Credentials.Certificate, creds.Certificate)
			for _, task := range []workflow.Task{
				w.joinTask(true), deploy(member.Options{}), member.Deploy(member.DeployOptions{Credentials: &creds, Overwrite: true}),
				member.Renew(member.RenewOptions{}), member.Leave(member.LeaveOptions{}), member.Leave(member.LeaveOptions{MemberOnly: true}),
			} {
				unchanged(w, w.fails(task, member.ErrForeignAgent, "karmada-system/"+release))
			}
			w.fails(member.Leave(member.LeaveOptions{Namespace: "default"}), member.ErrOtherNamespace)
			untouched()
			w.remove(objs...)
		}
	}
	tu.Equal(w, w.csrs(), csrs)

	// Helm's binding can outlive its Deployment.
	binding := `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: karmada-agent, annotations: {meta.helm.sh/release-name: theirs}},
roleRef: {kind: ClusterRole, name: karmada-agent}}`
	untouched := w.has(binding)
	w.fails(w.joinTask(true), member.ErrForeignAgent, "ClusterRoleBinding")
	w.run(member.Leave(member.LeaveOptions{MemberOnly: true}))
	untouched()
	w.remove(binding)

	// A second agent may get its rights from the binding with our name.
	second := append(otherAgent("edge", "elsewhere", "", nil), `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: karmada-agent},
roleRef: {kind: ClusterRole, name: karmada-agent}, subjects: [{kind: ServiceAccount, namespace: karmada-system, name: edge}]}`)
	untouched = w.has(second...)
	w.fails(w.joinTask(true), member.ErrForeignAgent, "serves the agent in Deployment karmada-system/edge")
	untouched()
	w.remove(second...)

	// Under GitOps the Deployment is the tool's, and the Secret is still ours to renew.
	w.joined(member.Options{})
	w.patchDeployment(`{"metadata": {"annotations": {"argocd.argoproj.io/tracking-id": "agent"}}}`)
	w.fails(deploy(member.Options{}), member.ErrForeignAgent, "argocd")
	w.fails(member.Leave(member.LeaveOptions{}), member.ErrForeignAgent)
	w.run(member.Renew(member.RenewOptions{}))
}

const (
	impersonatorRole    = `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: karmada-impersonator}}`
	impersonatorBinding = `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: karmada-impersonator}, roleRef: {kind: ClusterRole, name: karmada-impersonator}}`
)

func (w *world) sparesSharedAccounts() {
	impersonator := []string{"Secret karmada-impersonator", "ServiceAccount karmada-impersonator", "ClusterRole karmada-impersonator", "ClusterRoleBinding karmada-impersonator"}
	leave := func(opts member.LeaveOptions, want ...string) {
		w.Helper()
		stop := w.joined(member.Options{})
		defer stop()
		if !opts.MemberOnly {
			owner := fmt.Sprintf("ownerReferences: [{apiVersion: cluster.karmada.io/v1alpha1, kind: Cluster, name: a, uid: %s, controller: true}]", w.cluster().GetUID())
			w.work(impersonatorRole, false, owner)
			w.work(impersonatorBinding, false, owner)
		}
		w.run(member.Leave(opts))
		tu.Equal(w, slices.Sorted(slices.Values(w.leftovers())), slices.Sorted(slices.Values(want)))
	}
	bindings := w.member.RbacV1().ClusterRoleBindings()
	pushedAs := func(name string) string {
		binding := &rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: "karmada-controller-manager:karmada-" + name}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole"}}
		binding.RoleRef.Name = binding.Name
		return tu.Must(bindings.Create(w.Context(), binding, metav1.CreateOptions{FieldManager: "karmadactl"}))(w).Name
	}

	pushed := pushedAs("pushed")
	leave(member.LeaveOptions{}, append(impersonator, "ClusterRoleBinding "+pushed)...)
	leave(member.LeaveOptions{MemberOnly: true}, append(impersonator, "ClusterRoleBinding "+pushed)...)
	tu.Check(w, bindings.Delete(w.Context(), pushed, metav1.DeleteOptions{}))

	second := otherAgent("edge", "elsewhere", "", nil)
	untouched := w.has(second...)
	leave(member.LeaveOptions{}, impersonator...)
	untouched()
	w.remove(second...)

	// Another control plane may have the same name for this cluster.
	pushed = pushedAs("a")
	leave(member.LeaveOptions{}, append(impersonator, "Secret karmada-a", "ServiceAccount karmada-a", "ClusterRole "+pushed, "ClusterRoleBinding "+pushed)...)
	tu.Check(w, bindings.Delete(w.Context(), pushed, metav1.DeleteOptions{}))

	leave(member.LeaveOptions{})
}

func (w *world) sparesWhatPreservedObjectsNeed() {
	crd := func(kind string) string {
		return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[1]ss.example.com},
spec: {group: example.com, scope: Namespaced, names: {plural: %[1]ss, kind: %[2]s},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`, strings.ToLower(kind), kind)
	}
	configMap := func(namespace, name string) string {
		return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: %s, name: %s}}`, namespace, name)
	}
	untouched := w.has(namespace("first"), namespace("local"), configMap("local", "theirs"), configMap("local", "pinned"))
	w.joined(member.Options{})
	// This spec has a CRD's field names, with other types.
	preserved := []string{`{apiVersion: example.com/v1, kind: Widget, metadata: {namespace: shop, name: db}, spec: {names: [a], group: {}}}`, configMap("first", "db"), configMap("local", "pinned")}
	stay := []string{namespace("first"), namespace("local"), configMap("local", "theirs"), namespace("shop"), crd("Widget")}
	goes := []string{namespace("other"), crd("Gadget"), configMap("first", "web")}
	for _, manifest := range slices.Concat(stay, goes, preserved) {
		w.work(manifest, slices.Contains(preserved, manifest), "")
	}

	w.fails(member.Leave(member.LeaveOptions{}), member.ErrWorkloads,
		"a has 3:", "ConfigMap first/web", "CustomResourceDefinition gadgets.example.com, with every object of its kind", "Namespace other, with everything in it")
	w.run(member.Leave(member.LeaveOptions{DeleteWorkloads: true, Timeout: long}))
	untouched()
	for _, manifest := range slices.Concat(stay, preserved) {
		tu.Check(w, w.lives(manifest))
	}
	for _, manifest := range goes {
		tu.Fails(w, w.lives(manifest))
	}
}

func (w *world) refusesAPushMember() {
	cluster := tu.Unstructured(w, fmt.Sprintf(`{apiVersion: cluster.karmada.io/v1alpha1, kind: Cluster, metadata: {name: pushed}, spec: {syncMode: Push, id: %s}}`, w.read("").ID))
	tu.Must(w.karmada.Resource(tu.Clusters).Create(w.Context(), cluster, metav1.CreateOptions{}))(w)
	w.admin(rbac.Agents(rbac.AgentOptions{}, "pushed"))
	for _, name := range []string{"a", "pushed"} {
		w.join.ClusterName = name
		w.fails(w.joinTask(false), join.ErrAlreadyMember, `as "pushed"`, "spec.syncMode")
		_, err := w.try(w.joinTask(false))
		tu.Omits(w, err.Error(), member.ErrUnfinished.Error())
		creds := tu.Must(join.Run(w.Context(), w.join))(w)
		w.fails(member.Deploy(member.DeployOptions{Agent: member.Options{Image: image}, Credentials: &creds}), join.ErrAlreadyMember, "spec.syncMode")
		tu.Equal(w, w.leftovers(), nil)
	}
}

func (w *world) withholdsCredentials() {
	stored := func() []string {
		names := map[string]bool{}
		for _, secret := range tu.Must(w.cp.CoreV1().Secrets("karmada-cluster").List(w.Context(), metav1.ListOptions{}))(w).Items {
			names[secret.Name] = true
		}
		return slices.Sorted(maps.Keys(names))
	}
	loseAgent := func() {
		tu.Check(w, w.member.AppsV1().Deployments("karmada-system").Delete(w.Context(), "karmada-agent", metav1.DeleteOptions{}))
	}
	stop := w.joined(member.Options{ExtraArgs: []string{"--report-secrets=None"}})
	w.fails(deploy(member.Options{ExtraArgs: []string{"--report-secrets=KubeCredentials"}}), member.ErrClusterChanged, "the Secrets that it reports")

	// A rebuilt member has no Deployment that remembers the flag.
	loseAgent()
	w.run(member.Join(member.JoinOptions{Join: w.join, Agent: member.Options{Image: image}, Outputs: join.Outputs{Overwrite: true}, Wait: long}))
	loseAgent()
	w.run(deploy(member.Options{Image: image, ExtraArgs: []string{"--v=2"}}))
	tu.Contains(w, commandOf(w.read("").Deployment), " --v=2 --report-secrets=None ")
	unchanged(w, w.run(deploy(member.Options{})))
	tu.Equal(w, stored(), nil)

	// An earlier release left the flag out. The right to update the Cluster is no consent.
	stop()
	loseAgent()
	tu.Must(workflow.Run(w.Context(), w.member, member.Tasks(member.Options{ClusterName: "a", Image: image, APIEndpoint: w.memberConfig.Host})))(w)
	w.admin(agentRights(true))
	w.fails(member.Renew(member.RenewOptions{}), member.ErrWouldUpload)
	w.admin(agentRights(false))
	w.patchCluster(`{"spec": {"impersonatorSecretRef": {"namespace": "karmada-cluster", "name": "a-impersonator"}}}`)
	w.run(member.Deploy(member.DeployOptions{}))
	tu.RunAgents(w, w.memberConfig, tu.StandInAgent)
	w.run(deploy(member.Options{}))
	tu.Equal(w, stored(), []string{"a-impersonator"})

	tu.Contains(w, w.run(deploy(member.Options{ExtraArgs: []string{"--report-secrets=None"}})).String(), "karmada-cluster/a-impersonator")
}

func TestAnAgentThatCouldNotBeCheckedDoesNotStart(t *testing.T) {
	w := inMemory(t)
	w.admin(rbac.RemoveAgents(rbac.AgentOptions{}, "a"))
	w.fails(w.joinTask(false), member.ErrUnfinished)
	tu.Equal(t, *w.read("").Deployment.Spec.Replicas, 0)
}

func TestLeaveTakesNo404OfAnAPIForAnAbsence(t *testing.T) {
	tu.Slow(t)
	for _, c := range [][2]string{{"get", "clusters"}, {"list", "works"}, {"update", "works"}, {"delete", "works"}, {"get", "secrets"}, {"get", "deployments"}} {
		t.Run(c[0]+" "+c[1], func(t *testing.T) {
			t.Parallel()
			cp, cluster := serve(t), serve(t, bootstraptest.NotKarmada)
			w := newWorld(t, cp.Config(), cluster.Config())
			w.joined(member.Options{})
			w.work(namespace("shop"), false, "")
			w.work(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: shop, name: db}}`, true, "")
			before := w.leftovers()
			var missing atomic.Bool
			missing.Store(true)
			unserved := func(k8stesting.Action) (bool, runtime.Object, error) {
				return missing.Load(), nil, apierrors.NewGenericServerResponse(404, "get", corev1.Resource(""), "", "", 0, true)
			}
			cp.PrependReactor(c[0], c[1], unserved)
			cluster.PrependReactor(c[0], c[1], unserved)
			cause := map[bool]string{false: "could not find the requested resource", true: "the Cluster API is not served"}[c[1] == "clusters"]
			w.fails(member.Leave(member.LeaveOptions{DeleteWorkloads: true, Timeout: long}), nil, cause)
			missing.Store(false)
			tu.Check(t, w.lives(namespace("shop")))
			tu.Equal(t, w.leftovers(), before)
			w.cluster()
		})
	}
}
