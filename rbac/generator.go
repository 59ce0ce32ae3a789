package rbac

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/roles"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Mode is how much the generator may do. Any plain token can obtain the
// generator's certificate, so this is what a leaked token is worth.
type Mode string

const (
	// Confined is the default. It lets the generator create agents' standard objects and
	// nothing else. It needs ValidatingAdmissionPolicy, in Kubernetes 1.30 and later.
	Confined Mode = "confined"
	// None admits members by invitation only. The generator has no rights, nobody
	// approves a plain token, and no task makes one.
	None Mode = "none"
	// Wildcard is Karmada's own choice: the generator may do anything, so any plain token can become an admin.
	Wildcard Mode = "wildcard"
)

// TokenApprover is who approves the CSRs of plain tokens. Under [None], nobody does.
type TokenApprover string

const (
	// DefaultApprover is Karmada, until this library's controller runs and records [ControllerApprover].
	DefaultApprover TokenApprover = "default"
	// KarmadaApprover approves any name, even that of another member.
	KarmadaApprover TokenApprover = "karmada"
	// ControllerApprover is invite.Approver, which denies a name that is taken. While none runs, registration waits.
	ControllerApprover TokenApprover = "controller"
)

// ErrModeUnknown means that the control plane's mode cannot be told, and a run must name one.
var ErrModeUnknown = choices.ErrModeUnknown

// width orders the modes by what they allow. It is -1 for no mode.
func (m Mode) width() int { return slices.Index(choices.Modes, string(m)) }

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
	if err := opts.check(); err != nil {
		return workflow.Invalid(GeneratorTask, err)
	}
	opts.AgentRules = opts.AgentRules.merged()
	policy := opts.confinement()
	// The permissions cover every mode, since a run that names none must keep the recorded one.
	needs := append(permissionsFor(slices.Concat(roles.Generator(choices.Confined), policy.Objects(), guard.Objects())...), reviewPermission)
	var offline []workflow.Task
	if opts.Mode != Wildcard {
		// The policy goes first, to give it a head start on the rights that it confines.
		offline = append(offline, workflow.Objects(GeneratorTask, opts.stamped(policy.Objects())...))
	}
	offline = append(offline, declareChoices(opts.values()), opts.namespaces(), workflow.Objects(GeneratorTask, opts.stamped(roles.Generator(string(opts.Mode)))...))
	return workflow.Func(GeneratorTask, opts.apply, offline...).WithRemoval(removeGenerator).WithPermissions(needs...)
}

func (o GeneratorOptions) check() error {
	problems := []error{ValidateClusterNamespace(o.namespace()), o.AgentRules.check()}
	if o.Mode != "" && o.Mode.width() < 0 {
		problems = append(problems, fmt.Errorf("generator mode %q: want confined, none or wildcard", o.Mode))
	}
	if o.TokenApprover != "" && !slices.Contains(choices.Approvers, string(o.TokenApprover)) {
		problems = append(problems, fmt.Errorf("token approver %q: want karmada or controller", o.TokenApprover))
	}
	return errors.Join(problems...)
}

// values returns the choices that o names.
func (o GeneratorOptions) values() choices.Values {
	named := choices.Values{choices.Mode: string(o.Mode), choices.TokenApprover: string(o.TokenApprover), choices.ClusterNamespace: o.ClusterNamespace}
	maps.DeleteFunc(named, func(_, value string) bool { return value == "" })
	if o.AgentRules != nil {
		named[choices.AgentRules] = o.AgentRules.String()
	}
	return named
}

func (o GeneratorOptions) stamped(objs []workflow.Object) []workflow.Object {
	for _, obj := range objs {
		choices.Stamp(obj, choices.Generator, o.values())
	}
	return objs
}

func (o GeneratorOptions) namespace() string {
	return cmp.Or(o.ClusterNamespace, DefaultClusterNamespace)
}

func (o GeneratorOptions) confinement() roles.Policy {
	return roles.Confinement(o.namespace(), (*roles.Added)(o.AgentRules))
}

