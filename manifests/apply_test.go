package manifests_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/doctor"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/manifests"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestMain(m *testing.M) { tu.Main(m) }

func task(t *testing.T, cp *tu.ControlPlane, text string, opts manifests.Options) []workflow.Task {
	return []workflow.Task{manifests.Task("app", cp.Dynamic, read(t, text), opts)}
}

func TestAnAddOnWithNoNamespace(t *testing.T) {
	cp, ctx := tu.Shared(t), t.Context()
	// The failure as it was reported.
	tu.Fails(t, tu.Create(t, cp.Dynamic, read(t, addon)[0].Object), "the server does not allow this method on the requested resource")

	var traffic tu.Traffic
	client, dynamicClient := traffic.Client(t, cp.Admin()), tu.Must(dynamic.NewForConfig(traffic.Config(cp.Admin())))(t)
	tasks := func(text, namespace string) []workflow.Task {
		return []workflow.Task{rbac.PostCSRs(), manifests.Task("app", dynamicClient, read(t, text), manifests.Options{Namespace: namespace}).WithLabels(map[string]string{"team": "a"})}
	}
	_, err := workflow.Run(ctx, client, tasks(addon, ""))
	tu.Fails(t, err, `Deployment "agent" has no namespace`)
	traffic.Take().Within(t, 0, 0)

	dry := tu.Must(workflow.Run(ctx, client, tasks(addon, "addon"), workflow.DryRun()))(t)
	tu.Equal(t, traffic.Take().Writes(), 0)
	report := tu.Must(workflow.Run(ctx, client, tasks(addon, "addon")))(t)
	tu.Equal(t, report.Entries, dry.Entries)
	tu.Contains(t, report.String(), "Namespace addon created", "Deployment addon/agent created")
	tu.Equal(t, tu.Must(cp.Client.AppsV1().Deployments("addon").Get(ctx, "agent", metav1.GetOptions{}))(t).Labels, map[string]string{"team": "a", workflow.ManagedLabel: "true"})

	cp.Kubectl(t, "", "-n", "addon", "annotate", "deployment/agent", "theirs=stays")
	traffic.Take()
	tu.Equal(t, tu.Must(workflow.Run(ctx, client, tasks(addon, "addon")))(t).Changed(), false)
	tu.Equal(t, traffic.Take().Writes(), 0)
	tu.Contains(t, tu.Must(workflow.Run(ctx, client, tasks(strings.NewReplacer("replicas: 1", "replicas: 2", "agent:1", "agent:2").Replace(addon), "addon")))(t).String(),
		"agent updated\n    - spec.replicas 1\n    + spec.replicas 2\n    - spec.template.spec.containers[0].image agent:1\n")
	tu.Contains(t, cp.Kubectl(t, "", "-n", "addon", "get", "deployment/agent", "-o", "yaml"), "theirs: stays")

	tu.Equal(t, strings.Count(tu.Must(workflow.Remove(ctx, client, tasks(addon, "addon")))(t).String(), "deleted"), 5)
	tu.Equal(t, tu.Must(workflow.Remove(ctx, client, tasks(addon, "addon")))(t).Changed(), false)
}

func TestOfflineScopesAreTheServersOwn(t *testing.T) {
	tu.Versioned(t)
	cp := tu.Shared(t)
	var all []manifests.Manifest
	for _, list := range tu.Must(cp.Client.Discovery().ServerPreferredResources())(t) {
		for _, r := range list.APIResources {
			if slices.Contains(r.Verbs, "patch") && !strings.Contains(list.GroupVersion, "karmada") && !strings.Contains(list.GroupVersion, "example") {
				all = append(all, read(t, fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: x}}", list.GroupVersion, r.Kind))...)
			}
		}
	}
	opts := manifests.Options{Namespace: "ns"}
	tu.Equal(t, len(all) > 40, true)
	tu.Equal(t, tu.Must(manifests.Resolve(t.Context(), nil, all, opts))(t), tu.Must(manifests.Resolve(t.Context(), cp.Client, all, opts))(t))
}

