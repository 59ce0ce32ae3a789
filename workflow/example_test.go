package workflow_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
