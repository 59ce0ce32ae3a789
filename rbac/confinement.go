package rbac

import (
	"fmt"
	"strconv"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
)

// anyCluster stands for the cluster's name in the table of roles, and becomes a
// CEL variable. No valid name or namespace holds it.
const anyCluster = "\x00"

// A role without rules has null there, not an absent field.
var givenRules = admissionv1.Variable{Name: "given", Expression: `has(object.rules) && object.rules != null ? object.rules : []`}

func (o GeneratorOptions) policies() []policy { return []policy{o.confinement(), guard()} }

// confinement holds the generator to the objects of [Agents].
func (o GeneratorOptions) confinement() policy {
	var places, rulesByName []string
	for _, role := range o.agent().roles(anyCluster) {
		kind := "Role"
		if role.namespace == "" {
			kind = "ClusterRole"
		}
		places = append(places, fmt.Sprintf("(variables.name == %s && variables.place == %s && variables.roleKind == %s)",
			celString(role.name), celString(role.namespace), celString(kind)))
		rulesByName = append(rulesByName, fmt.Sprintf("variables.name == %s ? %s", celString(role.name), celRules(role.rules)))
	}
	const (
		isNamespace = `request.kind.kind == "Namespace"`
		isRole      = `request.kind.kind.endsWith("Role")`
		isBinding   = `request.kind.kind.endsWith("Binding")`
	)
	isClusterNamespace := isNamespace + " && variables.name == " + celString(o.agent().namespace())

	variables := []admissionv1.Variable{
		{Name: "name", Expression: `string(object.metadata.name)`},
		{Name: "place", Expression: `string(object.metadata.?namespace.orValue(""))`},
		{Name: "roleKind", Expression: `request.kind.kind.replace("Binding", "")`},
		{Name: "cluster", Expression: fmt.Sprintf(`%s ? (variables.name.startsWith(%s) ? variables.name.substring(%d) : "") : (size(variables.name.split(":")) == 4 ? variables.name.split(":")[2] : "")`,
			isNamespace, celString(executionPrefix), len(executionPrefix))},
		{Name: "labels", Expression: `object.metadata.?labels.orValue({})`},
		{Name: "rules", Expression: strings.Join(rulesByName, " : ") + " : []"},
		givenRules,
	}
	resources := []admissionv1.NamedRuleWithOperations{
		match("", []string{"namespaces"}, admissionv1.OperationAll),
		match(rbacv1.GroupName, []string{"clusterroles", "clusterrolebindings", "roles", "rolebindings"}, admissionv1.OperationAll),
	}
	return newPolicy("karmada-bootstrap-confine-generator", resources, `request.userInfo.?username.orValue("") == `+celString(GeneratorUser), variables,
		check("the generator may only create", `request.operation == "CREATE"`),
		check("the generator may only create the objects of an agent with a valid cluster name", fmt.Sprintf(
			`(%s) || (size(variables.cluster) <= %d && variables.cluster.matches(%s) && variables.cluster != %s && !variables.cluster.endsWith(%s))`,
			isClusterNamespace, maxClusterName, celString(dnsLabel), celString(generatorName), celString(impersonatorSuffix))),
		check("the generator may only use an agent's standard names and namespaces; the cluster namespace is "+o.agent().namespace(),
			isNamespace+" || "+strings.Join(places, " || ")),
		// A finalizer keeps a deleted binding granting, an owner lets another object
		// delete this one, and an annotation can switch off its repair.
		check("the generator may set no finalizer, owner, annotation or generateName",
			`!has(object.metadata.finalizers) && !has(object.metadata.ownerReferences) && !has(object.metadata.annotations) && !has(object.metadata.generateName)`),
		// A label can aggregate a role into admin, edit or view.
		check("the generator may set no label but "+systemLabel, fmt.Sprintf(
			`variables.labels.all(key, key == %s || (%s && key == %s))`, celString(systemLabel), isNamespace, celString(corev1.LabelMetadataName))),
		check("the generator's namespaces must have the label "+systemLabel+"=true and no finalizer of their own", fmt.Sprintf(
			`!(%s) || (variables.labels[?%s].orValue("") == "true" && object.?spec.?finalizers.orValue([]).all(f, f == %s))`,
			isNamespace, celString(systemLabel), celString(string(corev1.FinalizerKubernetes)))),
		check("the generator's roles must have exactly an agent's standard rules", fmt.Sprintf(
			`!%s || (!has(object.aggregationRule) && size(variables.given) == size(variables.rules) && `+
				`variables.rules.all(want, variables.given.exists(rule, %s)))`, isRole, celCompareRule("sets.equivalent"))),
		check("the generator's bindings must give the role of the same name to that agent alone", fmt.Sprintf(
			`!%s || (object.roleRef.kind == variables.roleKind && object.roleRef.name == variables.name && has(object.subjects) && `+
				`size(object.subjects) == 1 && object.subjects[0].kind == "User" && object.subjects[0].name == %s)`, isBinding, celString(AgentUser(anyCluster)))),
	)
}

// guard refuses anyone's widening of the generator's role. Karmada's own
// installers would put the wildcard back each time they run.
func guard() policy {
	resources := []admissionv1.NamedRuleWithOperations{match(rbacv1.GroupName, []string{"clusterroles"}, admissionv1.Create, admissionv1.Update)}
	variables := []admissionv1.Variable{{Name: "rules", Expression: celRules(generatorRules(Confined))}, givenRules}
	return newPolicy("karmada-bootstrap-guard-generator", resources, "has(request.name) && request.name == "+celString(generatorRole), variables,
		check("the generator is confined, and its role may not be widened. If an installer or an upgrade needs that, "+
			"run `karmada-bootstrap init --generator wildcard` first, and `karmada-bootstrap init --generator confined` afterwards",
			`!has(object.aggregationRule) && variables.given.all(rule, variables.rules.exists(want, `+celCompareRule("sets.contains")+`))`))
}

func check(message, expression string) admissionv1.Validation {
	return admissionv1.Validation{Message: message, Expression: expression}
}

func match(apiGroup string, resources []string, operations ...admissionv1.OperationType) admissionv1.NamedRuleWithOperations {
	return admissionv1.NamedRuleWithOperations{RuleWithOperations: admissionv1.RuleWithOperations{
		Operations: operations,
		Rule:       admissionv1.Rule{APIGroups: []string{apiGroup}, APIVersions: []string{"*"}, Resources: resources},
	}}
}

// celCompareRule applies a function of two sets to each field of the CEL values want and rule.
func celCompareRule(function string) string {
	tests := []string{"!has(rule.nonResourceURLs)"}
	for _, field := range []string{"apiGroups", "resources", "verbs", "resourceNames"} {
		tests = append(tests, fmt.Sprintf("%s(want.%s, rule.?%[2]s.orValue([]))", function, field))
	}
	return strings.Join(tests, " && ")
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
			parts = append(parts, "variables.cluster")
		}
		if part != "" || text == "" {
			parts = append(parts, strconv.Quote(part))
		}
	}
	return strings.Join(parts, " + ")
}
