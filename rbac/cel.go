package rbac

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
)

func check(message, expression string) admissionv1.Validation {
	return admissionv1.Validation{Message: message, Expression: expression}
}

func match(apiGroup string, resources []string, operations ...admissionv1.OperationType) admissionv1.NamedRuleWithOperations {
	return admissionv1.NamedRuleWithOperations{RuleWithOperations: admissionv1.RuleWithOperations{
		Operations: operations,
		Rule:       admissionv1.Rule{APIGroups: []string{apiGroup}, APIVersions: []string{"*"}, Resources: resources},
	}}
}

// celBind returns expression with the variables that it uses in scope. A variable may use those before it.
func celBind(variables []admissionv1.Variable, expression string) string {
	for _, v := range slices.Backward(variables) {
		if strings.Contains(expression, v.Name) {
			expression = fmt.Sprintf("[%s].all(%s, %s)", v.Expression, v.Name, expression)
		}
	}
	return expression
}

// celCovers is true if the CEL list of rules have allows all that the list want does,
// however either is split. A wildcard is only itself.
func celCovers(have, want string) string {
	// The empty name stands for all names.
	const haveNames, wantNames = `h.?resourceNames.orValue([])`, `(size(w.?resourceNames.orValue([])) == 0 ? [""] : w.resourceNames)`
	return fmt.Sprintf(`%s.all(w, w.apiGroups.all(g, w.resources.all(r, w.verbs.all(v, %s.all(n, %s.exists(h, `+
		`g in h.apiGroups && r in h.resources && v in h.verbs && (size(%s) == 0 || (n != "" && n in %[4]s))))))))`, want, wantNames, have, haveNames)
}

func celRulesByName(roles []agentRole) string {
	var cases []string
	for _, role := range roles {
		cases = append(cases, fmt.Sprintf("_name == %s ? %s", celString(role.name), celRules(role.rules)))
	}
	return strings.Join(cases, " : ") + " : []"
}

func celRules(rules []rbacv1.PolicyRule) string {
	return celList(rules, func(r rbacv1.PolicyRule) string {
		return fmt.Sprintf(`{"apiGroups": %s, "resources": %s, "verbs": %s, "resourceNames": %s}`,
			celList(r.APIGroups, celString), celList(r.Resources, celString), celList(r.Verbs, celString), celList(r.ResourceNames, celString))
	})
}

func celList[T any](items []T, format func(T) string) string {
	formatted := make([]string, len(items))
	for i, item := range items {
		formatted[i] = format(item)
	}
	return "[" + strings.Join(formatted, ", ") + "]"
}

// celString quotes text, whose escapes CEL shares with Go, and puts the
// cluster's variable in place of anyCluster.
func celString(text string) string {
	var parts []string
	for i, part := range strings.Split(text, anyCluster) {
		if i > 0 {
			parts = append(parts, "_cluster")
		}
		if part != "" || text == "" {
			parts = append(parts, strconv.Quote(part))
		}
	}
	return strings.Join(parts, " + ")
}
