package manifests

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
)

// kubectlManager owns the fields that a plain `kubectl apply` set. Server-side
// apply never drops another manager's field, so these must be handed over first.
const kubectlManager = "kubectl-client-side-apply"

func (s execution) ownFields(obj *unstructured.Unstructured) apply.FieldSet {
	return apply.FieldsOf(obj, s.manager, metav1.ManagedFieldsOperationApply)
}

// leftByKubectl returns a diff line for each field that `kubectl apply` set, and
// that the manifest no longer has. applied is the result of our apply, or of its dry run.
func (s execution) leftByKubectl(applied *unstructured.Unstructured) []string {
	// kubectl's manager also owns the server's defaults. Its annotation has only what was written.
	var written map[string]any
	if json.Unmarshal([]byte(applied.GetAnnotations()[corev1.LastAppliedConfigAnnotation]), &written) != nil {
		return nil
	}
	if plain, ok := written["stringData"].(map[string]any); ok {
		data, _ := written["data"].(map[string]any)
		written["data"] = apply.Overlay(data, plain)
	}
	return dropped("", written, apply.FieldsOf(applied, kubectlManager, metav1.ManagedFieldsOperationUpdate), s.ownFields(applied))
}

// dropped takes any because Unstructured holds it.
func dropped(at string, written any, theirs, ours apply.FieldSet) []string {
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(theirs)) {
		path, value := at, any(nil)
		if name, isField := strings.CutPrefix(key, "f:"); isField {
			object, _ := written.(map[string]any)
			path, value = strings.TrimPrefix(at+"."+name, "."), object[name]
		} else if items, _ := written.([]any); key != "." {
			if i := slices.IndexFunc(items, func(item any) bool { return apply.HasKey(item, key) }); i >= 0 {
				path, value = fmt.Sprintf("%s[%d]", at, i), items[i]
			}
		}
		_, kept := ours[key]
		switch {
		case value == nil:
		case !kept && (len(theirs[key]) == 0 || !strings.HasPrefix(key, "f:")):
			lines = append(lines, "- "+path)
		default:
			lines = append(lines, dropped(path, value, theirs[key], ours[key])...)
		}
	}
	return lines
}
