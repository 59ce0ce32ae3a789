package workflow_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// A task of your own is made in one of the two ways that the library's are.
func Example() {
	settings := workflow.Objects("settings", &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "karmada-system", Name: "settings"},
		Data:       map[string]string{"region": "eu"},
	})
	announce := workflow.Func("announce", func(_ context.Context, step *workflow.Step) error {
		if !step.DryRun {
			fmt.Println("settings are in place")
		}
		return nil
	})

	report, err := workflow.Run(context.Background(), fake.NewClientset(), []workflow.Task{settings, announce})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(report)
	// Output:
	// settings are in place
	// ConfigMap karmada-system/settings created
}

// The same declaration is applied, changed and removed, here on a fake clientset.
func ExampleObjects() {
	ctx, client := context.Background(), fake.NewClientset()
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "karmada-system", Name: "webhook"},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 443}}, PublishNotReadyAddresses: true},
	}
	tasks := func() []workflow.Task { return []workflow.Task{workflow.Objects("webhook", service)} }

	show(workflow.Run(ctx, client, tasks()))
	service.Spec.PublishNotReadyAddresses = false
	show(workflow.Run(ctx, client, tasks()))
	show(workflow.Remove(ctx, client, tasks()))
	// Output:
	// Service karmada-system/webhook created
	// Service karmada-system/webhook updated
	//     - spec.publishNotReadyAddresses
	// Service karmada-system/webhook deleted
}

// A kind that a clientset does not have needs a client of its own.
func ExampleTask_WithClient() {
	dynamicClient := dynamicfake.NewSimpleDynamicClient(runtime.NewScheme())
	policy := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "policy.karmada.io/v1alpha1", "kind": "ClusterPropagationPolicy",
		"metadata": map[string]any{"name": "everywhere"},
	}}
	task := workflow.Objects("policy", policy).WithClient(workflow.Dynamic(dynamicClient, nil))

	show(workflow.Run(context.Background(), fake.NewClientset(), []workflow.Task{task}))
	// Output: ClusterPropagationPolicy everywhere created
}

// The task reads the server when it runs, and can still be rendered without one.
func ExampleComputed() {
	settings := func(clusterID types.UID) workflow.Task {
		return workflow.Objects("settings", &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "settings"},
			Data:       map[string]string{"clusterID": string(clusterID)},
		})
	}
	task := workflow.Computed("settings", func(ctx context.Context, step *workflow.Step) ([]workflow.Task, error) {
		system, err := step.Client.CoreV1().Namespaces().Get(ctx, "kube-system", metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return []workflow.Task{settings(system.UID)}, nil
	}, settings("unknown")).WithPermissions(workflow.Permission{Verb: "get", Resource: "namespaces", Name: "kube-system"})

	client := fake.NewClientset(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "kube-system", UID: "1234"}})
	show(workflow.Run(context.Background(), client, []workflow.Task{task}))
	// Output: ConfigMap default/settings created
}

// Tasks share a value through a function, so that a removal has it too.
func ExampleOncePerRun() {
	clusterID := workflow.OncePerRun(func(ctx context.Context, step *workflow.Step) (string, error) {
		system, err := step.Client.CoreV1().Namespaces().Get(ctx, "kube-system", metav1.GetOptions{})
		if err != nil {
			return "", err
		}
		return string(system.UID), nil
	})
	tasks := []workflow.Task{workflow.Computed("settings", func(ctx context.Context, step *workflow.Step) ([]workflow.Task, error) {
		id, err := clusterID(ctx, step)
		settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "settings-" + id}}
		return []workflow.Task{workflow.Objects("settings", settings)}, err
	})}

	client := fake.NewClientset(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "kube-system", UID: "1234"}})
	show(workflow.Run(context.Background(), client, tasks))
	show(workflow.Remove(context.Background(), client, tasks))
	// Output:
	// ConfigMap default/settings-1234 created
	// ConfigMap default/settings-1234 deleted
}

// A failed run is taken back, and what was there before stays.
func ExampleJournal() {
	named := func(name string) *corev1.ConfigMap {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}
	}
	ctx, client := context.Background(), fake.NewClientset(named("old"))
	tasks := []workflow.Task{
		workflow.Objects("settings", named("old"), named("new")),
		workflow.Func("check", func(context.Context, *workflow.Step) error { return errors.New("not ready") }),
	}

	var journal workflow.Journal
	if _, err := workflow.Run(ctx, client, tasks, workflow.Track(&journal)); err != nil {
		fmt.Println(err)
		show(journal.Undo(context.WithoutCancel(ctx)))
	}
	// Output:
	// task "check": not ready
	// ConfigMap default/new deleted
}

func show(report workflow.Report, err error) {
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(report)
}
