// Package member holds the tasks for a member cluster. Run them with
// workflow.Run and the member's client; they reach the control plane with the
// agent's own credentials.
//
//   - [Join] goes from a token to a Ready member.
//   - [Deploy] installs, upgrades or adopts the agent, from a kubeconfig or the Secret that is there.
//   - [Renew] replaces the agent's certificate and CAs.
//   - [Leave] takes the member out of the control plane.
//
// With a client of the control plane's admin too, use fleet.Enroll, which does the first three as they are needed.
//
// [Tasks] declares the agent's objects for all of them, under the names that
// `karmadactl register` uses, and [Read] describes an agent that is there.
package member

import (
	"context"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// The names of the tasks that [Tasks] returns, for workflow.Skip.
const (
	NamespaceTask  = "agent-namespace"
	RBACTask       = "agent-rbac"
	DeploymentTask = "agent-deployment"
)

// An error from this package may match these, or those of package join, so that a program can name its own cure.
var (
	// ErrNoImage means that there is no agent yet, and no image was given for one.
	ErrNoImage = errors.New("image: missing: a new agent needs one, of the control plane's Karmada version")
	// ErrNoCredentials means that the agent's Secret is missing, or holds no agent's kubeconfig.
	ErrNoCredentials = errors.New("the agent has no credentials")
	// ErrOtherNamespace means that the member has an agent, but not in the namespace that was given.
	ErrOtherNamespace = errors.New("the agent is in another namespace")
	// ErrOtherAgent means that the member's agent has another name or another control plane.
	ErrOtherAgent = errors.New("this cluster already has another agent")
	// ErrForeignAgent means that Helm or another tool owns the agent, which is therefore not changed.
	ErrForeignAgent = errors.New("the agent belongs to another installer")
	// ErrNotPrepared means that the control plane lacks rights or namespaces that the agent needs.
	ErrNotPrepared = errors.New("the control plane is not prepared for this agent")
	// ErrRebuilt means that the Cluster of the agent's name has another cluster's ID.
	ErrRebuilt = errors.New("the name belongs to another cluster, or to this one before it was rebuilt")
	// ErrClusterChanged means that the agent would have to update its Cluster, and may not.
	ErrClusterChanged = errors.New("the agent may not update its Cluster")
	// ErrWouldUpload means that the agent's defaults would give the control plane credentials
	// for the member that its Cluster does not hold. [Deploy] mends that.
	ErrWouldUpload = errors.New("the agent uploads credentials for the member that its Cluster does not hold")
	// ErrNotReady means that the wait for a Ready Cluster failed, or that the member must be Ready and is not.
	ErrNotReady = errors.New("the member is not Ready")
	// ErrJoined matches an error of [Join] on a cluster that had already joined.
	ErrJoined = errors.New("this cluster has already joined under that name, so the token was not used")
	// ErrReverted means that a change failed, and was taken back.
	ErrReverted = errors.New("the agent was put back as it was")
	// ErrUnfinished matches an error of [Join] that came after the credentials were stored.
	ErrUnfinished = errors.New("the agent's credentials are stored on the member, so finishing needs no new token")
)

func invalid(err error) error { return fmt.Errorf("%w: %w", workflow.ErrInvalid, err) }

// withTimeout makes a timeout of package join cover our checks before the call too. Zero leaves the default to that package.
func withTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout <= 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, timeout)
}

// tell calls an optional Progress function.
func tell(progress func(string), format string, args ...any) {
	if progress != nil {
		progress(fmt.Sprintf(format, args...))
	}
}

func checkWait(wait time.Duration) error {
	if wait < 0 {
		return fmt.Errorf("wait: %s is negative", wait)
	}
	return nil
}

// named returns the metadata of an object that is only referred to.
func named(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name}
}

// agentDeployment and agentSecret stand for those objects in a namespace, by their names alone.
func agentDeployment(namespace string) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: named(namespace, karmada.AgentName)}
}

func agentSecret(namespace string) *corev1.Secret { return secret(namespace, karmada.AgentSecret) }

func secret(namespace, name string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: named(namespace, name)}
}

// patch sends a JSON merge patch, unless this is a dry run, and reports the object as updated.
func patch[T workflow.Object](ctx context.Context, step *workflow.Step, client patcher[T], obj T, note, body string) error {
	ref := api.Ref(obj)
	if !step.DryRun {
		err := workflow.Do(ctx, "patch", ref, func() error {
			_, err := client.Patch(ctx, ref.Name, types.MergePatchType, []byte(body), metav1.PatchOptions{})
			return err
		})
		if err != nil {
			return err
		}
	}
	step.Record(workflow.Entry{Ref: ref, Action: workflow.Updated, Note: note})
	return nil
}

type patcher[T any] interface {
	Patch(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (T, error)
}
