package roles

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// GeneratorRules returns the rules of a mode. No mode counts as confined.
func GeneratorRules(mode string) []rbacv1.PolicyRule {
	switch mode {
	case choices.None:
		return NoRights()
	case choices.Wildcard:
		return []rbacv1.PolicyRule{Rule(rbacv1.APIGroupAll, rbacv1.ResourceAll, rbacv1.VerbAll)}
	}
	// No delete: `karmadactl register` would use it to strip a live agent whose name it was given by mistake.
	return []rbacv1.PolicyRule{
		Rule(karmada.ClusterGroup, "clusters", "get"),
		Rule("", "namespaces", "create"),
		{APIGroups: []string{rbacv1.GroupName}, Resources: []string{"clusterrolebindings", "rolebindings"}, Verbs: []string{"create"}},
		{APIGroups: []string{rbacv1.GroupName}, Resources: []string{"clusterroles", "roles"}, Verbs: []string{"create", "escalate", "bind"}},
	}
}

// NoRights is a rule that everyone has anyway. Aggregation replaces a role's rules only if it finds at least one.
func NoRights() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{{NonResourceURLs: []string{"/version"}, Verbs: []string{"get"}}}
}

// Pinned returns a role of ours with these rules, and Karmada's role, which aggregates ours. When
// Karmada's chart applies its own rules again, kube-controller-manager replaces them with these.
// Both roles get the rules, so that nothing waits for that controller.
func Pinned(subject, karmadaRole string, rules []rbacv1.PolicyRule) (source, role *rbacv1.ClusterRole) {
	source, role = ClusterRole("karmada-bootstrap:"+subject, rules...), ClusterRole(karmadaRole, rules...)
	source.Labels = map[string]string{"karmada-bootstrap/aggregate-to": subject}
	role.AggregationRule = &rbacv1.AggregationRule{ClusterRoleSelectors: []metav1.LabelSelector{{MatchLabels: source.Labels}}}
	return source, role
}

// Generator returns our role, unless the mode is wildcard, and then Karmada's role and its binding.
func Generator(mode string) []workflow.Object {
	objs := Grant("", karmada.GeneratorRole, User(karmada.GeneratorUser), GeneratorRules(mode)...)
	if mode == choices.Wildcard {
		return objs
	}
	source, role := Pinned("generator", karmada.GeneratorRole, GeneratorRules(mode))
	return []workflow.Object{source, role, objs[1]}
}

// dnsLabel is how a policy, whose regular expressions are Go's, knows a cluster's name.
const dnsLabel = `^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`

// anyCluster stands for the cluster's name in the table of roles, and becomes a
// CEL variable. No valid name or namespace holds it.
const anyCluster = "\x00"

const confinePolicy = "karmada-bootstrap-confine-generator"

// Confinement returns the policy that holds the generator to agents' objects, with this cluster namespace and any part of the added rules.
func Confinement(namespace string, added *Added) Policy {
	if namespace == karmada.ClusterNamespace && added == nil {
		return defaultConfinement()
	}
	return newConfinement(namespace, added)
}

// Every run needs the policy, and its CEL takes a while to put together.
var defaultConfinement = sync.OnceValue(func() Policy { return newConfinement(karmada.ClusterNamespace, nil) })

const (
	isNamespace = `request.kind.kind == "Namespace"`
	isRole      = `request.kind.kind.endsWith("Role")`
	isBinding   = `request.kind.kind.endsWith("Binding")`
)

func newConfinement(namespace string, added *Added) Policy {
	var places []string
	roles := Agent{Namespace: namespace}.Roles(anyCluster)
	for _, role := range roles {
		kind := "Role"
		if role.Namespace == "" {
			kind = "ClusterRole"
		}
		places = append(places, fmt.Sprintf("(_name == %s && _place == %s && _roleKind == %s)",
			celString(role.Name), celString(role.Namespace), celString(kind)))
	}
	// A role may have any part of the accepted and the recorded rules beside its standard ones.
	extraRules := slices.Clone(roles)
	for i, row := range added.of(anyCluster) {
		extraRules[i].Rules = row
	}
	extraRules[ClusterWideRole].Rules = append(extraRules[ClusterWideRole].Rules, Accepted()...)

	sharedNamespace := "_name == " + celString(karmada.ClusterNamespace)
	allowedLabel := fmt.Sprintf(`key == %s || (%s && key == %s)`, celString(karmada.SystemLabel), isNamespace, celString(corev1.LabelMetadataName))
	if namespace != karmada.ClusterNamespace {
		sharedNamespace = "_name in " + celList([]string{namespace, karmada.ClusterNamespace}, celString)
		allowedLabel += fmt.Sprintf(` || (%s && _name == %s && key == %s && _labels[key] == "true")`, isNamespace, celString(namespace), celString(karmada.SkipPropagationLabel))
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
	when := `request.userInfo.?username.orValue("") == ` + celString(karmada.GeneratorUser) + ` && !authorizer.group("*").resource("*").check("*").allowed()`
	return newPolicy(confinePolicy, resources, when, variables,
		check("the generator may only create", `request.operation == "CREATE"`),
		check("the generator may only create the objects of an agent with a valid cluster name", fmt.Sprintf(
			`(%s) || (size(_cluster) <= %d && _cluster.matches(%s) && _cluster != %s && !_cluster.endsWith(%s))`,
			isNamespace+" && "+sharedNamespace, karmada.MaxClusterName, celString(dnsLabel), celString(karmada.GeneratorName), celString(karmada.ImpersonatorSuffix))),
		check("this cluster's agent was removed, and registering would give its certificate its rights back; the cluster needs an invitation", fmt.Sprintf(
			`!authorizer.group(%s).resource(%s).name(%s).check(%s).allowed()`,
			celString(agentuser.Mark.Group), celString(agentuser.Mark.Resource), celString(agentuser.Standard(anyCluster)), celString(agentuser.Mark.Verb))),
		check("the generator may only use an agent's standard names and namespaces; the cluster namespace is "+namespace,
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
				`size(object.subjects) == 1 && object.subjects[0].kind == "User" && object.subjects[0].name == %s)`, isBinding, celString(agentuser.Standard(anyCluster)))),
	)
}
