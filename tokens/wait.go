package tokens

import (
	"context"
	"errors"
	"fmt"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// ErrNotAccepted is what [WaitAccepted] wraps when it gives up.
var ErrNotAccepted = errors.New("the server does not accept token")

// WaitAccepted returns a task that, once run, waits until the
// server authenticates the token. In a dry run it does nothing.
func WaitAccepted(token Token, timeout time.Duration) workflow.Task {
	ref := workflow.Ref{Group: authenticationv1.GroupName, Resource: "tokenreviews", Kind: "TokenReview"}
	return workflow.Func(WaitAcceptedTask, func(ctx context.Context, step *workflow.Step) error {
		if step.DryRun {
			return nil
		}
		return request.Poll(ctx, timeout, func(ctx context.Context) error {
			var answer *authenticationv1.TokenReview
			err := workflow.Do(ctx, "create", ref, func() (err error) {
				review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token.Reveal()}}
				answer, err = step.Client.AuthenticationV1().TokenReviews().Create(ctx, review, metav1.CreateOptions{})
				return err
			})
			if err == nil && !answer.Status.Authenticated {
				return fmt.Errorf("%w %s; check that kube-apiserver runs with --enable-bootstrap-token-auth", ErrNotAccepted, token.id)
			}
			return request.Stop(err)
		})
	}).WithPermissions(workflow.Permission{Verb: "create", Group: ref.Group, Resource: ref.Resource})
}
