package rbac

import (
	"context"
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func grants(role workflow.Object) bool {
	live, exists := role.(*rbacv1.ClusterRole)
	return exists && (len(live.Rules) > 0 || live.AggregationRule != nil)
}

// revoke empties the role, and reads it again.
func (t *transition) revoke(ctx context.Context) error {
	seen := t.role
	if !t.Mode.empty() {
		// It was read for other rules, so its entry does not tell whether to write.
		seen.Entry.Action = workflow.Updated
	}
	entry, err := t.pass.Put(ctx, t.emptyRole(), t.markInterrupted, &seen)
	if err == nil && entry.Action == workflow.Kept {
		err = t.replaceTakenOver(ctx, entry)
	}
	if err != nil || t.Mode.empty() && entry.Action == workflow.Unchanged || t.pass.DryRun {
		return err
	}
	if t.role, err = t.pass.Look(ctx, t.wantedRole(), t.markInterrupted); err == nil && grants(t.role.Live) {
		return choices.ErrStale
	}
	return err
}

// replaceTakenOver deals with a role that an admin has told installers not to update.
func (t *transition) replaceTakenOver(ctx context.Context, kept workflow.Entry) error {
	if t.Mode == Confined {
		if err := t.deleteBinding(ctx); err != nil {
			return err
		}
		return takenOver(kept, "mode confined")
	}
	if err := t.pass.Delete(ctx, request.Once(t.pass.Client).RbacV1().ClusterRoles(), kept.Ref, t.role.Live); err != nil {
		return err
	}
	_, err := t.pass.Put(ctx, t.emptyRole(), nil, nil)
	return err
}

// takenOver fails a run that would only report an object as kept: a choice must not be claimed and not hold.
func takenOver(e workflow.Entry, choice string) error {
	if e.Action != workflow.Kept {
		return nil
	}
	return fmt.Errorf("%s is not as %s needs it, and %s; remove that annotation", e.Ref, choice, e.Note)
}

func (t *transition) putRole(ctx context.Context) error {
	return t.checked(t.pass.Put(ctx, t.wantedRole(), t.markInterrupted, &t.role))
}

func (t *transition) putBinding(ctx context.Context) error {
	return t.checked(t.pass.Put(ctx, generatorRights(t.Mode)[1], nil, nil))
}

func (t *transition) checked(e workflow.Entry, err error) error {
	if err != nil || t.Mode == Wildcard {
		return err
	}
	return takenOver(e, "mode "+string(t.Mode))
}

func (t *transition) deleteBinding(ctx context.Context) error {
	bindings, ref := request.Once(t.pass.Client).RbacV1().ClusterRoleBindings(), rbacRef("ClusterRoleBinding", "", generatorRole)
	live, err := get(ctx, ref, bindings.Get)
	if err != nil || live == nil {
		return err
	}
	return t.pass.Delete(ctx, bindings, ref, live)
}

func getGeneratorRole(ctx context.Context, client kubernetes.Interface) (workflow.Object, error) {
	return get(ctx, rbacRef("ClusterRole", "", generatorRole), request.Once(client).RbacV1().ClusterRoles().Get)
}

// current ends a wait that another run has made pointless.
func (t *transition) current(ctx context.Context) error {
	live, err := getGeneratorRole(ctx, t.pass.Client)
	if err == nil && !t.role.Is(live) {
		return choices.ErrStale
	}
	return err
}

// awaitRevoked waits until the authorizer agrees that the generator cannot escalate.
func (t *transition) awaitRevoked(ctx context.Context) error {
	escalate := workflow.Permission{Verb: "escalate", Group: rbacv1.GroupName, Resource: "clusterroles"}
	return t.set().await(ctx, func(ctx context.Context) error {
		still, err := allowed(ctx, t.pass.Client, user(GeneratorUser), escalate)
		if still {
			return fmt.Errorf("%s may still escalate, so its policy stays; delete the other binding that names it", GeneratorUser)
		}
		return request.Stop(err)
	})
}
