package tokens

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Delete returns the task "delete-tokens", which deletes the tokens with these
// ids, whoever made them. A whole token stands for its id. A token that is
// already gone is reported as unchanged.
//
// The server goes on accepting a deleted token for about ten seconds.
func Delete(ids ...string) workflow.Task {
	const name = "delete-tokens"
	var (
		secrets  []workflow.Object
		problems []error
	)
	for i, text := range ids {
		if id, err := parseID(text); err != nil {
			problems = append(problems, fmt.Errorf("token %d of %d: %w", i+1, len(ids), err))
		} else {
			secrets = append(secrets, secretFor(id))
		}
	}
	if len(problems) > 0 {
		return workflow.Invalid(name, errors.Join(problems...))
	}
	// A removal goes backwards, and people expect the order that they gave.
	slices.Reverse(secrets)
	declared := []workflow.Task{workflow.Objects(name, secrets...)}
	return workflow.Func(name, func(ctx context.Context, step *workflow.Step) error {
		_, err := step.Remove(ctx, declared, workflow.All())
		return err
	}).WithPermissions(secretPermission("get"), secretPermission("delete"))
}

// Prune returns the task "prune-tokens", which deletes the expired tokens,
// whoever made them, as the tokencleaner controller would. karmada-operator
// does not run that controller.
func Prune() workflow.Task {
	return workflow.Func("prune-tokens", func(ctx context.Context, step *workflow.Step) error {
		secrets, err := listSecrets(ctx, step.Client)
		if err != nil {
			return err
		}
		return prune(ctx, step, secrets, func(s Stored) string { return expired(s, time.Now()) })
	}).WithPermissions(secretPermission("list"), secretPermission("delete"))
}

func expired(s Stored, now time.Time) string {
	if s.Expired(now) {
		return "expired"
	}
	return ""
}

// prune deletes each token for which why gives a reason.
func prune(ctx context.Context, step *workflow.Step, secrets []*corev1.Secret, why func(Stored) string) error {
	for _, secret := range secrets {
		reason := why(FromSecret(secret))
		if reason == "" || secret.DeletionTimestamp != nil {
			continue
		}
		ref, deleted := secretRef(secret.Name), true
		err := workflow.Do(ctx, "delete", ref, func() error {
			if step.DryRun {
				return nil
			}
			// Someone may have renewed the token since it was listed.
			asListed := &metav1.Preconditions{UID: &secret.UID, ResourceVersion: &secret.ResourceVersion}
			err := step.Client.CoreV1().Secrets(ref.Namespace).Delete(ctx, ref.Name, metav1.DeleteOptions{Preconditions: asListed})
			if deleted = !apierrors.IsConflict(err); !deleted || apierrors.IsNotFound(err) {
				return nil
			}
			return err
		})
		if err != nil {
			return err
		}
		if deleted {
			step.Record(workflow.Entry{Ref: ref, Action: workflow.Deleted, Note: reason})
		}
	}
	return nil
}
