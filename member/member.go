// Package member holds the tasks for a member cluster. Run them with
// workflow.Run and the member's client; they reach the control plane with the
// agent's own credentials.
//
//   - [Join] goes from a token to a Ready member.
//   - [Deploy] installs, upgrades or adopts the agent, from a kubeconfig or the Secret that is there.
//   - [Renew] replaces the agent's certificate and CAs.
//   - [Leave] takes the member out of the control plane.
//
// [Tasks] declares the agent's objects for all of them, under the names that
// `karmadactl register` uses, and [Read] describes an agent that is there.
package member

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// The names of this package's tasks.
const (
	NamespaceTask  = "agent-namespace"
	RBACTask       = "agent-rbac"
	DeploymentTask = "agent-deployment"
	JoinTask       = "join"
	DeployTask     = "deploy"
	RenewTask      = "renew"
	LeaveTask      = "leave"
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
	// ErrUnfinished matches an error of [Join] that came after the credentials were stored.
	ErrUnfinished = errors.New("the agent's credentials are stored on the member, so finishing needs no new token")
)

func invalid(err error) error { return fmt.Errorf("%w: %w", workflow.ErrInvalid, err) }

// withTimeout extends a timeout of package join to the checks that come before its call. Zero leaves the default to that package.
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
