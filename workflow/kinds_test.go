package workflow_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	inDefault = "metadata: {name: x, namespace: default}"
	podSpec   = `containers: [{name: a, image: a, ports: [{containerPort: 53}, {containerPort: 53, protocol: UDP}], resources: {limits: {cpu: 1000m, memory: 0.5Gi}},
  env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}], livenessProbe: {httpGet: {port: 80}}}],
  serviceAccountName: a, volumes: [{name: e, emptyDir: {}}, {name: s, projected: {sources: [{serviceAccountToken: {path: t}}]}}], tolerations: [{operator: Exists, key: k}]`
	podTemplate = "selector: {matchLabels: {app: x}}, template: {metadata: {labels: {app: x}}, spec: {" + podSpec + "}}"
	jobSpec     = "spec: {template: {spec: {restartPolicy: Never, " + podSpec + "}}}"
	webhooks    = `metadata: {name: x}, webhooks: [{name: a.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: default, name: x}},
  rules: [{operations: [CREATE], apiGroups: [none.example.com], apiVersions: [v1], resources: [things]}]}]`
)

// ordinary has a valid object of most kinds, each leaving much to the server's defaults.
var ordinary = []string{
	"v1, kind: Service, " + inDefault + ", spec: {type: NodePort, selector: {app: x}, ports: [{name: a, port: 53}, {name: b, port: 53, protocol: UDP}]}",
	"v1, kind: Pod, " + inDefault + ", spec: {" + podSpec + "}",
	"v1, kind: Endpoints, metadata: {name: other, namespace: default}, subsets: [{addresses: [{ip: 10.0.0.1}], ports: [{port: 80}]}]",
	"v1, kind: LimitRange, metadata: {name: x, namespace: kube-public}, spec: {limits: [{type: Container, max: {cpu: 2}}]}",
	"v1, kind: ResourceQuota, metadata: {name: x, namespace: kube-public}, spec: {hard: {pods: 0}}",
	"v1, kind: PersistentVolumeClaim, " + inDefault + ", spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}",
	"apps/v1, kind: Deployment, " + inDefault + ", spec: {" + podTemplate + "}",
	"apps/v1, kind: DaemonSet, " + inDefault + ", spec: {" + podTemplate + "}",
	"apps/v1, kind: StatefulSet, " + inDefault + ", spec: {" + podTemplate + ", volumeClaimTemplates: [{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: d}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}",
	"batch/v1, kind: Job, " + inDefault + ", " + jobSpec,
	"batch/v1, kind: CronJob, " + inDefault + ", spec: {schedule: '@yearly', jobTemplate: {" + jobSpec + "}}",
	"autoscaling/v2, kind: HorizontalPodAutoscaler, " + inDefault + ", spec: {maxReplicas: 3, scaleTargetRef: {kind: Deployment, name: x, apiVersion: apps/v1}, behavior: {scaleDown: {stabilizationWindowSeconds: 0}}}",
	"policy/v1, kind: PodDisruptionBudget, " + inDefault + ", spec: {maxUnavailable: 0, selector: {}}",
	"networking.k8s.io/v1, kind: NetworkPolicy, " + inDefault + ", spec: {podSelector: {}, ingress: [{}, {ports: [{port: 80}]}]}",
	"networking.k8s.io/v1, kind: Ingress, " + inDefault + ", spec: {defaultBackend: {service: {name: x, port: {number: 80}}}}",
	"coordination.k8s.io/v1, kind: Lease, " + inDefault + ", spec: {renewTime: '2026-01-01T00:00:00.000000Z'}",
	"scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: x}, value: 0",
	"storage.k8s.io/v1, kind: StorageClass, metadata: {name: x}, provisioner: example.com/x",
	"storage.k8s.io/v1, kind: CSIDriver, metadata: {name: x}, spec: {attachRequired: false}",
	"flowcontrol.apiserver.k8s.io/v1, kind: FlowSchema, metadata: {name: x}, spec: {priorityLevelConfiguration: {name: x}}",
	"flowcontrol.apiserver.k8s.io/v1, kind: PriorityLevelConfiguration, metadata: {name: x}, spec: {type: Limited, limited: {limitResponse: {type: Queue, queuing: {}}}}",
	"admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, " + webhooks,
	"admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, " + webhooks,
}

