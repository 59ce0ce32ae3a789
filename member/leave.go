package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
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

// Leave returns the task "leave", which does nothing until it is run. It
// keeps to Karmada's order: the member's Works, while the agent can still act on
// them; its Cluster; and then the agent's objects on the member. Namespaces stay,
// and so does whatever another agent or control plane uses too. It refuses another
// installer's agent. It can be run again after a failure, or a success.
//
// An agent cannot remove its own rights on the control plane; fleet.Prune does.
func Leave(opts LeaveOptions) workflow.Task {
	problems := []error{dnslabel.CheckOptional("namespace", opts.Namespace)}
	opts.Timeout = cmp.Or(opts.Timeout, defaultLeaveTimeout)
	if opts.Timeout < 0 {
		problems = append(problems, fmt.Errorf("timeout: %s is negative", opts.Timeout))
	}
	if opts.MemberOnly && opts.DeleteWorkloads {
		problems = append(problems, errors.New("workloads are deleted through the control plane, so not in a removal from the member only"))
	}
	if err := errors.Join(problems...); err != nil {
		return workflow.Invalid("leave", err)
	}
	return workflow.Func("leave", opts.run)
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
	groups, err := live.removable(ctx)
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
		namespace := live.Options.Namespace
		return patch(ctx, step, step.Client.CoreV1().Secrets(namespace), agentSecret(namespace),
			"the agent's key is removed, and the other keys stay", `{"data": {"`+karmada.AgentSecret+`": null, `+dropPreviousKeys+`}}`)
	}
	return groups.secret.remove(ctx, step)
}

// group is objects on the member that go or stay together.
type group struct {
	objs []workflow.Object
	// kept, if set, says why they stay.
	kept string
}

