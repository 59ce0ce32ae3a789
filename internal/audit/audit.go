// Package audit finds where the generator is not held to its mode. It uses workflow.
package audit

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/roles"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Recorded returns what [Generator] is to compare with: the recorded mode, cluster namespace and rules.
func Recorded(ctx context.Context, client kubernetes.Interface) (rbac.GeneratorOptions, error) {
	record, err := choices.Read(ctx, client)
	if err != nil {
		return rbac.GeneratorOptions{}, err
	}
	recorded, err := record.Settings(choices.Generator)
	if err != nil {
		return rbac.GeneratorOptions{}, err
	}
	added, err := AgentRules(recorded)
	return rbac.GeneratorOptions{Mode: rbac.Mode(recorded.Mode), ClusterNamespace: recorded.ClusterNamespace, AgentRules: added}, err
}

// AgentRules parses the recorded rules.
func AgentRules(recorded choices.Settings) (*rbac.AgentRules, error) {
	added, err := rbac.ParseAgentRules([]byte(recorded.AgentRules))
	if err != nil {
		return nil, choices.DamagedRules(err)
	}
	return added, nil
}

// Generator returns a line for each way in which the generator is not held
// to opts: a role, binding or policy that is not exact, a policy that is not in
// force, or any binding that gives the generator more, by name or through its groups.
// It writes nothing, and lists all RBAC. Under rbac.Wildcard there is nothing to find.
func Generator(ctx context.Context, client kubernetes.Interface, opts rbac.GeneratorOptions) (problems []string, err error) {
	if opts.Mode == rbac.Wildcard {
		return nil, nil
	}
	if opts.Mode != rbac.None {
		policy := roles.Confinement(cmp.Or(opts.ClusterNamespace, rbac.DefaultClusterNamespace), (*roles.Added)(opts.AgentRules))
		problems, err = confinement(ctx, client, policy)
		if err != nil {
			return nil, err
		}
	}
	all, err := ReadRBAC(ctx, client)
	if err != nil {
		return nil, err
	}
	return append(problems, beyond(all, string(cmp.Or(opts.Mode, rbac.Confined)))...), nil
}

func confinement(ctx context.Context, client kubernetes.Interface, p roles.Policy) ([]string, error) {
	declared := workflow.Objects(rbac.GeneratorTask, append(p.Objects(), roles.Generator(choices.Confined)...)...)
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
	refusal, err := p.Probe(ctx, client)
	if refusal == nil {
		problems = append(problems, "the policy "+p.Name+" is not in force")
	}
	return problems, err
}

// beyond describes each binding that gives the generator more than the mode does.
func beyond(all roles.Set, mode string) []string {
	// What Kubernetes lets every user ask about itself, and what we give to anyone or to all agents.
	expected := append(roles.GeneratorRules(mode),
		rbacv1.PolicyRule{NonResourceURLs: []string{rbacv1.NonResourceAll}, Verbs: []string{"get"}},
		agentuser.MarkRule(),
		roles.Rule("authorization.k8s.io", "selfsubjectaccessreviews", "create"),
		roles.Rule("authorization.k8s.io", "selfsubjectrulesreviews", "create"),
		roles.Rule("authentication.k8s.io", "selfsubjectreviews", "create"))
	for _, common := range []workflow.Task{rbac.AnonymousRead(), rbac.CertificateRotation()} {
		// These tasks take no input, so they cannot fail.
		objs, _ := common.Objects()
		for _, given := range roles.NewSet(objs...).Roles {
			expected = append(expected, given...)
		}
	}
	isGenerator := func(s rbacv1.Subject) bool {
		return s.Kind == rbacv1.UserKind && s.Name == rbac.GeneratorUser ||
			s.Kind == rbacv1.GroupKind && (s.Name == rbac.AgentGroup || s.Name == "system:authenticated")
	}
	var problems []string
	for key, binding := range all.Bindings {
		if !slices.ContainsFunc(binding.Subjects, isGenerator) {
			continue
		}
		if extra := rules.Missing(expected, all.Roles[binding.Role]); len(extra) > 0 {
			problems = append(problems, fmt.Sprintf("%s gives the generator more than mode %s: %s", Describe("RoleBinding", key), mode, strings.Join(rules.Lines(extra), "; ")))
		}
	}
	slices.Sort(problems)
	return problems
}

// Describe names a "Role" or a "RoleBinding", or its cluster-wide kind, as a report does.
func Describe(kind string, key roles.Key) string {
	if key.Namespace == "" {
		kind = "Cluster" + kind
	}
	return workflow.Ref{Kind: kind, Namespace: key.Namespace, Name: key.Name}.String()
}

// ReadRBAC lists all RBAC on the server.
func ReadRBAC(ctx context.Context, client kubernetes.Interface) (roles.Set, error) {
	all := roles.NewSet()
	// Each goroutine writes to one of the set's two maps.
	var g errgroup.Group
	g.Go(func() error { return addAll[*rbacv1.ClusterRole, *rbacv1.Role](ctx, client, all) })
	g.Go(func() error { return addAll[*rbacv1.ClusterRoleBinding, *rbacv1.RoleBinding](ctx, client, all) })
	return all, g.Wait()
}

func addAll[A, B workflow.Object](ctx context.Context, client kubernetes.Interface, all roles.Set) error {
	if err := api.List(ctx, client, "", metav1.ListOptions{}, func(obj A) { all.Add(obj) }); err != nil {
		return err
	}
	return api.List(ctx, client, "", metav1.ListOptions{}, func(obj B) { all.Add(obj) })
}
