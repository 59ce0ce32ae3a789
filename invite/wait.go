package invite

import (
	"context"
	"errors"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// readiness returns the tasks that wait until the command would work. The approver binds the agent's rights later.
func readiness(command bootstrap.Command, timeout time.Duration) []workflow.Task {
	rights := []workflow.Task{rbac.PostInvitedCSRs()}
	token := []workflow.Task{tokens.WaitAccepted(command.Token, timeout)}
	if !command.NoDiscovery {
		rights, token = append(rights, rbac.AnonymousRead()), append(token, clusterinfo.WaitForSignature(command.Token, timeout))
	}
	return append([]workflow.Task{rbac.WaitInForce(timeout, rights...)}, token...)
}

// wait waits for the last invitation, whose token was written after all the others'.
func (c *creation) wait(ctx context.Context, step *workflow.Step) error {
	if c.Wait == 0 {
		return nil
	}
	command := c.invitations[len(c.names)-1].Command

	// A token that someone has cancelled will never be accepted, and that is not the server's fault.
	waiting, stop := context.WithCancelCause(ctx)
	var lookout sync.WaitGroup
	lookout.Go(func() {
		if awaitDeletion(waiting, step.Client, tokenRef(command.Token.ID())) {
			stop(superseded(command.ClusterName))
		}
	})
	_, err := step.Run(waiting, readiness(command, c.Wait))
	stop(nil)
	lookout.Wait()
	if cause := context.Cause(waiting); errors.Is(cause, ErrSuperseded) {
		return cause
	}
	return err
}

// awaitDeletion returns true once the Secret is gone, and false when ctx ends.
func awaitDeletion(ctx context.Context, client kubernetes.Interface, ref workflow.Ref) bool {
	for {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(500 * time.Millisecond):
		}
		if _, err := client.CoreV1().Secrets(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			return true
		}
	}
}