// namespaces are those that `karmadactl register` would leave out, or make wrongly.
func (o GeneratorOptions) namespaces() workflow.Task {
	if o.namespace() == DefaultClusterNamespace {
		return workflow.Objects(GeneratorTask)
	}
	return workflow.Objects(GeneratorTask, sharedNamespaces(o.ClusterNamespace)...)
}

// guard refused any change to the generator's role in formats 1 and 2. Only its name is needed, to delete it.
var guard = roles.Policy{Name: "karmada-bootstrap-guard-generator"}

func (o GeneratorOptions) apply(ctx context.Context, step *workflow.Step) error {
	before, err := choices.Get(ctx, step)
	if err != nil {
		return err
	}
	named := o.values()
	// This run takes over from a removal, whether that is under way or was cut off.
	named[choices.Removing] = ""
	if o.Mode.width() > max(0, Mode(before.Mode).width()) {
		step.Warnf("the generator is widened to %s: any plain token can obtain its certificate, and those that are already issued gain these rights", o.Mode)
	}

	var (
		recorded GeneratorOptions
		damaged  error
	)
	err = choices.Follow(ctx, step, choices.Generator, named, func(ctx context.Context, p *choices.Pass) error {
		settings, err := p.Settings()
		if settings.Removing {
			return fmt.Errorf("%w: it is removing the generator", choices.ErrSuperseded)
		}
		if err != nil {
			return err
		}
		recorded = GeneratorOptions{Mode: Mode(settings.Mode), ClusterNamespace: settings.ClusterNamespace}
		// Damaged rules must not hold up a lockdown. Having none is the narrowest.
		recorded.AgentRules, damaged = recordedRules(settings)
		return recorded.put(ctx, p)
	})
	if err != nil || damaged != nil {
		return cmp.Or(err, damaged)
	}
	if err := checkSafeNamespace(recorded.ClusterNamespace); err != nil {
		step.Warnf("the recorded %v", err)
		return nil
	}
	_, err = step.Run(ctx, []workflow.Task{recorded.namespaces()})
	return err
}

// put takes the generator from any state to o.
func (o GeneratorOptions) put(ctx context.Context, p *choices.Pass) error {
	if o.Mode == Wildcard {
		return o.putWildcard(ctx, p)
	}
	// Undoing this run must not take the policy or our role from under a role of Karmada's that stays.
	permanent := workflow.Track(nil)
	policy, rights := o.confinement(), roles.Generator(string(o.Mode))
	policyChanged, err := putPolicy(ctx, p, policy, permanent)
	if err != nil && (o.Mode == Confined || !errors.Is(err, ErrNoPolicies)) {
		return err
	}

	// Under None, no write grants escalate.
	stillStored, inForce := proceed, proceed
	if o.Mode == Confined {
		wait := sync.OnceValue(func() error { return awaitPolicy(ctx, p, policy, replicaLag) })
		// A removal may delete the roles and then the policy between any two of these writes.
		stillStored = func() error { return checkPolicy(ctx, p, policy) }
		inForce = func() error { return cmp.Or(wait(), stillStored()) }
	}
	if policyChanged {
		if err := inForce(); err != nil {
			return err
		}
	}
	source, err := put(ctx, p, rights[0], inForce, permanent)
	if err != nil {
		return err
	}
	role, err := putGeneratorRole(ctx, p, rights[1], stillStored)
	if err != nil {
		return err
	}
	if role.Changed() && slices.Contains(role.Diff, "- allow * on *.*") {
		p.Warnf("the generator had every right, as by Karmada's default, and its mode is now %s", o.Mode)
	}
	binding, err := put(ctx, p, rights[2], inForce)
	return cmp.Or(err, takenOver("mode "+string(o.Mode), source, role, binding))
}

