package test

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/controller"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func template(t *testing.T, values string) []string {
	return []string{"template", "release", chart, "--namespace=default", "--values", tu.File(t, "values.yaml", values)}
}

func renderChart(t *testing.T, values string) (objs []*unstructured.Unstructured) {
	t.Helper()
	for _, document := range strings.Split("\n"+tu.Run(t, "", tu.Binary(t, "helm"), template(t, values)...), "\n---\n")[1:] {
		objs = append(objs, tu.Unstructured(t, document))
	}
	return objs
}

// rendered returns the objects of these kinds, and fails on a field that T does not have.
func rendered[T any](t *testing.T, objs []*unstructured.Unstructured, kinds ...string) (found []*T) {
	t.Helper()
	for _, obj := range objs {
		if slices.Contains(kinds, obj.GetKind()) {
			found = append(found, new(T))
			tu.Check(t, runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(obj.Object, found[len(found)-1], true))
		}
	}
	return found
}

func jobPod(t *testing.T, values string) corev1.PodSpec {
	return rendered[batchv1.Job](t, renderChart(t, "mode: job\n"+values), "Job")[0].Spec.Template.Spec
}

// runJob runs the Job's arguments with no container. The test of the image has the mounts.
func runJob(t *testing.T, cp *tu.ControlPlane, values ...string) string {
	return tu.Run(t, "", program(t), append(jobPod(t, strings.Join(values, "\n")).Containers[0].Args, "--kubeconfig="+cp.Kubeconfig)...)
}

const jobValues = `
image: {registry: "registry.example/", repository: karmada-bootstrap, tag: 1, pullPolicy: Always}
imagePullSecrets: ["no"]
kubeconfig: {secretName: admin, key: config}
endpoint: "[2001:db8::1]:5443"
generator: none
wait: 1m30s
extraArgs: ["--label=team=a"]
resources: {limits: {memory: 64Mi}}`

func TestTheValuesOfTheJob(t *testing.T) {
	t.Parallel()
	job := rendered[batchv1.Job](t, renderChart(t, "mode: job"+jobValues), "Job")[0]
	pod := job.Spec.Template.Spec
	tu.Equal(t, job.Name, "release-init")
	tu.Equal(t, job.Annotations["helm.sh/hook"], "post-install,post-upgrade")
	tu.Equal(t, pod.Containers[0].Image, "registry.example/karmada-bootstrap:1")
	tu.Equal(t, pod.ImagePullSecrets, []corev1.LocalObjectReference{{Name: "no"}})
	tu.Equal(t, pod.Volumes[0].Secret.Items, []corev1.KeyToPath{{Key: "config", Path: "kubeconfig"}})
	tu.Equal(t, pod.Containers[0].Args, []string{"init", "--wait=1m30s", "--kubeconfig=/etc/karmada/kubeconfig", "--endpoint=[2001:db8::1]:5443", "--generator=none", "--label=team=a"})

	// Null takes a default away, as `helm upgrade --reuse-values` does with those that are newer than the release.
	const reused = "global: null\ncontroller: null\nmembers: null\nmonitoring: null\noperator: null\npodLabels: null\nextraArgs: null\nimagePullSecrets: null\ntokenApprover: null\nrestrictAgents: null"
	tu.Equal(t, jobPod(t, reused).Containers[0].Args, jobPod(t, "").Containers[0].Args)

	cp := tu.Shared(t)
	runJob(t, cp, jobValues)
	// An upgrade with the default values undoes neither choice.
	tu.Omits(t, runJob(t, cp), "created", "updated")
	tu.Equal(t, tu.Must(clusterinfo.Read(t.Context(), cp.Client))(t).Server, "https://[2001:db8::1]:5443")
	tu.Equal(t, tu.Must(bootstrap.ReadChoices(t.Context(), cp.Client))(t).Generator, rbac.None)
}

func TestTheChartRunsTheControllerAndNamesNoChoiceByDefault(t *testing.T) {
	t.Parallel()
	args := func(values string) string {
		return strings.Join(rendered[appsv1.Deployment](t, renderChart(t, values), "Deployment")[0].Spec.Template.Spec.Containers[0].Args, " ")
	}
	tu.Equal(t, args(""), "controller --leader-elect --health-probe-bind-address=:8081 --metrics-bind-address=:8080")
	tu.Contains(t, args("{generator: wildcard, tokenApprover: karmada, restrictAgents: false}"), " --generator=wildcard --token-approver=karmada --restrict-agents=false")
	tu.Contains(t, args("restrictAgents: true"), " --restrict-agents=true")
}

