package manifests

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
)

// diff names the fields that differ.
func diff(live, next *unstructured.Unstructured, withStatus bool) []string {
	live, next = live.DeepCopy(), next.DeepCopy()
	for _, obj := range []*unstructured.Unstructured{live, next} {
		// These change by themselves, or with no change in meaning.
		for _, field := range []string{"resourceVersion", "generation", "managedFields"} {
			unstructured.RemoveNestedField(obj.Object, "metadata", field)
		}
		if !withStatus {
			delete(obj.Object, "status")
		}
	}
	return apply.DiffFields(live.Object, next.Object)
}
