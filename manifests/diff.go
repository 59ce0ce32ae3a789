package manifests

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
)

// diff names the fields that differ. It shows numbers and flags, and of text
// only images: any other string may be a password.
func diff(live, next *unstructured.Unstructured, withStatus bool) []string {
	for _, obj := range []*unstructured.Unstructured{live, next} {
		// These change by themselves, or with no change in meaning.
		for _, field := range []string{"resourceVersion", "generation", "managedFields"} {
			unstructured.RemoveNestedField(obj.Object, "metadata", field)
		}
		if !withStatus {
			delete(obj.Object, "status")
		}
	}
	return diffValues("", live.Object, next.Object)
}

// diffValues takes any because Unstructured holds it.
func diffValues(at string, live, next any) []string {
	if equality.Semantic.DeepEqual(live, next) {
		return nil
	}
	var lines []string
	switch before := live.(type) {
	case nil:
		return []string{"+ " + at}
	case map[string]any:
		if after, ok := next.(map[string]any); ok {
			for _, key := range sets.List(sets.KeySet(before).Union(sets.KeySet(after))) {
				lines = append(lines, diffValues(strings.TrimPrefix(at+"."+key, "."), before[key], after[key])...)
			}
			return lines
		}
	case []any:
		if after, ok := next.([]any); ok && len(after) == len(before) {
			for i := range before {
				lines = append(lines, diffValues(fmt.Sprintf("%s[%d]", at, i), before[i], after[i])...)
			}
			return lines
		}
	}
	_, isNumber := next.(int64)
	_, isFlag := next.(bool)
	switch {
	case next == nil:
		return []string{"- " + at}
	case isNumber || isFlag || strings.HasSuffix(at, "].image"):
		return []string{fmt.Sprintf("- %s %v", at, live), fmt.Sprintf("+ %s %v", at, next)}
	}
	return []string{"~ " + at}
}