func TestEachModeIsValidInARestrictedNamespace(t *testing.T) {
	t.Parallel()
	cp := tu.Shared(t)
	cp.Create(t, tu.Unstructured(t, `{apiVersion: v1, kind: Namespace, metadata: {name: strict, labels: {pod-security.kubernetes.io/warn: restricted}}}`))
	for _, mode := range []string{"job", "controller", "operator"} {
		tu.Contains(t, tu.Run(t, "", tu.Binary(t, "helm"), "lint", "--strict", "--set=mode="+mode, chart), "0 chart(s) failed")
		text := tu.Run(t, "", tu.Binary(t, "helm"), append(template(t, `
mode: `+mode+`
image: {tag: 20260101}
global: {imageRegistry: mirror.example, imagePullSecrets: [pull]}
podLabels: {a: "1"}
podAnnotations: {b: "x: y"}
nodeSelector: {c: d}
tolerations: [{operator: Exists}]`), "--namespace=strict")...)
		tu.Contains(t, text, `"mirror.example/karmada-bootstrap:20260101"`, `name: "pull"`, "tolerations")
		cp.Kubectl(t, text, "create", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f", "-")
	}
}

func TestArgoCDSeesAChangeOfTheJob(t *testing.T) {
	t.Parallel()
	compared := func(values string) []*unstructured.Unstructured {
		return slices.DeleteFunc(renderChart(t, "mode: job\n"+values), func(obj *unstructured.Unstructured) bool { return obj.GetAnnotations()["helm.sh/hook"] != "" })
	}
	tu.Equal(t, compared(""), compared(""))
	seen := sets.New[string]()
	for _, values := range []string{"", "endpoint: a.example", "generator: none", "image: {tag: v2}", "image: {digest: 'sha256:" + strings.Repeat("0", 64) + "'}", "extraArgs: [--restrict-agents]"} {
		seen.Insert(string(tu.Must(compared(values)[0].MarshalJSON())(t)))
	}
	tu.Equal(t, seen.Len(), 6)
}

func TestTheChartRefusesBadValues(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		"generator: confned": "generator", "mode: daemon": "mode", "mode: null": "mode", "generator: unused": "generator", "tokenApprover: us": "tokenApprover", "restrictAgents: maybe": "restrictAgents",
		"endpiont: a": "endpiont", "wait: 4": "wait",
		"operator: {namespaces: [A]}": "namespaces", "{mode: operator, endpoint: a}": controller.EndpointAnnotation, "kubeconfig: {secretName: ''}": "secretName",
		"{mode: job, members: {enabled: true}}": "members.enabled needs", "{mode: operator, members: {namespaces: [a]}}": "set operator.namespaces",
		"{monitoring: {alerts: true}, controller: {metricsPort: 0}}": "metricsPort",
	} {
		out, err := exec.CommandContext(t.Context(), tu.Binary(t, "helm"), template(t, values)...).CombinedOutput()
		tu.Fails(t, err)
		tu.Contains(t, string(out), want)
	}
}

func TestTheChartGrantsExactlyWhatTheControllerAsksFor(t *testing.T) {
	t.Parallel()
	granted := func(values string) sets.Set[workflow.Permission] {
		all := sets.New[workflow.Permission]()
		for _, role := range rendered[rbacv1.Role](t, renderChart(t, values), "Role", "ClusterRole") {
			for _, rule := range role.Rules {
				for _, verb := range rule.Verbs {
					all.Insert(workflow.Permission{
						Verb: verb, Group: strings.Join(rule.APIGroups, ","), Resource: strings.Join(rule.Resources, ","),
						Namespace: role.Namespace, Name: strings.Join(rule.ResourceNames, ","),
					})
				}
			}
		}
		return all
	}
	asked := func(namespaces ...string) sets.Set[workflow.Permission] {
		return sets.New(tu.Must(controller.Controller{Operator: true}.Permissions(controller.RunOptions{LeaderElect: true, LeaseNamespace: "default", Namespaces: namespaces}))(t)...)
	}
	tu.Equal(t, granted("mode: operator"), asked())
	tu.Equal(t, granted("{mode: operator, operator: {namespaces: [a, b]}}"), asked("a", "b"))
	tu.Equal(t, asked().Difference(granted("{mode: operator, operator: {registerCommands: false}}")), sets.New(
		workflow.Permission{Verb: "create", Resource: "secrets"}, workflow.Permission{Verb: "update", Resource: "secrets"}, workflow.Permission{Verb: "delete", Resource: "secrets"}))
	withMembers := controller.Controller{Operator: true, Members: true}
	tu.Equal(t, granted("{mode: operator, members: {enabled: true}}"), sets.New(tu.Must(withMembers.Permissions(controller.RunOptions{LeaderElect: true, LeaseNamespace: "default"}))(t)...))
	alone := slices.DeleteFunc(tu.Must(withMembers.Permissions(controller.RunOptions{Namespaces: []string{"default"}}))(t), func(p workflow.Permission) bool { return p.Resource == "karmadas" })
	tu.Equal(t, granted("members: {enabled: true}"), sets.New(alone...))
	tu.Equal(t, granted("mode: controller").Len()+granted("mode: job").Len(), 0)
}

