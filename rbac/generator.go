package rbac

import (
	"cmp"
	"context"
	"errors"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	generatorTask = "generator"
	generatorRole = prefix + "agent-" + generatorName
)

// GeneratorOptions choose the generator's rights. The zero value keeps what the
// control plane has recorded.
type GeneratorOptions struct {
	// Mode, if empty, is the recorded one, or Wildcard where there is none.
	Mode Mode
	// ClusterNamespace is the one cluster namespace that a confined generator may
	// use. If empty it is the recorded one, or DefaultClusterNamespace.
	ClusterNamespace string
	// AssumeInForce skips the proofs that a policy or a revocation has taken
	// effect. It is for fake clientsets, which can give none; on a real server it
	// leaves the generator unconfined for a moment.
	AssumeInForce bool
}

// Generator returns the task "generator", which gives the generator the rights
// of a mode. A mode other than [Wildcard] is recorded in the ConfigMap
// kube-system/karmada-bootstrap-generator, so that a later run keeps it.
//
// Cut off at any point, the task leaves the generator no wider than it was or
// than was asked for. To that end it waits, for at most 30 seconds each, until a
// new policy or a revocation is in force.
func Generator(opts GeneratorOptions) workflow.Task {
	if err := opts.check(); err != nil {
		return workflow.Invalid(generatorTask, err)
	}
	return workflow.Func(generatorTask, opts.apply).WithRemoval(opts.remove).
		WithRender(opts.render).WithPermissions(opts.permissions()...)
}

// ConfinedStages returns the objects of [Confined] as two tasks, for rendering.
// Whoever applies them must see the first in force before applying the second,
// which grants escalate. On a server, use [Generator], which does.
func ConfinedStages(clusterNamespace string) (policies, rights workflow.Task) {
	opts := GeneratorOptions{Mode: Confined, ClusterNamespace: clusterNamespace}
	if err := opts.check(); err != nil {
		return workflow.Invalid(generatorTask, err), workflow.Invalid(generatorTask, err)
	}
	return workflow.Objects(generatorTask, append([]workflow.Object{opts.record()}, policyObjects(opts.policies())...)...),
		workflow.Objects(generatorTask, generatorRights(Confined)...)
}

func (o GeneratorOptions) check() error {
	return errors.Join(cmp.Or(o.Mode, Wildcard).check(), checkNamespace(o.agent().namespace()))
}

func (o GeneratorOptions) agent() AgentOptions {
	return AgentOptions{ClusterNamespace: o.ClusterNamespace}
}

// generatorRights returns the role and then the binding.
func generatorRights(mode Mode) []workflow.Object {
	return grant("", generatorRole, user(GeneratorUser), generatorRules(mode)...)
}

func generatorRules(mode Mode) []rbacv1.PolicyRule {
	switch mode {
	case None:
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

func (o GeneratorOptions) apply(ctx context.Context, step *workflow.Step) error {
	recorded, exists, err := readRecord(ctx, step.Client)
	// A record that makes no sense gives way to a named mode, and to nothing else.
	if err != nil && (!exists || o.Mode == "") {
		return err
	}
	named := o.Mode
	o.Mode = cmp.Or(named, recorded.Mode)
	o.ClusterNamespace = cmp.Or(o.ClusterNamespace, recorded.ClusterNamespace)
	narrowToWide := []Mode{None, Confined, Wildcard}
	if slices.Index(narrowToWide, o.Mode) > max(0, slices.Index(narrowToWide, recorded.Mode)) {
		warnOfWidening(step, o.Mode)
	}

	t := transition{o, recorded.Mode, step}
	switch {
	case o.Mode == Confined:
		return t.confine(ctx)
	case o.Mode == None:
		if err := t.ensure(ctx, o.record()); err != nil {
			return err
		}
		return t.dismantle(ctx)
	case exists:
		// The record goes after the policies and before the wildcard comes, so
		// that a run which names no mode can finish or undo the change.
		if err := t.dismantle(ctx); err != nil {
			return err
		}
		if err := t.delete(ctx, o.record()); err != nil {
			return err
		}
	}
	_, err = step.Run(ctx, tasksOf(generatorRights(Wildcard)...))
	if named == Wildcard && err != nil && guard().refused(err) {
		// Someone deleted the record and left the policies.
		if err = t.dismantle(ctx); err == nil {
			warnOfWidening(step, Wildcard)
			_, err = step.Run(ctx, tasksOf(generatorRights(Wildcard)...))
		}
	}
	return err
}

func warnOfWidening(step *workflow.Step, to Mode) {
	step.Warnf("the generator is widened to %s: generator certificates that are already issued gain these rights, and cannot be revoked", to)
}

func (o GeneratorOptions) remove(ctx context.Context, step *workflow.Step) error {
	_, exists, err := readRecord(ctx, step.Client)
	if err != nil && !exists {
		return err
	}
	report, err := step.Remove(ctx, tasksOf(generatorRights(Wildcard)...))
	// Policies without a record are someone's doing by hand, and only All looks for them.
	if err != nil || !exists && !step.All {
		return err
	}
	if !slices.ContainsFunc(report.Entries, func(e workflow.Entry) bool { return e.Action != workflow.Kept }) {
		step.Warnf("the generator keeps its role and binding, so the policies that confine it and %s stay too", recordRef)
		return nil
	}
	t := transition{GeneratorOptions: o, step: step}
	if err := t.dropPolicies(ctx); err != nil || !exists {
		return err
	}
	step.Warnf("the generator's mode is no longer recorded: a later run that names none gives wildcard rights, also to generator certificates that are already issued")
	return t.delete(ctx, o.record())
}

func (o GeneratorOptions) render() ([]workflow.Object, error) {
	switch o.Mode {
	case Confined:
		return nil, errors.New("confined is rendered as stage 1 and stage 2, since kubectl and Helm do not wait for a policy to be in force; name a stage")
	case None:
		return []workflow.Object{o.record()}, nil
	default:
		return generatorRights(Wildcard), nil
	}
}

// permissions are those for staying in the mode, or for coming to it from any
// other. With no mode named, they are those for a control plane with no record.
func (o GeneratorOptions) permissions() []workflow.Permission {
	objs := generatorRights(Wildcard)
	needs := []workflow.Permission{{Verb: "get", Resource: recordRef.Resource, Namespace: recordRef.Namespace, Name: recordRef.Name}}
	if o.Mode != "" {
		objs = slices.Concat(objs, []workflow.Object{o.record()}, policyObjects(o.policies()))
		needs = append(needs, reviewPermission)
	}
	if o.Mode == Confined {
		needs = append(needs, workflow.Permission{Verb: "list", Group: policiesRef.Group, Resource: policiesRef.Resource})
	}
	// The options were checked, so the objects are valid.
	declared, _ := workflow.Permissions(tasksOf(objs...))
	return append(needs, declared...)
}

func tasksOf(objs ...workflow.Object) []workflow.Task {
	return []workflow.Task{workflow.Objects(generatorTask, objs...)}
}
