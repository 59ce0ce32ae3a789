package bootstrap

import (
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const userRolesTask, tokensTask = "user-roles", "tokens"

// Remove is workflow.Remove of [Tasks], but for the task agents. It goes in reverse order, tokens and
// invitations first. It takes what this library created for cfg's Owner, and reports the rest as
// kept. With [workflow.All] it also takes the bootstrap objects and the Karmada tokens that others made.
//
// Agents keep their own rights. While any has them, the RBAC for renewal and the policy that
// restricts agents stay too, unless workflow.All is given. The choices are forgotten with
// their objects. A Config with the Owner alone will do, except that a token in no group
// of Karmada's is taken only if cfg has it, and so are user roles that others made.
func Remove(ctx context.Context, client kubernetes.Interface, cfg Config, opts ...workflow.Option) (workflow.Report, error) {
	return workflow.Remove(ctx, client, cfg.removalTasks(), opts...)
}

// removalTasks leaves out what plays no part in a removal, so that need not be valid.
func (c Config) removalTasks() []workflow.Task {
	return Tasks(Config{ClusterInfo: &clusterinfo.Options{}, Tokens: c.Tokens, Standing: c.Standing, UserRoles: c.UserRoles, Labels: c.ObjectLabels()})
}

// RemovePermissions returns what a caller outside system:masters needs for [Remove].
func RemovePermissions() []workflow.Permission {
	// The zero Config is valid.
	needs, _ := workflow.Permissions(Config{}.removalTasks())
	// A removal marks the record, and makes nothing else.
	return slices.DeleteFunc(needs, func(p workflow.Permission) bool {
		writes := slices.Contains([]string{"create", "update", "bind", "escalate"}, p.Verb)
		return writes && !slices.Contains(choices.Permissions(), p) && p.Resource != "subjectaccessreviews"
	})
}

// removalOnly returns a task that does nothing in a run, and may delete the objects of others in a removal.
func removalOnly(name string, remove stepFunc, others ...workflow.Task) workflow.Task {
	// Only valid tasks are given.
	needs, _ := workflow.Permissions(others)
	needs = slices.DeleteFunc(needs, func(p workflow.Permission) bool { return p.Verb != "get" && p.Verb != "delete" })
	return silent(name, nothing, remove).WithPermissions(needs...)
}

// invitationsRemoval takes the binding that the first invitation makes.
func invitationsRemoval() workflow.Task {
	binding := rbac.PostInvitedCSRs()
	return removalOnly(binding.Name(), removing(binding), binding)
}

// userRolesRemoval takes and mentions only our own, even with workflow.All: they are no bootstrap objects.
func userRolesRemoval() workflow.Task {
	var each []workflow.Task
	for _, task := range rbac.UserRoles(rbac.UserRoleOptions{}) {
		// The zero options are valid.
		objs, _ := task.Objects()
		for _, obj := range objs {
			each = append(each, workflow.Objects(userRolesTask, obj))
		}
	}
	return removalOnly(userRolesTask, func(ctx context.Context, step *workflow.Step) error {
		var ours []workflow.Task
		for _, task := range each {
			// A run of its own does not inherit workflow.All.
			preview, err := workflow.Remove(ctx, step.Client, []workflow.Task{task.WithLabels(step.Labels)}, workflow.DryRun())
			if err != nil {
				return err
			}
			if preview.Changed() {
				ours = append(ours, task)
			}
		}
		return removing(ours...)(ctx, step)
	}, each...)
}

// tokensRemoval takes the Karmada tokens that have no task in c: those of earlier runs, of [Issue] and of invitations.
func (c Config) tokensRemoval() workflow.Task {
	remove := func(ctx context.Context, step *workflow.Step) error {
		stored, err := tokens.List(ctx, step.Client)
		if err != nil {
			return err
		}
		var objs []workflow.Object
		// leave has the names of the standing tokens whose ConfigMaps are not for this task.
		leave := map[string]bool{}
		if c.Standing != nil {
			leave[strings.TrimPrefix(c.Standing.Task().Name(), tokens.StandingTaskPrefix)] = true
		}
		own := maps.Clone(leave)
		for _, token := range stored {
			secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: bootstraputil.BootstrapTokenSecretName(token.ID)}}
			standing := token.Labels[tokens.StandingLabel]
			switch {
			case own[standing], slices.ContainsFunc(c.Tokens, func(spec tokens.Spec) bool { return spec.Token.ID() == token.ID }):
			case slices.ContainsFunc(token.Groups, func(group string) bool { return strings.HasPrefix(group, karmada.TokenGroupPrefix) }):
				objs = append(objs, secret)
			default:
				leave[standing] = true
				step.Record(workflow.Entry{Ref: api.Ref(secret), Action: workflow.Kept, Note: "not a Karmada token"})
			}
		}
		if err := removing(workflow.Objects(tokensTask, objs...))(ctx, step); err != nil {
			return err
		}
		objs = nil
		err = api.List(ctx, step.Client, metav1.NamespaceSystem, metav1.ListOptions{LabelSelector: tokens.StandingLabel}, func(ledger *corev1.ConfigMap) {
			if !leave[ledger.Labels[tokens.StandingLabel]] {
				objs = append(objs, ledger)
			}
		})
		if err != nil {
			return err
		}
		return removing(workflow.Objects(tokensTask, objs...))(ctx, step)
	}
	return silent(tokensTask, nothing, remove).
		WithPermissions(api.Needs[*corev1.Secret](metav1.NamespaceSystem, "", "get", "list", "delete")...).
		WithPermissions(api.Needs[*corev1.ConfigMap](metav1.NamespaceSystem, "", "get", "list", "delete")...)
}
