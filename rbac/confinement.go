package rbac

import (
	"fmt"
	"strings"
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
)

// dnsLabel is how a policy, whose regular expressions are Go's, knows a cluster's name.
const dnsLabel = `^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`

// anyCluster stands for the cluster's name in the table of roles, and becomes a
// CEL variable. No valid name or namespace holds it.
const anyCluster = "\x00"

const confinePolicy = "karmada-bootstrap-confine-generator"

// confinement returns the policy that holds the generator to the objects of [Agents].
func (o GeneratorOptions) confinement() policy {
	if o.agent().namespace() == DefaultClusterNamespace && o.AgentRules.empty() {
		return defaultConfinement()
	}
	return o.newConfinement()
}

// Every run needs the policy, and its CEL takes a while to put together.
var defaultConfinement = sync.OnceValue(GeneratorOptions{}.newConfinement)

const (
	isNamespace = `request.kind.kind == "Namespace"`
	isRole      = `request.kind.kind.endsWith("Role")`
	isBinding   = `request.kind.kind.endsWith("Binding")`
)

func (o GeneratorOptions) newConfinement() policy {
	var places []string
	roles := o.agent().roles(anyCluster)
	for _, role := range roles {
		kind := "Role"
		if role.namespace == "" {
			kind = "ClusterRole"
		}
		places = append(places, fmt.Sprintf("(_name == %s && _place == %s && _roleKind == %s)",
			celString(role.name), celString(role.namespace), celString(kind)))
	}
	// A role may have any part of the accepted and the recorded rules beside its standard ones.
	extraRules := o.agent().roles(anyCluster)
	for i, added := range o.AgentRules.of(anyCluster) {
		extraRules[i].rules = added
	}
	extraRules[clusterWideRole].rules = append(extraRules[clusterWideRole].rules, acceptedRules()...)

	sharedNamespace := "_name == " + celString(DefaultClusterNamespace)
	allowedLabel := fmt.Sprintf(`key == %s || (%s && key == %s)`, celString(karmada.SystemLabel), isNamespace, celString(corev1.LabelMetadataName))
	if custom := o.agent().namespace(); custom != DefaultClusterNamespace {
		sharedNamespace = "_name in " + celList([]string{custom, DefaultClusterNamespace}, celString)
		allowedLabel += fmt.Sprintf(` || (%s && _name == %s && key == %s && _labels[key] == "true")`, isNamespace, celString(custom), celString(karmada.SkipPropagationLabel))
	}
	variables := []admissionv1.Variable{
		{Name: "_name", Expression: `string(object.metadata.name)`},
		{Name: "_place", Expression: `string(object.metadata.?namespace.orValue(""))`},
		{Name: "_roleKind", Expression: `request.kind.kind.replace("Binding", "")`},
		{Name: "_cluster", Expression: fmt.Sprintf(`%s ? (_name.startsWith(%s) ? _name.substring(%d) : "") : (size(_name.split(":")) == 4 ? _name.split(":")[2] : "")`,
			isNamespace, celString(karmada.ExecutionPrefix), len(karmada.ExecutionPrefix))},
		{Name: "_labels", Expression: `object.metadata.?labels.orValue({})`},
		{Name: "_rules", Expression: celRulesByName(roles)},
		// A role without rules has null there, not an absent field.
		{Name: "_given", Expression: `has(object.rules) && object.rules != null ? object.rules : []`},
		{Name: "_allowed", Expression: "_rules + (" + celRulesByName(extraRules) + ")"},
	}
	resources := []admissionv1.NamedRuleWithOperations{
		match("", []string{"namespaces"}, admissionv1.OperationAll),
		match(rbacv1.GroupName, []string{"clusterroles", "clusterrolebindings", "roles", "rolebindings"}, admissionv1.OperationAll),
	}
	// The policy is off exactly while the generator holds the wildcard, so that no change of mode need delete it.
	when := `request.userInfo.?username.orValue("") == ` + celString(GeneratorUser) + ` && !authorizer.group("*").resource("*").check("*").allowed()`
	return newPolicy(confinePolicy, resources, when, variables,
		check("the generator may only create", `request.operation == "CREATE"`),
		check("the generator may only create the objects of an agent with a valid cluster name", fmt.Sprintf(
			`(%s) || (size(_cluster) <= %d && _cluster.matches(%s) && _cluster != %s && !_cluster.endsWith(%s))`,
			isNamespace+" && "+sharedNamespace, karmada.MaxClusterName, celString(dnsLabel), celString(karmada.GeneratorName), celString(karmada.ImpersonatorSuffix))),
		check("this cluster's agent was removed, and registering would give its certificate its rights back; the cluster needs an invitation", fmt.Sprintf(
			`!authorizer.group(%s).resource(%s).name(%s).check(%s).allowed()`,
			celString(agentuser.Mark.Group), celString(agentuser.Mark.Resource), celString(AgentUser(anyCluster)), celString(agentuser.Mark.Verb))),
		check("the generator may only use an agent's standard names and namespaces; the cluster namespace is "+o.agent().namespace(),
			isNamespace+" || "+strings.Join(places, " || ")),
		// A finalizer keeps a deleted binding granting, an owner lets another object
		// delete this one, and an annotation can switch off its repair.
		check("the generator may set no finalizer, owner, annotation or generateName",
			`!has(object.metadata.finalizers) && !has(object.metadata.ownerReferences) && !has(object.metadata.annotations) && !has(object.metadata.generateName)`),
		// A label can aggregate a role into admin, edit or view.
		check("the generator may set no label but "+karmada.SystemLabel, "_labels.all(key, "+allowedLabel+")"),
		check("the generator's namespaces must have the label "+karmada.SystemLabel+"=true and no finalizer of their own", fmt.Sprintf(
			`!(%s) || (_labels[?%s].orValue("") == "true" && object.?spec.?finalizers.orValue([]).all(f, f == %s))`,
			isNamespace, celString(karmada.SystemLabel), celString(string(corev1.FinalizerKubernetes)))),
		check("the generator's roles must have an agent's standard rules, and beyond them only the agent rules that are recorded", fmt.Sprintf(
			`!%s || (!has(object.aggregationRule) && _given.all(rule, !has(rule.nonResourceURLs)) && %s && %s)`,
			isRole, celCovers("_allowed", "_given"), celCovers("_given", "_rules"))),
		check("the generator's bindings must give the role of the same name to that agent alone", fmt.Sprintf(
			`!%s || (object.roleRef.kind == _roleKind && object.roleRef.name == _name && has(object.subjects) && `+
				`size(object.subjects) == 1 && object.subjects[0].kind == "User" && object.subjects[0].name == %s)`, isBinding, celString(AgentUser(anyCluster)))),
	)
}
