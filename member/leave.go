package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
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
// them; its Cluster; and then the agent's objects on the member. Namespaces stay,
// and so does whatever another agent or control plane uses too. It refuses another
// installer's agent. It can be run again after a failure, or a success.
//
// An agent cannot remove its own rights on the control plane; invite.Prune does.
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
	if live.Foreign != nil {
		return live.Foreign
	}
	groups, err := live.removable(ctx, step.Client)
	if err != nil {
		return err
	}
	switch {
	case l.MemberOnly:
	case live.CredentialsErr == nil:
		err = l.unregister(ctx, step, live, groups.impersonator.kept != "")
	case live.Deployment != nil || live.hasSecret && groups.secret.kept == "":
		err = live.CredentialsErr
	}
	if errors.Is(err, errPushed) {
		groups.account, groups.impersonator = group{}, group{}
	} else if err != nil {
		return err
	}

	// The Deployment and the Secret hold the names that a second run needs, so the accounts go first and the Secret last.
	for _, g := range []group{groups.impersonator, groups.account, groups.deployment, groups.role, groups.serviceAccount} {
		if err := g.remove(ctx, step); err != nil {
			return err
		}
	}
	if groups.secret.kept == "" && live.sharesSecret {
		return removeKey(ctx, step, live.Options.Namespace)
	}
	return groups.secret.remove(ctx, step)
}

// group is objects on the member that go or stay together.
type group struct {
	task string
	objs []workflow.Object
	// kept, if set, says why they stay.
	kept string
}

func (g group) remove(ctx context.Context, step *workflow.Step) error {
	if len(g.objs) == 0 {
		return nil
	}
	tasks := []workflow.Task{workflow.Objects(g.task, g.objs...)}
	if g.kept == "" {
		_, err := step.Remove(ctx, tasks, workflow.All())
		return err
	}
	preview, err := step.PreviewRemoval(ctx, tasks, workflow.All())
	for _, entry := range preview.Entries {
		if entry.Action == workflow.Deleted {
			step.Record(workflow.Entry{Ref: entry.Ref, Action: workflow.Kept, Note: g.kept})
		}
	}
	return err
}

// agentGroups are an agent's objects. It makes account and impersonator itself, so that the control plane can reach the member.
type agentGroups struct{ secret, serviceAccount, role, deployment, account, impersonator group }

const (
	// impersonator names an account, a role and a binding that all of a member's control planes share.
	impersonator = "karmada-impersonator"
	// accountRolePrefix and an account's name make the name of its role and binding.
	accountRolePrefix = "karmada-controller-manager:"
)

// removable returns the agent's objects, and looks at who else made or uses each.
func (a Agent) removable(ctx context.Context, client kubernetes.Interface) (agentGroups, error) {
	o := a.Options
	own := clusterAdmin(karmada.AgentName, o.Namespace, karmada.AgentServiceAccount)
	g := agentGroups{
		secret:         group{task: "agent-secret", objs: []workflow.Object{secret(o.Namespace, karmada.AgentSecret)}},
		serviceAccount: group{task: RBACTask, objs: own[:1]},
		role:           group{task: RBACTask, objs: own[1:]},
		deployment:     group{task: DeploymentTask, objs: []workflow.Object{&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: o.Namespace, Name: karmada.AgentName}}}},
	}
	if a.foreignSecret != nil {
		g.secret.kept = a.foreignSecret.Error()
	} else if a.Deployment == nil && a.CredentialsErr != nil {
		g.secret.kept = "it holds no agent's kubeconfig, and no agent mounts it"
	}
	namespace, account := cmp.Or(o.ClusterNamespace, karmada.ClusterNamespace), "karmada-"+o.ClusterName
	if rbac.ValidateClusterName(o.ClusterName) == nil {
		const task = "agent-registration"
		g.account = group{task: task, objs: append(clusterAdmin(accountRolePrefix+account, namespace, account), secret(namespace, account))}
		g.impersonator = group{task: task, objs: append(clusterAdmin(impersonator, namespace, impersonator), secret(namespace, impersonator))}
	}

	others, err := a.otherAgents(ctx, client)
	if err != nil {
		return g, err
	}
	for _, other := range others {
		pod := &other.Spec.Template.Spec
		uses := "the agent in " + deploymentRef(other.Namespace, other.Name).String() + " uses it too"
		g.impersonator.kept = uses
		if argumentsOf(agentContainer(pod)).value(flagClusterName) == o.ClusterName {
			g.account.kept = uses
		}
		if other.Namespace == o.Namespace && pod.ServiceAccountName == karmada.AgentServiceAccount {
			g.serviceAccount.kept = uses
		}
	}
	err = workflow.Do(ctx, "list", bindingRef(""), func() error {
		return request.EachItem(ctx, client.RbacV1().ClusterRoleBindings().List, func(item runtime.Object) {
			binding := item.(*rbacv1.ClusterRoleBinding)
			switch {
			case binding.Name == karmada.AgentName:
				if claim := bindingClaim(binding, others); claim != "" {
					g.role.kept = "the binding " + claim
				}
			case !strings.HasPrefix(binding.Name, accountRolePrefix):
			case binding.Name != accountRolePrefix+account:
				g.impersonator.kept = "another control plane uses it too, as " + bindingRef(binding.Name).String() + " shows"
			case madeByKarmadactl(binding):
				g.account.kept = "`karmadactl join` made it, so a control plane in Push mode may use it"
				g.impersonator.kept = g.account.kept
			}
		})
	})
	// A member with this name has the impersonator's account for its own.
	if account == impersonator {
		g.account.kept = g.impersonator.kept
	}
	return g, err
}

// madeByKarmadactl goes by the field manager, since an agent makes the very same object.
func madeByKarmadactl(obj metav1.Object) bool {
	return slices.ContainsFunc(obj.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return strings.HasPrefix(entry.Manager, "karmadactl") || strings.HasPrefix(entry.Manager, "kubectl-karmada")
	})
}

// removeKey takes the agent's kubeconfig out of a Secret that holds other people's keys too.
func removeKey(ctx context.Context, step *workflow.Step, namespace string) error {
	ref := secretRef(namespace, karmada.AgentSecret)
	if !step.DryRun {
		err := workflow.Do(ctx, "patch", ref, func() error {
			patch := fmt.Appendf(nil, `{"data": {%q: null}}`, karmada.AgentSecret)
			_, err := step.Client.CoreV1().Secrets(namespace).Patch(ctx, ref.Name, types.MergePatchType, patch, metav1.PatchOptions{})
			return err
		})
		if err != nil {
			return err
		}
	}
	step.Record(workflow.Entry{Ref: ref, Action: workflow.Updated, Note: "the agent's key is removed, and the other keys stay"})
	return nil
}

func secret(namespace, name string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
}
