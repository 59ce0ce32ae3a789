package workflow_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	runtimeclient "sigs.k8s.io/controller-runtime/pkg/client"
	runtimefake "sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Mouse is a custom kind whose plural cannot be guessed.
type Mouse struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              MouseSpec `json:"spec"`
}

type MouseSpec struct {
	Buttons int    `json:"buttons"`
	Colour  string `json:"colour,omitempty"`
	Speed   int    `json:"speed,omitempty"`
}

func (m *Mouse) DeepCopyObject() runtime.Object {
	copied := *m
	m.DeepCopyInto(&copied.ObjectMeta)
	return &copied
}

var mouseKind = schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Mouse"}

func mouse(name string, spec MouseSpec) *Mouse {
	m := &Mouse{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Spec: spec}
	m.SetGroupVersionKind(mouseKind)
	return m
}

const (
	mouseCRD = `apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: mice.example.com}, spec: {group: example.com, scope: Namespaced,
preserveUnknownFields: false, names: {plural: mice, kind: Mouse}, versions: [{name: v1, served: true, storage: true, deprecated: false, schema: {openAPIV3Schema: {type: object, properties: {
spec: {type: object, required: [buttons], properties: {buttons: {type: integer}, colour: {type: string}, theirs: {type: string}, speed: {type: integer, default: 5}}}}}}}]}`
	apiService = `apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.none.example.com},
spec: {group: none.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 1, insecureSkipTLSVerify: false}`
)

// customBackend is a way to reach custom kinds. edit changes a stored Mouse, and returns it as JSON.
type customBackend struct {
	clientset kubernetes.Interface
	client    workflow.Client
	edit      func(t *testing.T, name string, change func(spec map[string]any)) string
}

func editor(get func(*testing.T, string) *unstructured.Unstructured, update func(*testing.T, *unstructured.Unstructured)) func(*testing.T, string, func(map[string]any)) string {
	return func(t *testing.T, name string, change func(map[string]any)) string {
		live := get(t, name)
		if change != nil {
			change(live.Object["spec"].(map[string]any))
			update(t, live)
		}
		return string(tu.Must(json.Marshal(live.Object["spec"]))(t))
	}
}

func dynamicBackend(clientset kubernetes.Interface, client dynamic.Interface) customBackend {
	mice := client.Resource(mouseKind.GroupVersion().WithResource("mice")).Namespace("default")
	return customBackend{clientset, workflow.Dynamic(client, nil), editor(
		func(t *testing.T, name string) *unstructured.Unstructured {
			return tu.Must(mice.Get(t.Context(), name, metav1.GetOptions{}))(t)
		},
		func(t *testing.T, obj *unstructured.Unstructured) {
			tu.Must(mice.Update(t.Context(), obj, metav1.UpdateOptions{}))(t)
		})}
}

func runtimeBackend(clientset kubernetes.Interface, client runtimeclient.Client) customBackend {
	return customBackend{clientset, workflow.ControllerRuntime(client), editor(
		func(t *testing.T, name string) *unstructured.Unstructured {
			obj := &unstructured.Unstructured{}
			obj.SetGroupVersionKind(mouseKind)
			tu.Check(t, client.Get(t.Context(), runtimeclient.ObjectKey{Namespace: "default", Name: name}, obj))
			return obj
		},
		func(t *testing.T, obj *unstructured.Unstructured) { tu.Check(t, client.Update(t.Context(), obj)) })}
}

var customBackends = map[string]func(*testing.T) customBackend{
	"dynamic fake": func(*testing.T) customBackend {
		lists := map[schema.GroupVersionResource]string{mouseKind.GroupVersion().WithResource("mice"): "MouseList"}
		return dynamicBackend(fake.NewClientset(), dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), lists))
	},
	"controller-runtime fake": func(*testing.T) customBackend {
		return runtimeBackend(fake.NewSimpleClientset(), runtimefake.NewClientBuilder().WithScheme(runtime.NewScheme()).Build())
	},
	"bootstraptest": func(*testing.T) customBackend {
		cp := bootstraptest.New()
		return dynamicBackend(cp, cp.Dynamic())
	},
	"dynamic": func(t *testing.T) customBackend {
		cp := tu.Shared(t)
		return dynamicBackend(cp.Client, cp.Dynamic)
	},
	"controller-runtime": func(t *testing.T) customBackend {
		cp := tu.Shared(t)
		return runtimeBackend(cp.Client, tu.Must(runtimeclient.New(cp.Admin(), runtimeclient.Options{}))(t))
	},
}