func TestACRDGoesFirstAndIsNotRemovedWhileOthersUseIt(t *testing.T) {
	cp, ctx := tu.Shared(t), t.Context()
	const widget = "{apiVersion: example.com/v1, kind: Widget, metadata: {name: ours}}"
	tasks := task(t, cp, widget+`
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec: {group: example.com, scope: Namespaced, names: {plural: widgets, kind: Widget}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}
---
{apiVersion: v1, kind: Namespace, metadata: {name: widgets}}`, manifests.Options{Namespace: "widgets"})
	dry := tu.Must(workflow.Run(ctx, cp.Client, tasks, workflow.DryRun()))(t)
	report := tu.Must(workflow.Run(ctx, cp.Client, tasks))(t)
	tu.Equal(t, report.String(), "Namespace widgets created\nCustomResourceDefinition widgets.example.com created\nWidget widgets/ours created\n")
	tu.Equal(t, dry.Entries, report.Entries)

	theirs := tu.Patched(t, tu.Unstructured(t, widget), "metadata: {name: theirs, namespace: default}")
	cp.Create(t, theirs)
	_, err := workflow.Remove(ctx, cp.Client, tasks)
	tu.Fails(t, err, "widgets.example.com is in use by Widget default/theirs\n")
	cp.Delete(t, theirs)
	tu.Contains(t, tu.Must(workflow.Remove(ctx, cp.Client, tasks))(t).String(), "widgets.example.com deleted", "Namespace widgets kept")
}

func TestEachRefusalReadsDifferently(t *testing.T) {
	tu.Versioned(t)
	cp := tu.Shared(t)
	const configMap = "{apiVersion: v1, kind: ConfigMap, metadata: {name: x}}"
	apply := func(config *rest.Config, text, patchPath string) error {
		traffic := tu.Traffic{Fault: func(_ int, r *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
			if r.Method == http.MethodPatch && patchPath != "" {
				r.URL.Path = patchPath
			}
			return send()
		}}
		tasks := []workflow.Task{manifests.Task("app", tu.Must(dynamic.NewForConfig(traffic.Config(config)))(t), read(t, text), manifests.Options{Namespace: "default"})}
		report, err := workflow.Run(t.Context(), tu.Client(t, config), tasks)
		tu.Equal(t, report.Changed(), false)
		return err
	}
	const request = ` configmaps "x" in namespace "default" (API group core): `
	tu.Fails(t, apply(cp.As(t, "nobody"), configMap, ""), "get"+request, "grant the caller")
	// Our own requests are well-formed, so these two are sent astray to get the server's real answers.
	tu.Fails(t, apply(cp.Admin(), configMap, "/api/v1/configmaps/x"), "patch"+request, "does not serve this resource")
	tu.Fails(t, apply(cp.Admin(), configMap, "/api/v1/configmaps"), "patch"+request, "not an RBAC problem")
	tu.Fails(t, apply(cp.Admin(), configMap+"\n---\n{apiVersion: apps/v1, kind: Deploymnet, metadata: {name: x}}", ""),
		`document 2, line 3: patch deploymnets "x" in namespace "default" (API group apps): unknown kind`)
	// The ConfigMap before it is not applied either.
	tu.Fails(t, apply(cp.Admin(), configMap+"\n---\n"+strings.Replace(workload("x", ""), "{name: x}, spec: {", "{name: x, namespace: new}, spec: {replicass: 1, ", 1), ""), "document 2", "replicass")
}

