package rbac

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// AuditGenerator returns a line for each way in which the generator is not held
// to opts, which [RecordedGenerator] gives: a role, binding or policy that is not
// exact, a policy that is not in force, or any binding that gives the generator
// more, by name or through its groups. It writes nothing, and lists all RBAC.
// Under [Wildcard] there is nothing to find.
func AuditGenerator(ctx context.Context, client kubernetes.Interface, opts GeneratorOptions) ([]string, error) {
	if err := opts.check(); err != nil || opts.Mode == Wildcard {
		return nil, err
	}
	var problems []string
	if opts.Mode != None {
		var err error
		if problems, err = auditConfinement(ctx, client, opts.confinement()); err != nil {
			return nil, err
		}
	}
	inv, err := readInventory(ctx, client)
	if err != nil {
		return nil, err
	}
	return append(problems, inv.beyond(cmp.Or(opts.Mode, Confined))...), nil
}

func auditConfinement(ctx context.Context, client kubernetes.Interface, p policy) ([]string, error) {
	declared := workflow.Objects(GeneratorTask, append(p.objects(), generatorRights(Confined)...)...)
	drift, err := workflow.Run(ctx, client, []workflow.Task{declared}, workflow.DryRun())
	if err != nil {
		return nil, err
	}
	var problems []string
	for _, e := range drift.Entries {
		if e.Action == workflow.Created {
			problems = append(problems, e.Ref.String()+" is missing")
		} else if e.Action != workflow.Unchanged {
			problems = append(problems, e.Ref.String()+" was changed")
		}
	}
	if request.IsFake(client) {
		return problems, nil
	}
	refusal, err := p.probe(ctx, client)
	if refusal == nil {
		problems = append(problems, "the policy "+p.name+" is not in force")
	}
	return problems, err
}

// beyond describes each binding that gives the generator more than the mode does.
func (inv inventory) beyond(mode Mode) []string {
	// What Kubernetes lets every user ask about itself, and what we give to anyone or to all agents.
	expected := rules.Expand(append(generatorRules(mode),
		rbacv1.PolicyRule{NonResourceURLs: []string{rbacv1.NonResourceAll}, Verbs: []string{"get"}},
		agentuser.MarkRule(),
		rule("authorization.k8s.io", "selfsubjectaccessreviews", "create"),
		rule("authorization.k8s.io", "selfsubjectrulesreviews", "create"),
		rule("authentication.k8s.io", "selfsubjectreviews", "create")))
	// These tasks take no input, so they cannot fail.
	common, _ := declaredBy([]workflow.Task{AnonymousRead(), CertificateRotation()})
	for _, right := range common.granted() {
		p := right.Permission
		expected = append(expected, rules.Atom{Verb: p.Verb, Group: p.Group, Resource: p.Resource, Named: p.Name != "", Name: p.Name})
	}

	isGenerator := func(s rbacv1.Subject) bool {
		return s.Kind == rbacv1.UserKind && s.Name == GeneratorUser ||
			s.Kind == rbacv1.GroupKind && (s.Name == AgentGroup || s.Name == "system:authenticated")
	}
	var problems []string
	for ref, b := range inv.bindings {
		if !slices.ContainsFunc(b.subjects, isGenerator) {
			continue
		}
		if extra := rules.Uncovered(rules.Expand(inv.roles[b.role]), expected); len(extra) > 0 {
			problems = append(problems, fmt.Sprintf("%s gives the generator more than mode %s: %s", ref, mode, strings.Join(rules.Describe(extra), "; ")))
		}
	}
	slices.Sort(problems)
	return problems
}