// documentedMember returns the Member that the docs show.
func documentedMember(t *testing.T) string {
	page := string(tu.Must(os.ReadFile("../docs/guides/gitops.md"))(t))
	return strings.ReplaceAll(regexp.MustCompile("(?s)```yaml\n(apiVersion.*?)```").FindStringSubmatch(page)[1], "member3", "member1")
}

func TestTheChartsControllerEnrollsTheDocumentedMember(t *testing.T) {
	tu.Versioned(t)
	t.Parallel()
	const values = "{members: {enabled: true}, controller: {bindAddress: 127.0.0.1, metricsPort: 0}}"
	host := tu.SharedWith(t, tu.Options{NotKarmada: true, NoControllers: true})
	host.Kubectl(t, tu.Run(t, "", tu.Binary(t, "helm"), template(t, values)...), "apply", "--validate=strict", "-f", "-")
	plane, cluster := bootstraptest.NewServer(), bootstraptest.NewServer(bootstraptest.NotKarmada)
	t.Cleanup(plane.Close)
	t.Cleanup(cluster.Close)
	tu.RunAgents(t, cluster.Config(), tu.StandInAgent)

	pod := rendered[appsv1.Deployment](t, renderChart(t, values), "Deployment")[0].Spec.Template.Spec
	tu.Equal(t, *pod.AutomountServiceAccountToken, true)
	account := host.As(t, "system:serviceaccount:default:"+pod.ServiceAccountName)
	tu.StartProcess(t, program(t), append(pod.Containers[0].Args, "--health-probe-bind-address=0",
		"--kubeconfig", tu.File(t, "config", tu.Kubeconfig(t, plane.Config())), "--host-kubeconfig", tu.File(t, "host", tu.Kubeconfig(t, account)))...)

	members := tu.NewMembers(t, host.Admin())
	members.SetKubeconfig(t, "member1", cluster.Config())
	host.Kubectl(t, documentedMember(t), "apply", "--validate=strict", "-f", "-")
	host.Kubectl(t, "", "wait", "member/member1", "--for=condition=Ready", "--timeout=2m")
	tu.Contains(t, strings.Join(strings.Fields(host.Kubectl(t, "", "get", "members")), " "), "member1 True True ClusterReady")

	// The schema keeps every field, and the controller reads it.
	members.Apply(t, "edge", `{clusterName: e1, endpoint: a.example, agent: {image: agent, namespace: agents, imagePullSecrets: [s], extraArgs: [--v], provider: p, region: r, zones: [z],
		apiEndpoint: "https://e.example", apiProxy: "http://in.example", proxyURL: "http://out.example", resources: {requests: {cpu: 1}, limits: {memory: 1Gi}},
		tolerations: [{key: k, operator: Equal, value: v, effect: NoExecute, tolerationSeconds: 1}]}}`)
	members.Await(t, "edge", "Enrolled False Invited")
	tu.Contains(t, string(tu.Must(host.Client.CoreV1().Secrets("default").Get(t.Context(), "edge-join-command", metav1.GetOptions{}))(t).Data["command"]),
		"join a.example:443 ", "--cluster-name e1 --deploy --agent-image agent --namespace agents --image-pull-secret s --cluster-provider p --cluster-region r --cluster-zones z",
		"https://e.example", "http://in.example", "http://out.example", "cpu=1", "memory=1Gi", "k=v:NoExecute:1", "--agent-arg --v")
}

func TestTheChartsMonitoringIsOptional(t *testing.T) {
	t.Parallel()
	objs := renderChart(t, "monitoring: {podMonitor: true, alerts: true, labels: {release: prometheus}}")
	tu.Equal(t, len(renderChart(t, "")), 1)
	tu.Equal(t, []string{objs[1].GetKind(), objs[2].GetKind(), objs[2].GetLabels()["release"]}, []string{"PodMonitor", "PrometheusRule", "prometheus"})
	selector, _, _ := unstructured.NestedStringMap(objs[1].Object, "spec", "selector", "matchLabels")
	tu.Equal(t, selector, rendered[appsv1.Deployment](t, objs, "Deployment")[0].Spec.Template.Labels)
	tu.Contains(t, fmt.Sprint(objs[2].Object["spec"]), "karmada_bootstrap_member_ready == 0", "{{ $labels.member }}")
}
