package rbac

import (
	"errors"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// GeneratorOptions choose what a plain token is worth. An empty field keeps what
// the control plane has recorded, or else has its default.
type GeneratorOptions struct {
	// Mode defaults to Confined.
	Mode Mode
	// TokenApprover takes effect when [AutoApprove] runs.
	TokenApprover TokenApprover
	// ClusterNamespace is where agents keep their Secrets, and the only such
	// namespace that a confined generator may use. It defaults to DefaultClusterNamespace.
	ClusterNamespace string
	// AgentRules, if set, replace the recorded ones. A confined generator may give an
	// agent any of them. Point to an empty value to have none.
	AgentRules *AgentRules
}

// Generator returns a task that, once run, gives the generator the rights of a
// mode. What opts names is recorded in the ConfigMap
// kube-system/karmada-bootstrap-generator, so that a later run keeps it. Run
// [AutoApprove] after it, which follows the same record.
//
// Runs may overlap, whatever each names, and may be cut off at any point: the
// generator never has escalate without its policy. Before the task first grants
// escalate it waits for that policy, usually for two seconds and at most for 30.
func Generator(opts GeneratorOptions) workflow.Task {
	if err := errors.Join(opts.check(), checkSafeNamespace(opts.ClusterNamespace)); err != nil {
		return workflow.Invalid(GeneratorTask, err)
	}
	opts.AgentRules = opts.AgentRules.folded()
	return workflow.Func(GeneratorTask, opts.apply).WithRemoval(removeGenerator).WithRender(opts.render).WithPermissions(opts.permissions()...)
}

func (o GeneratorOptions) agent() AgentOptions {
	return AgentOptions{ClusterNamespace: o.ClusterNamespace}
}

func generatorRules(mode Mode) []rbacv1.PolicyRule {
	switch mode {
	case None:
		return noRights()
	case Wildcard:
		return []rbacv1.PolicyRule{rule(rbacv1.APIGroupAll, rbacv1.ResourceAll, rbacv1.VerbAll)}
	}
	// No delete: `karmadactl register` would use it to strip a live agent whose name it was given by mistake.
	return []rbacv1.PolicyRule{
		rule(karmada.ClusterGroup, "clusters", "get"),
		rule("", "namespaces", "create"),
		{APIGroups: []string{rbacv1.GroupName}, Resources: []string{"clusterrolebindings", "rolebindings"}, Verbs: []string{"create"}},
		{APIGroups: []string{rbacv1.GroupName}, Resources: []string{"clusterroles", "roles"}, Verbs: []string{"create", "escalate", "bind"}},
	}
}

// noRights is a rule that everyone has anyway. Aggregation replaces a role's rules only if it finds at least one.
func noRights() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{{NonResourceURLs: []string{"/version"}, Verbs: []string{"get"}}}
}

// pinned returns a role of ours with these rules, and Karmada's role, which aggregates ours. When
// Karmada's chart applies its own rules again, kube-controller-manager replaces them with these.
// Both roles get the rules, so that nothing waits for that controller.
func pinned(subject, karmadaRole string, rules []rbacv1.PolicyRule) (source, role *rbacv1.ClusterRole) {
	source, role = clusterRole("karmada-bootstrap:"+subject, rules...), clusterRole(karmadaRole, rules...)
	source.Labels = map[string]string{"karmada-bootstrap/aggregate-to": subject}
	role.AggregationRule = &rbacv1.AggregationRule{ClusterRoleSelectors: []metav1.LabelSelector{{MatchLabels: source.Labels}}}
	return source, role
}

// generatorRights returns our role, unless the mode is Wildcard, and then Karmada's role and its binding.
func generatorRights(mode Mode) []workflow.Object {
	objs := grant("", karmada.GeneratorRole, user(GeneratorUser), generatorRules(mode)...)
	if mode == Wildcard {
		return objs
	}
	source, role := pinned("generator", karmada.GeneratorRole, generatorRules(mode))
	return []workflow.Object{source, role, objs[1]}
}

// namespaces are those that `karmadactl register` would leave out, or make wrongly.
func (o GeneratorOptions) namespaces() []workflow.Object {
	if o.agent().namespace() == DefaultClusterNamespace || checkSafeNamespace(o.ClusterNamespace) != nil {
		return nil
	}
	return o.agent().sharedNamespaces()
}

// render puts the policy first, to give it a head start on the rights that it confines.
func (o GeneratorOptions) render() ([]workflow.Object, error) {
	var policy, record []workflow.Object
	if o.Mode != Wildcard {
		policy = o.confinement().objects()
	}
	if named := o.values(); len(named) > 0 {
		record = append(record, choices.Object(named))
	}
	// The engine fills in the server's defaults, whose absence GitOps tools would show as drift.
	return workflow.Objects(GeneratorTask, slices.Concat(o.stamped(policy), record, o.namespaces(), o.stamped(generatorRights(o.Mode)))...).Objects()
}

func (o GeneratorOptions) stamped(objs []workflow.Object) []workflow.Object {
	for _, obj := range objs {
		choices.Stamp(obj, choices.Generator, o.values())
	}
	return objs
}

// permissions cover every mode, since a run that names none must keep the recorded one.
func (o GeneratorOptions) permissions() []workflow.Permission {
	return append(permissionsFor(slices.Concat(generatorRights(Confined), o.confinement().objects(), guard.objects(), o.namespaces())...), reviewPermission)
}
