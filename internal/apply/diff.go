package apply

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
)

// maxShown is the longest value that a diff prints. A longer one is only said to differ.
const maxShown = 80

// diff returns a line for each thing that next removes, adds or changes.
func (k *kind) diff(live, next Object) []string {
	annotations := func(obj Object) map[string]string {
		shown := maps.Clone(obj.GetAnnotations())
		maps.DeleteFunc(shown, func(key, _ string) bool { return isRecordKey(key) })
		return shown
	}
	lines := slices.Concat(
		diffMap("labels", live.GetLabels(), next.GetLabels(), showShort),
		diffMap("annotations", annotations(live), annotations(next), showShort),
		diffField("ownerReferences", live.GetOwnerReferences(), next.GetOwnerReferences()),
		diffField("finalizers", live.GetFinalizers(), next.GetFinalizers()))
	if k.meaning != nil {
		return append(lines, k.meaning.diff(live, next)...)
	}
	content := func(obj Object) fields {
		// Both objects were converted once already, so this cannot fail.
		all, _ := toFields(obj)
		all = k.rootOf(obj).prune(all).(fields)
		delete(all, "metadata")
		return all
	}
	if lines = append(lines, DiffFields(content(live), content(next))...); len(lines) == 0 {
		return []string{"~ the record of declared fields"}
	}
	return lines
}

func diffSets(live, next []string) []string {
	without := func(a, b []string) []string {
		return slices.DeleteFunc(slices.Clone(a), func(line string) bool { return slices.Contains(b, line) })
	}
	return append(prefixed("- ", without(live, next)), prefixed("+ ", without(next, live))...)
}

func prefixed(prefix string, lines []string) []string {
	for i := range lines {
		lines[i] = prefix + lines[i]
	}
	return lines
}

func diffMap[V string | []byte](field string, live, next map[string]V, show func(string) string) []string {
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(Overlay(live, next))) {
		before, had := live[key]
		after, has := next[key]
		name := field + "[" + key + "]"
		from, to := show(string(before)), show(string(after))
		switch {
		case !has:
			lines = append(lines, "- "+name+from)
		case !had:
			lines = append(lines, "+ "+name+to)
		case string(before) == string(after):
		case from == "" || to == "":
			lines = append(lines, "~ "+name)
		default:
			lines = append(lines, "- "+name+from, "+ "+name+to)
		}
	}
	return lines
}

func showShort(value string) string {
	if len(value) > maxShown || strings.Contains(value, "\n") || redact.Tokens(value) != value {
		return ""
	}
	return " " + strconv.Quote(value)
}

func showNothing(string) string { return "" }

// diffField takes any type, since it only compares and prints API fields.
func diffField[T any](name string, live, next T) []string {
	if equality.Semantic.DeepEqual(live, next) {
		return nil
	}
	before, errBefore := json.Marshal(live)
	after, errAfter := json.Marshal(next)
	if errBefore != nil || errAfter != nil || max(len(before), len(after)) > maxShown {
		return []string{"~ " + name}
	}
	return []string{"- " + name + " " + string(before), "+ " + name + " " + string(after)}
}

func sameContent(a, b Object) bool { return equality.Semantic.DeepEqual(a, b) }
