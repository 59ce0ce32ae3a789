package rbac

import (
	"fmt"
	"strings"
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
)

// dnsLabel is how a policy, whose regular expressions are Go's, knows a cluster's name.
const dnsLabel = `^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`

// anyCluster stands for the cluster's name in the table of roles, and becomes a
// CEL variable. No valid name or namespace holds it.
const anyCluster = "\x00"

// A role without rules has null there, not an absent field.
var givenRules = admissionv1.Variable{Name: "given", Expression: `has(object.rules) && object.rules != null ? object.rules : []`}

func (o GeneratorOptions) policies() []policy {
	if o.agent().namespace() == DefaultClusterNamespace && o.AgentRules.empty() {
		return []policy{defaultConfinement(), guard()}
	}
	return []policy{o.confinement(o.latitude()), guard()}
}

// Every run needs the policies, at least by name, and their CEL takes a while to put together.
var defaultConfinement = sync.OnceValue(func() policy { return GeneratorOptions{}.confinement(GeneratorOptions{}.latitude()) })

const (
	isNamespace = `request.kind.kind == "Namespace"`
	isRole      = `request.kind.kind.endsWith("Role")`
	isBinding   = `request.kind.kind.endsWith("Binding")`
)

// confinement holds the generator to the objects of [Agents].
func (o GeneratorOptions) confinement(l latitude) policy {
	var places []string
	roles := o.agent().roles(anyCluster)
	for _, role := range roles {
		kind := "Role"
		if role.namespace == "" {
			kind = "ClusterRole"
		}
		places = append(places, fmt.Sprintf("(variables.name == %s && variables.place == %s && variables.roleKind == %s)",
			celString(role.name), celString(role.namespace), celString(kind)))
	}
	variables := []admissionv1.Variable{
		{Name: "name", Expression: `string(object.metadata.name)`},
		{Name: "place", Expression: `string(object.metadata.?namespace.orValue(""))`},
		{Name: "roleKind", Expression: `request.kind.kind.replace("Binding", "")`},
		{Name: "cluster", Expression: fmt.Sprintf(`%s ? (variables.name.startsWith(%s) ? variables.name.substring(%d) : "") : (size(variables.name.split(":")) == 4 ? variables.name.split(":")[2] : "")`,
			isNamespace, celString(karmada.ExecutionPrefix), len(karmada.ExecutionPrefix))},
		{Name: "labels", Expression: `object.metadata.?labels.orValue({})`},
		{Name: "rules", Expression: celRulesByName(roles)},
		givenRules,
	}
	resources := []admissionv1.NamedRuleWithOperations{
		match("", []string{"namespaces"}, admissionv1.OperationAll),
		match(rbacv1.GroupName, []string{"clusterroles", "clusterrolebindings", "roles", "rolebindings"}, admissionv1.OperationAll),
	}
	return newPolicy("karmada-bootstrap-confine-generator", resources, `request.userInfo.?username.orValue("") == `+celString(GeneratorUser), append(variables, l.variables...),
		check("the generator may only create", `request.operation == "CREATE"`),
		check("the generator may only create the objects of an agent with a valid cluster name", fmt.Sprintf(
			`(%s) || (size(variables.cluster) <= %d && variables.cluster.matches(%s) && variables.cluster != %s && !variables.cluster.endsWith(%s))`,
			isNamespace+" && "+l.sharedNamespace, karmada.MaxClusterName, celString(dnsLabel), celString(karmada.GeneratorName), celString(karmada.ImpersonatorSuffix))),
		check("the generator may only use an agent's standard names and namespaces; the cluster namespace is "+o.agent().namespace(),
			isNamespace+" || "+strings.Join(places, " || ")),
		// A finalizer keeps a deleted binding granting, an owner lets another object
		// delete this one, and an annotation can switch off its repair.
		check("the generator may set no finalizer, owner, annotation or generateName",
			`!has(object.metadata.finalizers) && !has(object.metadata.ownerReferences) && !has(object.metadata.annotations) && !has(object.metadata.generateName)`),
		// A label can aggregate a role into admin, edit or view.
		check("the generator may set no label but "+karmada.SystemLabel, "variables.labels.all(key, "+l.label+")"),
		check("the generator's namespaces must have the label "+karmada.SystemLabel+"=true and no finalizer of their own", fmt.Sprintf(
			`!(%s) || (variables.labels[?%s].orValue("") == "true" && object.?spec.?finalizers.orValue([]).all(f, f == %s))`,
			isNamespace, celString(karmada.SystemLabel), celString(string(corev1.FinalizerKubernetes)))),
		l.rules,
		check("the generator's bindings must give the role of the same name to that agent alone", fmt.Sprintf(
			`!%s || (object.roleRef.kind == variables.roleKind && object.roleRef.name == variables.name && has(object.subjects) && `+
				`size(object.subjects) == 1 && object.subjects[0].kind == "User" && object.subjects[0].name == %s)`, isBinding, celString(AgentUser(anyCluster)))),
	)
}

// guard refuses anyone's widening of the generator's role. Karmada's own
// installers would put the wildcard back each time they run.
var guard = sync.OnceValue(func() policy {
	resources := []admissionv1.NamedRuleWithOperations{match(rbacv1.GroupName, []string{"clusterroles"}, admissionv1.Create, admissionv1.Update)}
	variables := []admissionv1.Variable{{Name: "rules", Expression: celRules(generatorRules(Confined))}, givenRules}
	return newPolicy("karmada-bootstrap-guard-generator", resources, "has(request.name) && request.name == "+celString(generatorRole), variables,
		check("the generator is confined, and its role may not be widened. If an installer or an upgrade needs that, "+
			"run `karmada-bootstrap init --generator wildcard` first, and `karmada-bootstrap init --generator confined` afterwards",
			`!has(object.aggregationRule) && variables.given.all(rule, variables.rules.exists(want, `+celCompareRule("sets.contains")+`))`))
})
