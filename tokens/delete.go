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
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Delete returns a task that, once run, deletes the tokens with these
// ids, whoever made them. A whole token stands for its id. A token that is
// already gone is reported as unchanged; see [DeleteExisting].
//
// The server goes on accepting a deleted token for about ten seconds.
func Delete(ids ...string) workflow.Task { return deletion(ids, false) }

// DeleteExisting is [Delete], but the task fails, once it has deleted the others,
// if a token was not there. The error satisfies apierrors.IsNotFound.
func DeleteExisting(ids ...string) workflow.Task { return deletion(ids, true) }

func deletion(ids []string, mustExist bool) workflow.Task {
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
		return workflow.Invalid(DeleteTask, errors.Join(problems...))
	}
	// A removal goes backwards, and people expect the order that they gave.
	slices.Reverse(secrets)
	declared := []workflow.Task{workflow.Objects(DeleteTask, secrets...)}
	return workflow.Func(DeleteTask, func(ctx context.Context, step *workflow.Step) error {
		report, err := step.Remove(ctx, declared, workflow.All())
		if err != nil || !mustExist {
			return err
		}
		var missing []error
		for _, e := range report.Entries {
			if !e.Changed() {
				missing = append(missing, apierrors.NewNotFound(corev1.Resource(e.Resource), e.Name))
			}
		}
		return errors.Join(missing...)
	}).WithPermissions(secretPermission("get"), secretPermission("delete"))
}

// discardTimeout bounds the work that goes on after a cancellation.
const discardTimeout = 10 * time.Second

// Discard takes back tokens that may have been stored and that nobody has seen, as
// when printing them failed. Such a token can only ever be a risk, so Discard goes
// on, for ten seconds, when ctx has ended. The report has the tokens that it deleted.
func Discard(ctx context.Context, client kubernetes.Interface, unseen ...Token) (workflow.Report, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), discardTimeout)
	defer cancel()
	ids := make([]string, len(unseen))
	for i, token := range unseen {
		ids[i] = token.id
	}
	report, err := workflow.Run(ctx, client, []workflow.Task{Delete(ids...)})
	report.Entries = slices.DeleteFunc(report.Entries, func(e workflow.Entry) bool { return !e.Changed() })
	for i := range report.Entries {
		report.Entries[i].Note = "unused, so deleted again"
	}
	if err != nil {
		return report, fmt.Errorf("an unused token may be left until it expires: %w", err)
	}
	return report, nil
}

// Prune returns a task that, once run, deletes the expired tokens,
// whoever made them, as the tokencleaner controller would. karmada-operator
// does not run that controller.
func Prune() workflow.Task {
	return workflow.Func(PruneTask, func(ctx context.Context, step *workflow.Step) error {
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
			err := request.Once(step.Client).CoreV1().Secrets(ref.Namespace).Delete(ctx, ref.Name, metav1.DeleteOptions{Preconditions: asListed})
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