// object takes flow YAML that starts with the value of apiVersion.
func object(t *testing.T, text string) *unstructured.Unstructured {
	t.Helper()
	return tu.Unstructured(t, "{apiVersion: "+text+"}")
}

func actions(report workflow.Report) map[workflow.Action]int {
	counts := map[workflow.Action]int{}
	for _, e := range report.Entries {
		counts[e.Action]++
	}
	return counts
}

// forget removes objects of the kinds that the shared control plane does not reset.
func forget(t *testing.T, b tu.Backend, declared []workflow.Task) {
	tu.Must(workflow.Remove(t.Context(), b.Client, declared, workflow.All()))(t)
}

// onEveryBackend adds client-go's own fake, which is what users test with.
func onEveryBackend(t *testing.T, test func(*testing.T, tu.Backend)) {
	tu.Versioned(t)
	tu.OnEachBackend(t, test)
	client := fake.NewClientset()
	t.Run("client-go", func(t *testing.T) {
		test(t, tu.Backend{Client: client, Take: func() tu.Requests { return tu.Take(client) }})
	})
}

func TestOrdinaryObjectsAreCreatedOnceAndRemoved(t *testing.T) {
	onEveryBackend(t, func(t *testing.T, b tu.Backend) {
		var objs []workflow.Object
		for _, text := range ordinary {
			objs = append(objs, object(t, text))
		}
		n, declared := len(objs), tasks(objs...)
		dry := tu.Must(workflow.Run(t.Context(), b.Client, declared, workflow.DryRun()))(t)
		b.Take().Within(t, 2*n, 0)
		tu.Equal(t, apply(t, b.Client, objs...).Entries, dry.Entries)
		tu.Equal(t, actions(dry), map[workflow.Action]int{workflow.Created: n})

		b.Take()
		tu.Omits(t, apply(t, b.Client, objs...).String(), "updated")
		b.Take().Within(t, n, 0)
		// What is rendered means the same, and can be declared again.
		apply(t, b.Client, tu.Must(declared[0].Objects())(t)...)
		b.Take().Within(t, n, 0)

		tu.Equal(t, actions(tu.Must(workflow.Remove(t.Context(), b.Client, declared))(t)), map[workflow.Action]int{workflow.Deleted: n})
	})
}

func TestEveryKindThatAClientsetStoresCanBeDeclared(t *testing.T) {
	client, covered := fake.NewSimpleClientset(), 0
	// These are only ever sent to a subresource, or answered and not stored.
	transient := []string{"Binding", "Eviction", "Scale", "TokenRequest", "RangeAllocation", "PodStatusResult"}
	for gvk, goType := range scheme.Scheme.AllKnownTypes() {
		obj, ok := reflect.New(goType).Interface().(workflow.Object)
		if !ok || slices.Contains(transient, gvk.Kind) || strings.HasSuffix(gvk.Kind, "Review") || !strings.HasPrefix(goType.PkgPath(), "k8s.io/api/") {
			continue
		}
		if obj.SetName("x"); workflow.Validate(tasks(obj)) != nil {
			obj.SetNamespace("default")
		}
		t.Run(gvk.String(), func(t *testing.T) {
			tu.Equal(t, apply(t, client, obj).Entries[0].Action, workflow.Created)
			created := client.Actions()[len(client.Actions())-1].GetResource()
			entry := apply(t, client, obj).Entries[0]
			tu.Equal(t, []string{entry.Group, entry.Resource, entry.Kind, string(entry.Action)}, []string{created.Group, created.Resource, gvk.Kind, "unchanged"})
			obj.SetLabels(map[string]string{"a": "b"})
			tu.Equal(t, apply(t, client, obj).Entries[0].Action, workflow.Updated)
			tu.Check(t, client.Tracker().Delete(created, obj.GetNamespace(), "x"))
		})
		covered++
	}
	if covered < 100 {
		t.Errorf("only %d kinds were tried", covered)
	}
}

