package apply

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
)

// diff returns a line for each thing that next removes, adds or changes. It never shows a Secret's values.
func (k *Kind) diff(live, next Object) []string {
	lines := slices.Concat(
		diffMap("labels", live.GetLabels(), next.GetLabels()),
		diffMap("annotations", withoutRecords(live.GetAnnotations()), withoutRecords(next.GetAnnotations())))
	switch live := live.(type) {
	case *corev1.ConfigMap:
		next := next.(*corev1.ConfigMap)
		lines = slices.Concat(lines, diffMap("data", live.Data, next.Data), diffMap("binaryData", live.BinaryData, next.BinaryData))
	case *corev1.Secret:
		next := next.(*corev1.Secret)
		lines = slices.Concat(lines, diffSets([]string{"type " + string(secretType(live))}, []string{"type " + string(secretType(next))}), diffMap("data", live.Data, next.Data))
	case *rbacv1.Role:
		lines = append(lines, diffRules(live.Rules, next.(*rbacv1.Role).Rules)...)
	case *rbacv1.ClusterRole:
		lines = append(lines, diffRules(live.Rules, next.(*rbacv1.ClusterRole).Rules)...)
	case *rbacv1.RoleBinding, *rbacv1.ClusterRoleBinding:
		lines = append(lines, diffSets(describeBinding(live), describeBinding(next))...)
	}
	rest := func(obj Object) fields {
		// Both objects have been converted before, so this cannot fail.
		content, _ := k.declaredFields(obj)
		metadata, _ := content["metadata"].(fields)
		content["ownerReferences"], content["finalizers"] = metadata["ownerReferences"], metadata["finalizers"]
		delete(content, "metadata")
		if k.byMeaning {
			for _, shown := range []string{"data", "binaryData", "stringData", "type", "rules", "roleRef", "subjects"} {
				delete(content, shown)
			}
		}
		return content
	}
	return append(lines, DiffFields(rest(live), rest(next))...)
}

func diffRules(live, next []rbacv1.PolicyRule) []string {
	return append(prefixed("- allow ", rules.Lines(rules.Missing(next, live))), prefixed("+ allow ", rules.Lines(rules.Missing(live, next)))...)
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

// diffMap shows the values that are short text. It never shows bytes, which is what a Secret holds.
func diffMap[V string | []byte](field string, live, next map[string]V) []string {
	show := func(value V) string {
		const longest = 80
		text := string(value)
		if reflect.TypeFor[V]().Kind() != reflect.String || len(text) > longest || strings.Contains(text, "\n") || redact.Tokens(text) != text {
			return ""
		}
		return " " + strconv.Quote(text)
	}
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(Overlay(live, next))) {
		before, had := live[key]
		after, has := next[key]
		name, from, to := field+"["+key+"]", show(before), show(after)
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
