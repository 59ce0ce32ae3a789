package rbac

import (
	"cmp"
	"errors"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const generatorRole = karmada.GeneratorRole

// GeneratorOptions choose the generator's rights. The zero value keeps what the
// control plane has recorded.
type GeneratorOptions struct {
	// Mode, if empty, is the recorded one, or Wildcard where there is none.
	Mode Mode
	// ClusterNamespace is where agents keep their Secrets, and the only such
	// namespace that a confined generator may use. If empty it is the recorded
	// one, or DefaultClusterNamespace.
	ClusterNamespace string
	// AgentRules, if set, replace the recorded ones. A confined generator may give an
	// agent any of them. Point to an empty value to have none.
	AgentRules *AgentRules
	// AssumeInForce skips the proofs that a policy or a revocation has taken
	// effect. It is for client-go's fakes, which can give none; bootstraptest
	// can. On a real server it leaves the generator unconfined for a moment.
	AssumeInForce bool
}

// Generator returns a task that, once run, gives the generator the rights of a
// mode. What opts names is recorded in the ConfigMap
// kube-system/karmada-bootstrap-generator, so that a later run keeps it.
//
// Runs may overlap, whatever each names, and may be cut off at any point: the
// generator never has escalate without its policy. To that end the task waits,
// for at most 30 seconds each, until a new policy or a revocation is in force.
func Generator(opts GeneratorOptions) workflow.Task {
	if err := opts.checkNamed(); err != nil {
		return workflow.Invalid(GeneratorTask, err)
	}
	opts.AgentRules = opts.AgentRules.folded()
	declared := func() ([]workflow.Object, error) { return slices.Concat(opts.stages()), nil }
	return workflow.Func(GeneratorTask, opts.apply).WithRemoval(opts.remove).
		WithRender(opts.render).WithDeclared(declared).WithPermissions(opts.permissions()...)
}

// ConfinedStages returns the objects of [Confined] as two tasks, for rendering.
// Whoever applies them must see the first in force before applying the second,
// which grants escalate. On a server, use [Generator], which does.
func ConfinedStages(clusterNamespace string) (policies, rights workflow.Task) {
	return GeneratorOptions{Mode: Confined, ClusterNamespace: clusterNamespace}.Stages()
}

// Stages is [ConfinedStages] for any options.
func (o GeneratorOptions) Stages() (policies, rights workflow.Task) {
	if err := o.checkNamed(); err != nil {
		return workflow.Invalid(GeneratorTask, err), workflow.Invalid(GeneratorTask, err)
	}
	first, second := o.stages()
	return workflow.Objects(GeneratorTask, first...), workflow.Objects(GeneratorTask, second...)
}

// check takes an unsafe namespace, since one may be recorded. checkNamed does not.
func (o GeneratorOptions) check() error {
	return errors.Join(cmp.Or(o.Mode, Wildcard).check(), checkNamespace(o.agent().namespace()), o.AgentRules.check())
}

func (o GeneratorOptions) checkNamed() error {
	return errors.Join(o.check(), checkSafeNamespace(o.ClusterNamespace))
}

func (o GeneratorOptions) agent() AgentOptions {
	return AgentOptions{ClusterNamespace: o.ClusterNamespace}
}

// generatorRights returns the role and then the binding.
func generatorRights(mode Mode) []workflow.Object {
	return grant("", generatorRole, user(GeneratorUser), generatorRules(mode)...)
}

// emptyRole grants nothing. Unlike no role at all, it stands in the way of a run
// that read the record too early, and shows the mode should the record be lost.
func (o GeneratorOptions) emptyRole() workflow.Object {
	return choices.Stamp(clusterRole(generatorRole), choices.Values{choices.Mode: string(o.Mode), choices.ClusterNamespace: o.agent().namespace(), choices.AgentRules: o.AgentRules.String()})
}

func generatorRules(mode Mode) []rbacv1.PolicyRule {
	switch mode {
	case None, Unused:
		return nil
	case Confined:
		// No delete: `karmadactl register` would use it to strip a live agent whose name it was given by mistake.
		return []rbacv1.PolicyRule{
			rule(karmada.ClusterGroup, "clusters", "get"),
			rule("", "namespaces", "create"),
			{APIGroups: []string{rbacv1.GroupName}, Resources: []string{"clusterrolebindings", "rolebindings"}, Verbs: []string{"create"}},
			{APIGroups: []string{rbacv1.GroupName}, Resources: []string{"clusterroles", "roles"}, Verbs: []string{"create", "escalate", "bind"}},
		}
	default:
		return []rbacv1.PolicyRule{rule(rbacv1.APIGroupAll, rbacv1.ResourceAll, rbacv1.VerbAll)}
	}
}

// namespaces are those that `karmadactl register` would leave out, or make wrongly.
func (o GeneratorOptions) namespaces() []workflow.Object {
	if o.agent().namespace() == DefaultClusterNamespace || checkSafeNamespace(o.ClusterNamespace) != nil {
		return nil
	}
	return o.agent().sharedNamespaces()
}

// stages returns what an empty server gets: all that must be in force first, and then the rights.
func (o GeneratorOptions) stages() (first, rights []workflow.Object) {
	o.Mode = cmp.Or(o.Mode, Wildcard)
	if first = o.namespaces(); o.Mode != Wildcard || len(first) > 0 || !o.AgentRules.empty() {
		first = append(first, choices.Object(o.values()))
	}
	switch o.Mode {
	case None, Unused:
		return first, []workflow.Object{o.emptyRole()}
	case Confined:
		first = append(first, policyObjects(o.policies())...)
	}
	return first, generatorRights(o.Mode)
}

func (o GeneratorOptions) render() ([]workflow.Object, error) {
	if o.Mode == Confined {
		return nil, errors.New("confined is rendered as stage 1 and stage 2, since kubectl and Helm do not wait for a policy to be in force; name a stage")
	}
	return slices.Concat(o.stages()), nil
}

// permissions cover every mode, since a run that names none must keep the recorded one.
func (o GeneratorOptions) permissions() []workflow.Permission {
	objs := slices.Concat(generatorRights(Wildcard), policyObjects(o.policies()), o.namespaces())
	// The options were checked, so the objects are valid.
	declared, _ := workflow.Permissions([]workflow.Task{workflow.Objects(GeneratorTask, objs...)})
	return slices.Concat(declared, choices.Permissions(), []workflow.Permission{reviewPermission, listPoliciesPermission})
}