func deployment(t *testing.T, spec, container, pod string) *unstructured.Unstructured {
	return object(t, fmt.Sprintf(`apps/v1, kind: Deployment, %s, spec: {%s selector: {matchLabels: {app: x}},
template: {metadata: {labels: {app: x}}, spec: {%s containers: [{%s name: main, image: app}]}}}`, inDefault, spec, pod, container))
}

func TestFieldsThatAreChangedOrTakenOut(t *testing.T) {
	type parts struct{ spec, container, pod string }
	cases := map[string]struct {
		first, second parts
		// others is what someone else does in between.
		others   func(*appsv1.Deployment)
		action   workflow.Action
		has, not string
	}{
		"a field goes":           {first: parts{pod: "priorityClassName: high,"}, not: "high"},
		"a boolean goes":         {first: parts{pod: "hostPID: true,"}, not: "hostPID"},
		"a probe goes whole":     {first: parts{container: "livenessProbe: {tcpSocket: {port: 1}},"}, not: "livenessProbe"},
		"an account goes":        {first: parts{pod: "serviceAccountName: robot,"}, not: "robot"},
		"an argument goes":       {first: parts{container: "args: [a, b],"}, second: parts{container: "args: [a],"}, has: `"args":["a"]`},
		"a field of an item":     {first: parts{pod: "tolerations: [{key: a, operator: Exists, effect: NoSchedule}],"}, second: parts{pod: "tolerations: [{key: a, operator: Exists}],"}, not: "NoSchedule"},
		"another strategy":       {second: parts{spec: "strategy: {type: Recreate},"}, has: "Recreate", not: "maxSurge"},
		"a strategy goes":        {first: parts{spec: "strategy: {type: Recreate},"}, not: "Recreate"},
		"another volume source":  {first: parts{pod: "volumes: [{name: v, secret: {secretName: s}}],"}, second: parts{pod: "volumes: [{name: v, emptyDir: {}}],"}, has: "emptyDir", not: "secret"},
		"variables in new order": {first: parts{container: "env: [{name: A}, {name: B}],"}, second: parts{container: "env: [{name: B}, {name: C}, {name: A}],"}, has: `[{"name":"B"},{"name":"C"},{"name":"A"}]`},
		"down to zero":           {first: parts{spec: "replicas: 2,"}, second: parts{spec: "replicas: 0,"}, has: `"replicas":0`},
		"only our variable goes": {first: parts{container: "env: [{name: OURS}],"}, has: "THEIRS", not: "OURS", others: func(d *appsv1.Deployment) {
			main := &d.Spec.Template.Spec.Containers[0]
			main.Env = append(main.Env, corev1.EnvVar{Name: "THEIRS"})
		}},
		"others' fields": {action: workflow.Unchanged, has: "sidecar", others: func(d *appsv1.Deployment) {
			d.Spec.Replicas = new(int32)
			d.Spec.Template.Annotations = map[string]string{"kubectl.kubernetes.io/restartedAt": "now"}
			d.Spec.Template.Spec.Containers = slices.Insert(d.Spec.Template.Spec.Containers, 0, corev1.Container{Name: "sidecar", Image: "proxy"})
		}},
		"drift beside others' fields": {has: "sidecar", not: "evil", others: func(d *appsv1.Deployment) {
			d.Spec.Template.Spec.Containers[0].Image = "evil"
			d.Spec.Template.Spec.Containers = append(d.Spec.Template.Spec.Containers, corev1.Container{Name: "sidecar", Image: "proxy"})
		}},
		"drift in a list that is ours": {first: parts{container: "args: [a],"}, second: parts{container: "args: [a],"}, not: "evil", others: func(d *appsv1.Deployment) {
			d.Spec.Template.Spec.Containers[0].Args = []string{"a", "evil"}
		}},
		"drift inside an item of such a list": {first: parts{pod: "tolerations: [{key: a}],"}, second: parts{pod: "tolerations: [{key: a}],"}, not: "Exists", others: func(d *appsv1.Deployment) {
			d.Spec.Template.Spec.Tolerations[0].Operator = corev1.TolerationOpExists
		}},
		"a damaged record": {has: `"image":"app"`, others: func(d *appsv1.Deployment) {
			d.Annotations["karmada-bootstrap/declared-fields"] = `{"metadata": {"name": {}, "resourceVersion": {}}}`
		}},
	}
	onEveryBackend(t, func(t *testing.T, b tu.Backend) {
		for name, c := range cases {
			t.Run(name, func(t *testing.T) {
				first, second := deployment(t, c.first.spec, c.first.container, c.first.pod), deployment(t, c.second.spec, c.second.container, c.second.pod)
				deployments := b.Client.AppsV1().Deployments("default")
				apply(t, b.Client, first)
				defer forget(t, b, tasks(first))
				if c.others != nil {
					live := tu.Must(deployments.Get(t.Context(), "x", metav1.GetOptions{}))(t)
					c.others(live)
					tu.Must(deployments.Update(t.Context(), live, metav1.UpdateOptions{}))(t)
				}
				if c.action == "" {
					c.action = workflow.Updated
				}
				tu.Equal(t, apply(t, b.Client, second).Entries[0].Action, c.action)
				spec := string(tu.Must(json.Marshal(tu.Must(deployments.Get(t.Context(), "x", metav1.GetOptions{}))(t).Spec))(t))
				tu.Contains(t, spec, c.has)
				if c.not != "" {
					tu.Omits(t, spec, c.not)
				}
				b.Take()
				apply(t, b.Client, second)
				b.Take().Within(t, 1, 0)
			})
		}
	})
}