func (g group) remove(ctx context.Context, step *workflow.Step) error {
	tasks := []workflow.Task{workflow.Objects("leave", g.objs...)}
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

// agentGroups are an agent's objects. The agent itself makes account and impersonator, so that the control plane can reach the member.
type agentGroups struct{ secret, serviceAccount, role, deployment, account, impersonator group }

const (
	// impersonator names an account, a role and a binding that all of a member's control planes share.
	impersonator = "karmada-impersonator"
	// accountRolePrefix and an account's name make the name of its role and binding.
	accountRolePrefix = "karmada-controller-manager:"
)

// removable returns the agent's objects, and looks at who else made or uses each.
func (a Agent) removable(ctx context.Context) (agentGroups, error) {
	o := a.Options
	own := clusterAdmin(karmada.AgentName, o.Namespace, karmada.AgentServiceAccount)
	g := agentGroups{
		secret:         group{objs: []workflow.Object{agentSecret(o.Namespace)}},
		serviceAccount: group{objs: own[:1]},
		role:           group{objs: own[1:]},
		deployment:     group{objs: []workflow.Object{agentDeployment(o.Namespace)}},
	}
	if a.foreignSecret != nil {
		g.secret.kept = a.foreignSecret.Error()
	} else if a.Deployment == nil && a.CredentialsErr != nil {
		g.secret.kept = "it holds no agent's kubeconfig, and no agent mounts it"
	}
	namespace, account := o.clusterNamespace(), "karmada-"+o.ClusterName
	if rbac.ValidateClusterName(o.ClusterName) == nil {
		g.account = group{objs: append(clusterAdmin(accountRolePrefix+account, namespace, account), secret(namespace, account))}
		g.impersonator = group{objs: append(clusterAdmin(impersonator, namespace, impersonator), secret(namespace, impersonator))}
	}

	others, err := a.otherAgents(ctx)
	if err != nil {
		return g, err
	}
	for _, other := range others {
		pod := &other.Spec.Template.Spec
		uses := "the agent in " + api.Ref(other).String() + " uses it too"
		g.impersonator.kept = uses
		if argumentsOf(pod).value(flagClusterName) == o.ClusterName {
			g.account.kept = uses
		}
		if other.Namespace == o.Namespace && pod.ServiceAccountName == karmada.AgentServiceAccount {
			g.serviceAccount.kept = uses
		}
	}
	err = api.List(ctx, a.client, "", metav1.ListOptions{}, func(binding *rbacv1.ClusterRoleBinding) {
		switch {
		case binding.Name == karmada.AgentName:
			if claim := bindingClaim(binding, others); claim != "" {
				g.role.kept = "the binding " + claim
			}
		case !strings.HasPrefix(binding.Name, accountRolePrefix):
		case binding.Name != accountRolePrefix+account:
			g.impersonator.kept = "another control plane uses it too, as " + api.Ref(binding).String() + " shows"
		case madeByKarmadactl(binding):
			g.account.kept = "`karmadactl join` made it, so a control plane in Push mode may use it"
			g.impersonator.kept = g.account.kept
		}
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

const concurrentDeletes = 16

// errPushed is no failure: the control plane reaches this cluster by itself, with the accounts that an agent also makes.
var errPushed = errors.New("the cluster is a member in Push mode")

// unregister does the control plane's part of leaving, as the agent.
func (l LeaveOptions) unregister(ctx context.Context, step *workflow.Step, live Agent, sharesImpersonator bool) error {
	// This also outlasts the moment in which a restarting server refuses everyone.
	creds, err := live.Credentials.Verify(ctx)
	if err != nil {
		return err
	}
	controlPlane, err := creds.Client()
	if err != nil {
		return err
	}
	name := creds.ClusterName
	ref := clusters.Ref(name)
	cluster, err := clusters.Get(ctx, controlPlane, name)
	switch {
	case apierrors.IsForbidden(err) && len(creds.Lacks) > 0:
		step.Warnf("the agent's rights were removed, so whatever the control plane still has of %s, and the member's workloads, stay", name)
		return nil
	case err != nil:
		return err
	case cluster == nil:
		step.Record(workflow.Entry{Ref: ref, Action: workflow.Unchanged})
		return nil
	case cluster.Spec.ID == live.ID && cluster.Spec.SyncMode != karmada.PullMode:
		step.Record(workflow.Entry{Ref: ref, Action: workflow.Kept, Note: "it is in Push mode, so its accounts on the member stay too"})
		return errPushed
	case cluster.Spec.ID != live.ID:
		step.Record(workflow.Entry{Ref: ref, Action: workflow.Kept, Note: "it is not this agent's"})
		return nil
	}

	// The agent's rights to its Works go with the Cluster, so they are deleted first.
	if cluster.DeletionTimestamp == nil {
		if err := l.deleteWorks(ctx, step, controlPlane, cluster, sharesImpersonator); err != nil {
			return err
		}
	}
	if !step.DryRun {
		if err := clusters.Delete(ctx, controlPlane, name, cluster.UID); err != nil {
			return err
		}
		tell(l.Progress, "waiting for Karmada to delete the Cluster %s", name)
		err := request.Poll(ctx, l.Timeout, func(ctx context.Context) error {
			now, err := clusters.Get(ctx, controlPlane, name)
			if now != nil && now.UID == cluster.UID {
				return fmt.Errorf("the Cluster %s still has the finalizers %q; karmada-controller-manager and karmada-scheduler must be running", name, now.Finalizers)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	step.Record(workflow.Entry{Ref: ref, Action: workflow.Deleted})
	return nil
}

// deleteWorks deletes the member's Works, and waits for the agent to act on them.
func (l LeaveOptions) deleteWorks(ctx context.Context, step *workflow.Step, controlPlane kubernetes.Interface, cluster *clusters.Cluster, sharesImpersonator bool) error {
	// The impersonator's role and binding come from Works.
	shared := func(kind, name string) bool {
		return sharesImpersonator && name == impersonator && strings.HasPrefix(kind, "ClusterRole")
	}
	deleted := map[types.UID]bool{}
	deleteAll := func(ctx context.Context, works []clusters.Work) error {
		if err := clusters.MarkForeign(ctx, step.Client, works, shared); err != nil {
			return err
		}
		if err := clusters.RefuseWorkloads(cluster.Name, clusters.Workloads(works...)); err != nil && !l.DeleteWorkloads {
			return err
		}
		if cluster.Ready().Status != metav1.ConditionTrue {
			return fmt.Errorf("%w, and only a working agent can finish the deletion of its %d Works", ErrNotReady, len(works))
		}
		// The agent lets a Work go with an update, so it would delete the workloads and never finish.
		if err := clusters.TryWork(ctx, controlPlane, works[0].Namespace); errors.Is(err, clusters.ErrWebhook) {
			return fmt.Errorf("%w; %s", err, clusters.WebhookFix(err))
		}
		fresh := slices.DeleteFunc(slices.Clone(works), func(work clusters.Work) bool { return deleted[work.UID] })
		if !step.DryRun {
			if err := clusters.Spare(ctx, controlPlane, works); err != nil || len(fresh) == 0 {
				return err
			}
			var group errgroup.Group
			group.SetLimit(concurrentDeletes)
			for _, work := range fresh {
				group.Go(func() error { return clusters.DeleteWork(ctx, controlPlane, work) })
			}
			if err := group.Wait(); err != nil {
				return err
			}
			tell(l.Progress, "waiting for the agent to finish the deletion of %d Works", len(works))
		}
		for _, work := range fresh {
			deleted[work.UID] = true
			step.Record(workflow.Entry{Ref: work.Ref(), Action: workflow.Deleted, Note: strings.Join(clusters.Workloads(work), ", ")})
		}
		return nil
	}
	// Each pass checks again, since the control plane may propagate more meanwhile.
	return request.Poll(ctx, l.Timeout, func(ctx context.Context) error {
		works, err := clusters.Works(ctx, controlPlane, cluster.Name)
		if err != nil || len(works) == 0 {
			return request.Stop(err)
		}
		if err := deleteAll(ctx, works); err != nil || step.DryRun {
			return request.Stop(err)
		}
		return fmt.Errorf("the agent has not finished the deletion of %d Works, such as %s; its log says why", len(works), works[0].Name)
	})
}
