package manifests

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// kubectlManager owns the fields that a plain `kubectl apply` set. Server-side
// apply never drops another manager's field, so these must be handed over first.
const kubectlManager = "kubectl-client-side-apply"

// fieldSet is the tree of a managedFields entry. "f:" starts the name of a
// field, "k:" the keys of a list item, and "v:" an item that is its own key.
type fieldSet map[string]fieldSet

func fieldsOf(obj *unstructured.Unstructured, manager string) fieldSet {
	var set fieldSet
	for _, entry := range obj.GetManagedFields() {
		if entry.Manager == manager && entry.Subresource == "" && entry.FieldsV1 != nil && json.Unmarshal(entry.FieldsV1.Raw, &set) != nil {
			return nil
		}
	}
	return set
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
	return dropped("", written, fieldsOf(applied, kubectlManager), fieldsOf(applied, s.manager))
}

// dropped takes any because Unstructured holds it.
func dropped(at string, written any, theirs, ours fieldSet) []string {
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(theirs)) {
		path, value := at, any(nil)
		if name, isField := strings.CutPrefix(key, "f:"); isField {
			object, _ := written.(map[string]any)
			path, value = strings.TrimPrefix(at+"."+name, "."), object[name]
		} else if items, _ := written.([]any); key != "." {
			if i := slices.IndexFunc(items, func(item any) bool { return hasKey(item, key) }); i >= 0 {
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

func hasKey(item any, key string) bool {
	var want any
	if len(key) < 2 || json.Unmarshal([]byte(key[2:]), &want) != nil {
		return false
	}
	keys, byKeys := want.(map[string]any)
	object, isObject := item.(map[string]any)
	if !byKeys || !isObject {
		return fmt.Sprint(item) == fmt.Sprint(want)
	}
	for name, value := range keys {
		// A key that was left out, such as a port's protocol, has its default.
		if got, ok := object[name]; ok && fmt.Sprint(got) != fmt.Sprint(value) {
			return false
		}
	}
	return true
}

// takeOverFromKubectl makes kubectl's fields ours, as `kubectl apply --server-side` does for itself.
func (s execution) takeOverFromKubectl(ctx context.Context, m Manifest) error {
	return s.patchLive(ctx, m, func(live *unstructured.Unstructured) ([]byte, error) {
		return csaupgrade.UpgradeManagedFieldsPatch(live, sets.New(kubectlManager), s.manager)
	})
}

// patchLive sends the JSON patch, if any, that patchFor makes from the object as it is now.
func (s execution) patchLive(ctx context.Context, m Manifest, patchFor func(*unstructured.Unstructured) ([]byte, error)) error {
	return workflow.Do(ctx, "patch", m.Ref, func() error {
		live, err := s.resource(m).Get(ctx, m.Ref.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		patch, err := patchFor(live)
		if err == nil && patch != nil {
			_, err = s.resource(m).Patch(ctx, m.Ref.Name, types.JSONPatchType, patch, metav1.PatchOptions{})
		}
		return err
	})
}
