package bootstrap

import (
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Remove undoes [Ensure] in reverse order, tokens and invitations first. It takes
// what this library created and reports the rest as kept. With [workflow.All] it
// also takes the bootstrap objects and the Karmada tokens that others made.
//
// Agents keep their own rights. While any has them, the RBAC for renewal and the policy that
// restricts agents stay too, unless workflow.All is given. The choices are forgotten with
// their objects. The zero Config will do, except that a token in no group
// of Karmada's is taken only if cfg has it, and so are user roles that others made.
func Remove(ctx context.Context, client kubernetes.Interface, cfg Config, opts ...workflow.Option) (workflow.Report, error) {
	// What else cfg names plays no part, and so need not be valid.
	cfg = Config{Tokens: cfg.Tokens, Standing: cfg.Standing, UserRoles: cfg.UserRoles}.withAnyAddress()
	return workflow.Remove(ctx, client, cfg.recipe(removing), opts...)
}

// RemovePermissions returns what a caller outside system:masters needs for [Remove].
func RemovePermissions() []workflow.Permission {
	// The zero Config is valid.
	needs, _ := workflow.Permissions(Config{}.withAnyAddress().recipe(removing))
	// A removal marks the record, and makes nothing else.
	return slices.DeleteFunc(needs, func(p workflow.Permission) bool {
		writes := p.Verb == "create" || p.Verb == "update" || p.Verb == "bind" || p.Verb == "escalate"
		return writes && !slices.Contains(choices.Permissions(), p) && p.Resource != "subjectaccessreviews"
	})
}

// userRolesRemoval takes and mentions only our own, unless c asks for these roles: they are no bootstrap objects.
func (c Config) userRolesRemoval() []workflow.Task {
	if c.UserRoles != nil {
		return c.userRoles()
	}
	const name = "user-roles"
	var objs []workflow.Object
	for _, task := range rbac.UserRoles(rbac.UserRoleOptions{}) {
		// The zero options are valid.
		declared, _ := task.Objects()
		objs = append(objs, declared...)
	}
	return []workflow.Task{workflow.Objects(name, objs...).WithRemoval(func(ctx context.Context, step *workflow.Step) error {
		// A run of its own does not inherit workflow.All.
		preview, err := workflow.Remove(ctx, step.Client, []workflow.Task{workflow.Objects(name, objs...)}, workflow.DryRun(), workflow.Owner(step.Labels[workflow.OwnerLabel]))
		if apierrors.IsForbidden(err) {
			step.Warnf("cannot look for the user roles: %v", errors.Unwrap(err))
			return nil
		}
		ours := slices.DeleteFunc(slices.Clone(objs), func(obj workflow.Object) bool {
			return !slices.ContainsFunc(preview.Entries, func(e workflow.Entry) bool {
				return e.Changed() && e.Name == obj.GetName() && e.Kind == obj.GetObjectKind().GroupVersionKind().Kind
			})
		})
		if err == nil {
			_, err = step.Remove(ctx, []workflow.Task{workflow.Objects(name, ours...)})
		}
		return err
	})}
}

func (c Config) tokensRemoval() workflow.Task {
	var needs []workflow.Permission
	for _, resource := range []string{"secrets", "configmaps"} {
		for _, verb := range []string{"get", "list", "delete"} {
			needs = append(needs, workflow.Permission{Verb: verb, Resource: resource, Namespace: metav1.NamespaceSystem})
		}
	}
	return workflow.Objects(tokensTask).WithRemoval(c.removeTokens).WithPermissions(needs...)
}

const tokensTask = "tokens"

// declares reports whether the token is one that Ensure makes for c.
func (c Config) declares(token tokens.Stored) bool {
	return slices.ContainsFunc(c.Tokens, func(spec tokens.Spec) bool { return spec.Token.ID() == token.ID }) ||
		c.Standing != nil && c.Standing.Task().Name() == tokens.StandingTaskPrefix+token.Labels[tokens.StandingLabel]
}

func (c Config) removeTokens(ctx context.Context, step *workflow.Step) error {
	stored, err := tokens.List(ctx, step.Client)
	if err != nil {
		return err
	}
	var secrets []workflow.Object
	foreign := map[string]bool{}
	for _, token := range stored {
		meta := metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: bootstraputil.BootstrapTokenSecretName(token.ID)}
		forKarmada := slices.ContainsFunc(token.Groups, func(group string) bool { return strings.HasPrefix(group, karmada.TokenGroupPrefix) })
		if forKarmada || c.declares(token) {
			secrets = append(secrets, &corev1.Secret{ObjectMeta: meta})
			continue
		}
		foreign[token.Labels[tokens.StandingLabel]] = true
		ref := workflow.Ref{Resource: "secrets", Kind: "Secret", Namespace: meta.Namespace, Name: meta.Name}
		step.Record(workflow.Entry{Ref: ref, Action: workflow.Kept, Note: "not a Karmada token"})
	}
	if _, err := step.Remove(ctx, []workflow.Task{workflow.Objects(tokensTask, secrets...)}); err != nil {
		return err
	}

	var ledgers *corev1.ConfigMapList
	err = workflow.Do(ctx, "list", workflow.Ref{Resource: "configmaps", Namespace: metav1.NamespaceSystem}, func() (err error) {
		ledgers, err = request.Once(step.Client).CoreV1().ConfigMaps(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: tokens.StandingLabel})
		return err
	})
	if err != nil {
		return err
	}
	var objs []workflow.Object
	for i, ledger := range ledgers.Items {
		if !foreign[ledger.Labels[tokens.StandingLabel]] {
			objs = append(objs, &ledgers.Items[i])
		}
	}
	_, err = step.Remove(ctx, []workflow.Task{workflow.Objects("standing-tokens", objs...)})
	return err
}