func TestAServiceKeepsWhatTheServerGaveIt(t *testing.T) {
	tu.OnEachBackend(t, func(t *testing.T, b tu.Backend) {
		services := b.Client.CoreV1().Services("default")
		want := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "x", Labels: map[string]string{"old": "1"}}, Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeNodePort, Selector: map[string]string{"app": "x"}, Ports: []corev1.ServicePort{{Name: "a", Port: 1}, {Name: "b", Port: 2}},
		}}
		apply(t, b.Client, want)
		defer forget(t, b, tasks(want))
		before := tu.Must(services.Get(t.Context(), "x", metav1.GetOptions{}))(t)
		drifted := before.DeepCopy()
		drifted.Spec.Selector["track"], drifted.Spec.Ports[1].Name = "none", "c"
		tu.Must(services.Update(t.Context(), drifted, metav1.UpdateOptions{}))(t)

		want.Labels = nil
		tu.Contains(t, apply(t, b.Client, want).String(), "x updated\n    - labels[old] \"1\"\n", "~ spec.ports[1].name\n", "- spec.selector.track\n")
		after := tu.Must(services.Get(t.Context(), "x", metav1.GetOptions{}))(t)
		tu.Equal(t, after.Spec, before.Spec)
	})
}

func TestAnotherInstallersDeploymentIsLeftUnwrittenUntilItDiffers(t *testing.T) {
	tu.OnEachBackend(t, func(t *testing.T, b tu.Backend) {
		var theirs appsv1.Deployment
		tu.Check(t, runtime.DefaultUnstructuredConverter.FromUnstructured(deployment(t, "minReadySeconds: 7,", "", "").Object, &theirs))
		tu.Must(b.Client.AppsV1().Deployments("default").Create(t.Context(), &theirs, metav1.CreateOptions{}))(t)
		defer forget(t, b, tasks(&theirs))
		b.Take()
		apply(t, b.Client, deployment(t, "", "", ""))
		b.Take().Within(t, 1, 0)

		tu.Equal(t, apply(t, b.Client, deployment(t, "paused: true,", "", "")).Entries[0].Diff, []string{"+ spec.paused"})
		tu.Equal(t, apply(t, b.Client, deployment(t, "", "", "")).Entries[0].Diff, []string{"- spec.paused"})
		tu.Contains(t, tu.Must(workflow.Remove(t.Context(), b.Client, tasks(&theirs)))(t).String(), "kept (another installer")
	})
}