func workload(name, podSpec string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {selector: {matchLabels: {app: %[1]s}},
template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: main, image: app}], %s}}}}`, name, podSpec)
}

func TestNothingInUseIsDeleted(t *testing.T) {
	cp, ctx := tu.Shared(t), t.Context()
	cp.StartControllers(t, tu.OperatorControllers+",deployment,replicaset")
	opts := manifests.Options{Namespace: "default"}
	const (
		account = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: x}}"
		token   = "{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, metadata: {name: x, annotations: {kubernetes.io/service-account.name: x}}}"
		all     = token + "\n---\n" + account + "\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: x}}"
	)
	examine := func() doctor.Report { return tu.Must(doctor.Workloads(ctx, cp.Client, "default"))(t) }
	pods := func(n int) {
		tu.Eventually(t, func() error {
			if got := len(tu.Must(cp.Client.CoreV1().Pods("default").List(ctx, metav1.ListOptions{}))(t).Items); got != n {
				return fmt.Errorf("%d pods", got)
			}
			return nil
		})
	}
	mounts := workload("scheduler", "volumes: [{name: token, secret: {secretName: x}}]")
	tu.Must(workflow.Run(ctx, cp.Client, task(t, cp, all+"\n---\n"+mounts, opts)))(t)
	pods(1)
	tu.Equal(t, examine().Healthy(), true)

	// The failure as it was reported: the server lets the Secret go, and nothing shows.
	cp.Kubectl(t, "", "delete", "secret", "x")
	pods(1)
	tu.Equal(t, len(examine().Findings), 1)
	tu.Contains(t, examine().String(), `Deployment default/scheduler could not restart: Secret default/x is gone (volume "token")`)

	tu.Must(workflow.Run(ctx, cp.Client, task(t, cp, all, opts)))(t)
	report, err := workflow.Remove(ctx, cp.Client, task(t, cp, all, opts))
	tu.Fails(t, err, `Secret default/x is in use by Deployment default/scheduler (volume "token")`+"\n", "nothing was deleted")
	tu.Equal(t, errors.Is(err, manifests.ErrInUse) && !report.Changed(), true)
	_, err = workflow.Remove(ctx, cp.Client, task(t, cp, account, opts))
	tu.Fails(t, err, "ServiceAccount default/x is in use", "through its Secret x")

	// A Deployment that goes too takes its pods along.
	tu.Must(workflow.Remove(ctx, cp.Client, task(t, cp, all+"\n---\n"+mounts, opts)))(t)
	pods(0)

	tu.Must(workflow.Run(ctx, cp.Client, task(t, cp, all, opts)))(t)
	const initContainer = "initContainers: [{name: init, image: app, %s}]"
	for spec, needed := range map[string]string{
		"serviceAccountName: x":                                                                      "ServiceAccount",
		"imagePullSecrets: [{name: x}]":                                                              "Secret",
		"volumes: [{name: v, configMap: {name: x}}]":                                                 "ConfigMap",
		"volumes: [{name: v, projected: {sources: [{secret: {name: x}}]}}]":                          "Secret",
		"volumes: [{name: v, csi: {driver: a.example, nodePublishSecretRef: {name: x}}}]":            "Secret",
		fmt.Sprintf(initContainer, "envFrom: [{configMapRef: {name: x}}]"):                           "ConfigMap",
		fmt.Sprintf(initContainer, "env: [{name: A, valueFrom: {secretKeyRef: {name: x, key: k}}}]"): "Secret",
		"volumes: [{name: v, secret: {secretName: x, optional: true}}]":                              "",
	} {
		cronJob := tu.Unstructured(t, `{apiVersion: batch/v1, kind: CronJob, metadata: {name: user, namespace: default}, spec: {schedule: "@yearly",
jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: app}], `+spec+`}}}}}}`)
		cp.Create(t, cronJob)
		if _, err := workflow.Remove(ctx, cp.Client, task(t, cp, all, opts), workflow.DryRun()); needed == "" {
			tu.Check(t, err)
		} else {
			tu.Fails(t, err, needed+" default/x is in use by CronJob default/user")
		}
		cp.Delete(t, cronJob)
	}

	blind := cp.As(t, "blind")
	grant := rbac.Grant("blind", rbacv1.Subject{Kind: "User", Name: "blind"}, []workflow.Permission{{Verb: "*", Resource: "secrets"}})
	tu.Must(workflow.Run(ctx, cp.Client, []workflow.Task{grant, rbac.WaitInForce(time.Minute, grant)}))(t)
	removeBlind := func() (workflow.Report, error) {
		return workflow.Remove(ctx, tu.Client(t, blind), []workflow.Task{manifests.Task("app", tu.Must(dynamic.NewForConfig(blind))(t), read(t, token), opts)})
	}
	_, err = removeBlind()
	tu.Fails(t, err, "nothing was deleted", "forbidden")
	opts.Force = true
	tu.Equal(t, tu.Must(removeBlind())(t).String(), "Secret default/x deleted\n")
	tu.Equal(t, tu.Must(doctor.Workloads(ctx, cp.Client, "typo"))(t).Healthy(), false)
}

func TestWhatOthersMadeIsNotOursToRemove(t *testing.T) {
	cp := tu.Shared(t)
	cp.Create(t, tu.Named("Secret", "default", "theirs"))
	tasks := task(t, cp, "{apiVersion: v1, kind: Secret, metadata: {name: theirs, labels: {karmada-bootstrap/managed: 'true'}}, stringData: {k: hunter2}}", manifests.Options{Namespace: "default"})
	tu.Equal(t, tu.Must(workflow.Run(t.Context(), cp.Client, tasks))(t).String(), "Secret default/theirs updated\n    + data\n")
	tu.Equal(t, tu.Must(workflow.Run(t.Context(), cp.Client, tasks))(t).Changed(), false)
	tu.Contains(t, tu.Must(workflow.Remove(t.Context(), cp.Client, tasks))(t).String(), "kept (another installer")
	tu.Contains(t, tu.Must(workflow.Remove(t.Context(), cp.Client, tasks, workflow.All()))(t).String(), "deleted")
}

func TestAnOwnerIsInUseWhileWhatItOwnsIs(t *testing.T) {
	cp := tu.Shared(t)
	tasks := task(t, cp, "{apiVersion: work.karmada.io/v1alpha1, kind: Work, metadata: {name: owner}}", manifests.Options{Namespace: "owning"})
	tu.Must(workflow.Run(t.Context(), cp.Client, tasks))(t)
	uid := cp.Kubectl(t, "", "get", "-n", "owning", "work/owner", "-o", "jsonpath={.metadata.uid}")
	cp.Create(t, tu.Patched(t, tu.Named("Secret", "owning", "tls"), "metadata: {ownerReferences: [{apiVersion: work.karmada.io/v1alpha1, kind: Work, name: owner, uid: "+uid+"}]}"),
		tu.Patched(t, tu.Unstructured(t, workload("user", "volumes: [{name: v, secret: {secretName: tls}}]")), "metadata: {namespace: owning}"))
	_, err := workflow.Remove(t.Context(), cp.Client, tasks)
	tu.Fails(t, err, "Work owning/owner is in use by Deployment owning/user", "through its Secret tls")
}

func TestASetDropsItsOwnFieldsAndNoOthers(t *testing.T) {
	tu.Versioned(t)
	cp := tu.Shared(t)
	apply := func(name, keys string) string {
		objects := read(t, "{apiVersion: v1, kind: Secret, metadata: {name: x, namespace: default}, stringData: {"+keys+"}}")
		return tu.Must(workflow.Run(t.Context(), cp.Client, []workflow.Task{manifests.Task(name, cp.Dynamic, objects, manifests.Options{})}))(t).String()
	}
	apply("first", "a: one, b: two")
	tu.Equal(t, apply("second", "c: three"), "Secret default/x updated\n    + data.c\n")
	tu.Equal(t, apply("first", "a: one"), "Secret default/x updated\n    - data.b\n")
}