func TestCustomKinds(t *testing.T) {
	for name, open := range customBackends {
		t.Run(name, func(t *testing.T) {
			b, ctx := open(t), t.Context()
			with := func(spec MouseSpec, more ...workflow.Object) []workflow.Task {
				more = append(more, mouse("a", spec), mouse("b", MouseSpec{}), mouse("c", MouseSpec{}), object(t, apiService), object(t, mouseCRD))
				return []workflow.Task{workflow.Objects("test", more...).WithClient(b.client)}
			}
			run := func(tasks []workflow.Task, opts ...workflow.Option) workflow.Report {
				t.Helper()
				return tu.Must(workflow.Run(ctx, b.clientset, tasks, opts...))(t)
			}
			grey := with(MouseSpec{Buttons: 2, Colour: "grey"})
			dry, report := run(grey, workflow.DryRun()), run(grey)
			tu.Equal(t, report.Entries, dry.Entries)
			tu.Equal(t, actions(report), map[workflow.Action]int{workflow.Created: 5})
			tu.Equal(t, report.Entries[0].Resource, "mice")

			b.edit(t, "a", func(spec map[string]any) { spec["theirs"] = "stays" })
			tu.Equal(t, actions(run(grey, workflow.DryRun())), map[workflow.Action]int{workflow.Unchanged: 5})
			b.edit(t, "a", func(spec map[string]any) { spec["buttons"] = int64(9) })
			diff, spec := []string{"- spec.buttons 9", "+ spec.buttons 2", "- spec.colour"}, `{"buttons":2,"theirs":"stays"}`
			if name == "dynamic fake" { // It keeps no managedFields.
				diff, spec = diff[:2], `{"buttons":2,"colour":"grey","theirs":"stays"}`
			}
			tu.Equal(t, run(with(MouseSpec{Buttons: 2})).Entries[0].Diff, diff)
			tu.Equal(t, strings.Replace(b.edit(t, "a", nil), `"speed":5,`, "", 1), spec)

			// A CRD would take other people's objects with it.
			all := with(MouseSpec{}, mouse("theirs", MouseSpec{}))
			run(all)
			tu.Contains(t, tu.Must(workflow.Remove(ctx, b.clientset, grey))(t).String(), "mice.example.com kept (its objects would go with it, such as Mouse default/theirs)", "default/a deleted")
			dry = tu.Must(workflow.Remove(ctx, b.clientset, all, workflow.DryRun()))(t)
			tu.Equal(t, tu.Must(workflow.Remove(ctx, b.clientset, all))(t).Entries, dry.Entries)
			tu.Contains(t, dry.String(), "mice.example.com deleted")
			tu.Eventually(t, func() error {
				if again, err := workflow.Remove(ctx, b.clientset, all); err != nil || again.Changed() {
					return fmt.Errorf("%s: %w", again, err)
				}
				return nil
			})
		})
	}
}

func TestTheServerNamesAKindsResourceAndScope(t *testing.T) {
	cp := bootstraptest.New()
	with := func(obj workflow.Object) []workflow.Task {
		return []workflow.Task{workflow.Objects("test", obj).WithClient(workflow.Dynamic(cp.Dynamic(), nil))}
	}
	_, err := workflow.Run(t.Context(), cp, with(mouse("a", MouseSpec{})))
	tu.Fails(t, err, "does not serve this resource")
	tu.Must(workflow.Run(t.Context(), cp, with(object(t, mouseCRD))))(t)
	// It is the task's server that is asked, and not the workflow's.
	tu.Equal(t, tu.Must(workflow.Run(t.Context(), bootstraptest.New(), with(mouse("a", MouseSpec{}))))(t).Entries[0].Resource, "mice")
	_, err = workflow.Run(t.Context(), cp, with(object(t, "example.com/v1, kind: Mouse, metadata: {name: a}")))
	tu.Fails(t, err, "Mouse a: metadata.namespace is empty")
}

func TestACustomKindNeedsAClientOnlyToRun(t *testing.T) {
	declared := tasks(mouse("a", MouseSpec{Buttons: 1}), object(t, mouseCRD), object(t, "example.com/v1, kind: Gateway, metadata: {name: g}"))
	tu.Fails(t, workflow.Validate(declared), "Mouse default/a is not of a kind that a clientset has", "WithClient")

	var out strings.Builder
	tu.Must(workflow.Render(&out, declared))(t)
	tu.Contains(t, strings.Split(out.String(), "---\n")[2], "apiVersion: example.com/v1\nkind: Mouse\n", "spec:\n  buttons: 1\n")
	tu.Contains(t, fmt.Sprint(tu.Must(workflow.Permissions(declared))(t)),
		`patch mice "a" in namespace "default" (API group example.com)`, "list mice (API group example.com)", `delete customresourcedefinitions "mice.example.com"`, `get gateways "g"`)
}