func TestAnImmutableFieldIsExplained(t *testing.T) {
	tu.Versioned(t)
	b := tu.Backend{Client: tu.Shared(t).Client}
	apply(t, b.Client, deployment(t, "", "", ""))
	changed := tu.Patched(t, deployment(t, "", "", ""), "spec: {selector: {matchLabels: {app: z}}, template: {metadata: {labels: {app: z}}}}")
	defer forget(t, b, tasks(changed))
	_, err := workflow.Run(t.Context(), b.Client, tasks(changed))
	tu.Fails(t, err, `patch deployments "x"`, "delete the object and run again")
}

func TestAMisspelledFieldIsRefusedBeforeAnyRequest(t *testing.T) {
	tu.Fails(t, workflow.Validate(tasks(deployment(t, "replicass: 1,", "", ""))), "Deployment default/x", `unknown field "spec.replicass"`)
}

func TestWhatIsRenderedAndWhatIsPermittedAreEnough(t *testing.T) {
	cp := tu.Shared(t)
	objs := []workflow.Object{object(t, ordinary[0]), deployment(t, "", "", ""), object(t, "admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, "+webhooks)}
	var rendered strings.Builder
	tu.Must(workflow.Render(&rendered, tasks(objs...)))(t)
	tu.Omits(t, rendered.String(), "status", "targetPort", "resources: {}", "strategy")
	cp.Kubectl(t, rendered.String(), "apply", "-f", "-")

	grant := rbac.Grant("installer", rbacv1.Subject{Kind: "User", Name: "installer"}, tu.Must(workflow.Permissions(tasks(objs...)))(t))
	tu.Must(workflow.Run(t.Context(), cp.Client, []workflow.Task{grant, rbac.WaitInForce(time.Minute, grant)}))(t)
	client := tu.Client(t, cp.As(t, "installer"))
	tu.Equal(t, actions(apply(t, client, objs...)), map[workflow.Action]int{workflow.Unchanged: 3})
	objs[1] = deployment(t, "paused: true,", "", "")
	tu.Equal(t, actions(apply(t, client, objs...))[workflow.Updated], 1)
	tu.Equal(t, actions(tu.Must(workflow.Remove(t.Context(), client, tasks(objs...)))(t)), map[workflow.Action]int{workflow.Deleted: 3})
	tu.Equal(t, actions(apply(t, client, objs...)), map[workflow.Action]int{workflow.Created: 3})
	forget(t, tu.Backend{Client: client}, tasks(objs...))
}

func TestKindsAreWrittenInTheOrderInWhichTheyNeedEachOther(t *testing.T) {
	client := tu.NewFake()
	objs := []workflow.Object{object(t, "admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, "+webhooks), deployment(t, "", "", ""), binding("x", "r"), object(t, ordinary[0])}
	apply(t, client, objs...)
	tu.Equal(t, slices.DeleteFunc(client.Take(), func(request string) bool { return strings.HasPrefix(request, "get ") }),
		tu.Requests{"patch services", "create clusterrolebindings", "patch deployments", "patch validatingwebhookconfigurations"})

	var rendered strings.Builder
	tu.Must(workflow.Render(&rendered, tasks(objs...)))(t)
	var kinds []string
	for _, doc := range strings.Split(rendered.String(), "---\n")[1:] {
		var obj metav1.PartialObjectMetadata
		tu.Check(t, yaml.Unmarshal([]byte(doc), &obj))
		kinds = append(kinds, obj.Kind)
	}
	tu.Equal(t, kinds, []string{"Service", "ClusterRoleBinding", "Deployment", "ValidatingWebhookConfiguration"})
}
