package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const defaultLeaveTimeout = 5 * time.Minute

// ErrWorkloads means that leaving would delete workloads from the member. Its error lists them.
var ErrWorkloads = clusters.ErrWorkloads

// LeaveOptions are the input of [Leave]. The zero value will do.
type LeaveOptions struct {
	// Namespace holds the agent, and defaults to karmada-system.
	Namespace string
	// DeleteWorkloads agrees that what Karmada has propagated to the member is deleted.
	DeleteWorkloads bool
	// MemberOnly removes the agent without asking the control plane, for one that
	// is gone or no longer accepts the agent. The workloads and the Cluster stay.
	MemberOnly bool
	// Timeout bounds the whole task, and defaults to five minutes.
	Timeout time.Duration
	// Progress, if set, is told what the task is waiting for.
	Progress func(message string)
}

// Leave returns the task [LeaveTask], which does nothing until it is run. It
// keeps to Karmada's order: the member's Works, while the agent can still act on
// them; its Cluster; and then the agent's objects on the member, whoever made
// them. Namespaces stay. It can be run again after a failure, or a success.
//
// An agent cannot remove its own rights on the control plane; rbac.RemoveAgents does.
func Leave(opts LeaveOptions) workflow.Task {
	problems := []error{dnslabel.CheckOptional("namespace", opts.Namespace)}
	if opts.Timeout = cmp.Or(opts.Timeout, defaultLeaveTimeout); opts.Timeout < 0 {
		problems = append(problems, fmt.Errorf("timeout: %s is negative", opts.Timeout))
	}
	if opts.MemberOnly && opts.DeleteWorkloads {
		problems = append(problems, errors.New("workloads are deleted through the control plane, so not in a removal from the member only"))
	}
	if err := errors.Join(problems...); err != nil {
		return workflow.Invalid(LeaveTask, err)
	}
	return workflow.Func(LeaveTask, opts.run)
}

func (l LeaveOptions) run(ctx context.Context, step *workflow.Step) error {
	ctx, cancel := context.WithTimeout(ctx, l.Timeout)
	defer cancel()
	live, err := Read(ctx, step.Client, l.Namespace)
	if err != nil {
		return err
	}
	switch {
	case l.MemberOnly:
	case live.CredentialsErr == nil:
		err = l.unregister(ctx, step, live)
	case live.Deployment != nil || live.hasSecret:
		err = live.CredentialsErr
	}
	pushed := errors.Is(err, errPushed)
	if err != nil && !pushed {
		return err
	}

	// Removal goes from last to first. The Deployment and the Secret hold the names that a second run needs.
	o := live.Options
	o.Image = cmp.Or(o.Image, "none")
	tasks := []workflow.Task{workflow.Objects("agent-secret", secret(o.Namespace, karmada.AgentSecret)), o.rbacTask(), o.deploymentTask("")}
	if rbac.ValidateClusterName(o.ClusterName) == nil && !pushed {
		tasks = append(tasks, o.registrationTask())
	}
	_, err = step.Remove(ctx, tasks, workflow.All())
	return err
}

// registrationTask declares, for removal, what the agent makes on the member so that the control plane can reach it.
func (o Options) registrationTask() workflow.Task {
	const impersonator = "karmada-impersonator"
	namespace, account := cmp.Or(o.ClusterNamespace, karmada.ClusterNamespace), "karmada-"+o.ClusterName
	objs := append(clusterAdmin("karmada-controller-manager:"+account, namespace, account), secret(namespace, account))
	if account != impersonator {
		objs = append(append(objs, clusterAdmin(impersonator, namespace, impersonator)...), secret(namespace, impersonator))
	}
	return workflow.Objects("agent-registration", objs...)
}

func secret(namespace, name string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
}