// putWildcard keeps a policy that is there, so that it is in force on every API server by the time it is needed again.
func (o GeneratorOptions) putWildcard(ctx context.Context, p *choices.Pass) error {
	policy := o.confinement()
	stored, err := hasPolicy(ctx, p.Step, policy)
	if stored {
		_, err = putPolicy(ctx, p, policy)
	}
	if err != nil {
		return err
	}
	rights := roles.Generator(choices.Wildcard)
	if _, err := putGeneratorRole(ctx, p, rights[0], proceed); err != nil {
		return err
	}
	_, err = put(ctx, p, rights[1], proceed)
	return err
}

// putGeneratorRole is put for Karmada's role. It first deletes any guard policy, and waits until that lets the role change.
func putGeneratorRole(ctx context.Context, p *choices.Pass, role workflow.Object, before func() error) (entry workflow.Entry, err error) {
	unguard := func() error {
		if err := deletePolicy(ctx, p.Step, guard); err != nil {
			return err
		}
		return before()
	}
	err = request.Poll(ctx, proofTimeout, func(context.Context) error {
		entry, err = put(ctx, p, role, unguard)
		if guard.Refused(err) {
			return err
		}
		return request.Stop(err)
	})
	return entry, err
}

func removeGenerator(ctx context.Context, step *workflow.Step) error {
	record, err := choices.Current(ctx, step)
	if err != nil {
		return err
	}
	if record.Of(choices.Generator)[choices.TokenApprover] == choices.ByController {
		step.Warnf("a controller has served this control plane; unless it has been stopped, it makes everything again")
	}
	var rights []workflow.Task
	for _, obj := range roles.Generator(choices.Confined) {
		rights = append(rights, workflow.Objects(GeneratorTask, obj))
	}
	preview, err := step.PreviewRemoval(ctx, rights)
	if err != nil {
		return err
	}
	policy := GeneratorOptions{}.confinement()
	declared := workflow.Objects(GeneratorTask, policy.Objects()...)
	if record.Foreign(step, choices.Generator) {
		return keep(ctx, step, "another owner has made choices for it", append(rights, declared)...)
	}
	if role := preview.Entries[1]; role.Action == workflow.Kept {
		_, err := step.Remove(ctx, rights[2:])
		return cmp.Or(err, keep(ctx, step, "another installer's generator depends on it", declared, rights[0], rights[1]))
	}

	confined, err := hasPolicy(ctx, step, policy)
	switch {
	case err != nil:
	case confined:
		err = choices.Follow(ctx, step, choices.Generator, choices.Values{choices.Removing: "true"}, func(ctx context.Context, p *choices.Pass) error {
			return removeConfined(ctx, p, rights, policy)
		})
	default:
		_, err = step.Remove(ctx, rights)
	}
	if err != nil {
		return err
	}
	return choices.Forget(ctx, step, choices.Generator)
}

// removeConfined deletes the policy once the authorizer agrees that the generator cannot escalate.
// A run that grants rights meanwhile first takes the mark off the record, and so stops this one.
func removeConfined(ctx context.Context, p *choices.Pass, rights []workflow.Task, policy roles.Policy) error {
	// A damaged choice does not hold up a removal.
	settings, _ := p.Settings()
	if !settings.Removing {
		return fmt.Errorf("%w: it is making the generator again", choices.ErrSuperseded)
	}
	if _, err := p.Remove(ctx, rights); err != nil {
		return err
	}
	escalate := workflow.Permission{Verb: "escalate", Group: rbacv1.GroupName, Resource: "clusterroles"}
	err := request.Poll(ctx, proofTimeout, func(ctx context.Context) error {
		if p.DryRun || request.IsFake(p.Client) {
			return nil
		}
		still, err := allowed(ctx, p.Client, roles.User(GeneratorUser), escalate)
		err = cmp.Or(err, p.Check(ctx))
		if err != nil || !still {
			return request.Stop(err)
		}
		return fmt.Errorf("%s may still escalate, so its policy stays; delete the other binding that names it", GeneratorUser)
	})
	if err != nil {
		return err
	}
	if err := deletePolicy(ctx, p.Step, guard); err != nil {
		return err
	}
	return deletePolicy(ctx, p.Step, policy)
}