func TestARuleGetsTheTypeThatWasDeclared(t *testing.T) {
	types := runtime.NewScheme()
	types.AddKnownTypes(mouseKind.GroupVersion(), &Mouse{})
	cp := bootstraptest.NewServer()
	defer cp.Close()
	b := runtimeBackend(cp, tu.Must(runtimeclient.New(cp.Config(), runtimeclient.Options{Scheme: types}))(t))
	// The scheme supplies the kind.
	untyped := &Mouse{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "a"}}
	task := workflow.ObjectWithRule("speed", untyped, func(live, next *Mouse) ([]string, error) {
		next.Spec.Speed = 1
		if live != nil {
			next.Spec.Speed = min(live.Spec.Speed+1, 2)
		}
		return nil, nil
	})
	tu.Fails(t, workflow.Validate([]workflow.Task{task}), `*workflow_test.Mouse "a" has no apiVersion and kind`)
	declared := []workflow.Task{workflow.Objects("crd", object(t, mouseCRD)).WithClient(b.client), task.WithClient(b.client)}

	var got []workflow.Action
	for i := range 3 {
		got = append(got, tu.Must(workflow.Run(t.Context(), cp, declared))(t).Entries[1].Action)
		if i == 0 {
			b.edit(t, "a", func(spec map[string]any) { spec["theirs"] = "stays" })
		}
	}
	tu.Equal(t, got, []workflow.Action{workflow.Created, workflow.Updated, workflow.Unchanged})
	tu.Equal(t, b.edit(t, "a", nil), `{"buttons":0,"speed":2,"theirs":"stays"}`)
}

func TestADynamicFakeNeedsNoListKindsAndAnObjectNoJSONTypes(t *testing.T) {
	var objs []workflow.Object
	for _, name := range []string{"a", "b", "c"} {
		objs = append(objs, &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": "example.com/v1", "kind": "Widget", "metadata": map[string]string{"name": name}, "spec": map[string]any{"size": 1, "tags": []string{name}},
		}})
	}
	declared := []workflow.Task{workflow.Objects("test", objs...).WithClient(workflow.Dynamic(dynamicfake.NewSimpleDynamicClient(runtime.NewScheme()), nil))}
	for _, want := range []workflow.Action{workflow.Created, workflow.Unchanged} {
		tu.Equal(t, actions(tu.Must(workflow.Run(t.Context(), fake.NewClientset(), declared))(t)), map[workflow.Action]int{want: 3})
	}
}

func TestAFieldThatTheSchemaLacksIsRefused(t *testing.T) {
	tu.Versioned(t)
	cp := tu.Shared(t)
	declared := []workflow.Task{workflow.Objects("test", object(t, mouseCRD), object(t, "example.com/v1, kind: Mouse, "+inDefault+", spec: {buttons: 1, typo: 1}")).WithClient(workflow.Dynamic(cp.Dynamic, nil))}
	_, err := workflow.Run(t.Context(), cp.Client, declared)
	tu.Fails(t, err, `patch mice "x"`, ".spec.typo: field not declared in schema", "correct that field")
	tu.Equal(t, actions(tu.Must(workflow.Remove(t.Context(), cp.Client, declared))(t)), map[workflow.Action]int{workflow.Deleted: 1, workflow.Unchanged: 1})
}

func TestATasksClientTakesAllOfItsObjects(t *testing.T) {
	for name, open := range customBackends {
		t.Run(name, func(t *testing.T) {
			host, karmada := open(t), tu.NewFake()
			objs := append(manyRoles(3), deployment(t, "", "", ""), configMap("x", "on", "host"), object(t, mouseCRD), mouse("a", MouseSpec{}))
			// An object of the same name on the workflow's own server is another object.
			declared := []workflow.Task{workflow.Objects("host", objs...).WithClient(host.client), workflow.Objects("karmada", configMap("x", "on", "karmada"))}
			var journal workflow.Journal
			for _, want := range []workflow.Action{workflow.Created, workflow.Unchanged} {
				tu.Equal(t, actions(tu.Must(workflow.Run(t.Context(), karmada, declared, workflow.Track(&journal)))(t)), map[workflow.Action]int{want: 8})
			}
			tu.Equal(t, actions(tu.Must(workflow.Remove(t.Context(), karmada, declared, workflow.DryRun()))(t)), map[workflow.Action]int{workflow.Deleted: 8})
			tu.Equal(t, actions(tu.Must(journal.Undo(t.Context()))(t)), map[workflow.Action]int{workflow.Deleted: 8})
			for _, request := range karmada.Take() {
				tu.Contains(t, request, " configmaps")
			}
		})
	}
	tu.Fails(t, workflow.Validate([]workflow.Task{ownRead.WithClient(workflow.Client{})}), "WithClient is for a task of Objects")
	tu.Fails(t, workflow.Validate([]workflow.Task{tasks(configMap("x"))[0].WithClient(workflow.Dynamic(nil, nil))}), "is nil")
}
