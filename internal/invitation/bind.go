package invitation

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/roles"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Bind gives the cluster's rights to the user who is admitted, and shuts the earlier one out.
// Karmada's user name is shut out only by a rejoin, since its member may have left in good order.
func Bind(ctx context.Context, step *workflow.Step, removed agentuser.Removed, user string, rejoins bool) error {
	cluster, _ := agentuser.Cluster(user)
	previous, err := rebind(ctx, step, cluster, user)
	if err != nil {
		return err
	}
	// Where the bindings do not show the earlier user, as after a crash just here, only Karmada's name could come back.
	previous = cmp.Or(previous, rbac.AgentUser(cluster))
	if previous != user && (rejoins || previous != rbac.AgentUser(cluster)) {
		if err := agentuser.Remember(ctx, step, previous); err != nil {
			return err
		}
	}
	return removed.Forget(ctx, step, cluster)
}

// rebind gives a cluster's rights to this user alone, and returns the user who had them, if
// another did. It creates no binding, so it cannot undo a removal that has overtaken it.
func rebind(ctx context.Context, step *workflow.Step, cluster, user string) (previous string, err error) {
	found, err := roles.SecretBindings(ctx, step.Client, cluster)
	if err != nil {
		return "", err
	}
	// The bindings of the Secret role are changed last, so they show whether all is done.
	deciding, secretBindings := agentuser.Deciding(cluster), found[cluster]
	stale := deciding[:]
	for _, namespace := range slices.Sorted(maps.Keys(secretBindings)) {
		if subjects := secretBindings[namespace]; !slices.Equal(subjects, agentuser.Subjects(user)) {
			previous = cmp.Or(previous, agentuser.Removed{cluster: {user}}.Holder(cluster, subjects))
			stale = append(stale, roles.Key{Namespace: namespace, Name: karmada.AgentRole(cluster) + karmada.SecretRoleSuffix})
		}
	}
	if len(secretBindings) > 0 && len(stale) == len(deciding) {
		return "", nil
	}
	for _, at := range stale {
		if err := setSubject(ctx, step, at, user); err != nil {
			return "", err
		}
	}
	return previous, nil
}

func setSubject(ctx context.Context, step *workflow.Step, at roles.Key, user string) error {
	// Marshal cannot fail on an API type.
	patch, _ := json.Marshal(map[string][]rbacv1.Subject{"subjects": agentuser.Subjects(user)})
	ref := api.Ref(roles.Grant(at.Namespace, at.Name, roles.User(user))[1])
	client := request.Once(step.Client).RbacV1()
	err := workflow.Do(ctx, "patch", ref, func() (err error) {
		switch {
		case step.DryRun:
		case at.Namespace == "":
			_, err = client.ClusterRoleBindings().Patch(ctx, at.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		default:
			_, err = client.RoleBindings(at.Namespace).Patch(ctx, at.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		}
		return err
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err == nil {
		step.Record(workflow.Entry{Ref: ref, Action: workflow.Updated, Note: "now for " + user})
	}
	return err
}
