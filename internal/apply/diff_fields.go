package apply

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
)

// DiffFields names the fields that differ between two Unstructured contents. It
// shows numbers and booleans, and of strings only images: any other may be a password.
func DiffFields(live, next map[string]any) []string { return diffValues("", live, next) }

func diffValues(at string, live, next any) []string {
	if equality.Semantic.DeepEqual(live, next) {
		return nil
	}
	var lines []string
	switch before := live.(type) {
	case nil:
		return []string{"+ " + at}
	case fields:
		if after, ok := next.(fields); ok {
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
	shown := func(value any) bool {
		_, isNumber := value.(int64)
		_, isBoolean := value.(bool)
		return isNumber || isBoolean || strings.HasSuffix(at, "].image")
	}
	switch {
	case next == nil:
		return []string{"- " + at}
	case shown(live) && shown(next):
		return []string{fmt.Sprintf("- %s %v", at, live), fmt.Sprintf("+ %s %v", at, next)}
	}
	return []string{"~ " + at}
}
