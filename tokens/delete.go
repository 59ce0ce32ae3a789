package tokens

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Delete returns a task that, once run, deletes the tokens with these ids, whoever made them. A whole
// token stands for its id. A token that is not there is reported as unchanged, and is no failure.
//
// The server goes on accepting a deleted token for about ten seconds.
func Delete(ids ...string) workflow.Task {
	var (
		secrets  []workflow.Object
		problems []error
	)
	for i, text := range ids {
		id, err := parseID(text)
		if err != nil {
			problems = append(problems, fmt.Errorf("token %d of %d: %w", i+1, len(ids), err))
		}
		secrets = append(secrets, secretFor(id))
	}
	if len(problems) > 0 {
		return workflow.Invalid(DeleteTask, errors.Join(problems...))
	}
	// A removal goes backwards, and people expect the order that they gave.
	slices.Reverse(secrets)
	return workflow.Func(DeleteTask, func(ctx context.Context, step *workflow.Step) error {
		return remove(ctx, step, secrets, workflow.All())
	}).WithPermissions(secretPermissions("get", "delete")...)
}

// remove deletes objects by name, as the engine does.
func remove(ctx context.Context, step *workflow.Step, objs []workflow.Object, opts ...workflow.Option) error {
	_, err := step.Remove(ctx, []workflow.Task{workflow.Objects(DeleteTask, objs...)}, opts...)
	return err
}

// discardTimeout bounds the work that goes on after a cancellation.
const discardTimeout = 10 * time.Second

// Discard runs [Delete] for tokens that may have been stored and that nobody has seen, as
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
	}).WithPermissions(secretPermissions("list", "delete")...)
}

// prune deletes each listed token for which unwanted gives a reason.
func prune(ctx context.Context, step *workflow.Step, secrets []*corev1.Secret, unwanted func(Stored) string) error {
	for _, secret := range secrets {
		reason := unwanted(FromSecret(secret))
		if reason == "" || secret.DeletionTimestamp != nil {
			continue
		}
		var err error
		if !step.DryRun {
			err = api.Delete(ctx, step.Client, secret)
		}
		switch {
		case apierrors.IsConflict(err):
			// Someone has renewed the token since it was listed.
		case err != nil && !apierrors.IsNotFound(err):
			return err
		default:
			step.Record(workflow.Entry{Ref: api.Ref(secret), Action: workflow.Deleted, Note: reason})
		}
	}
	return nil
}

func expired(s Stored, now time.Time) string {
	if s.Expired(now) {
		return "expired"
	}
	return ""
}
