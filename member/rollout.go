package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// rollout follows a change of the agent. A Cluster stays Ready for a while after
// its agent has died, and an old pod keeps it Ready while a new one fails. So the
// proof is in the agent's two Leases: a new process leads, and has sent a heartbeat.
type rollout struct {
	controlPlane kubernetes.Interface
	// next is the agent as it will be. Its Deployment is still the one from before the change.
	next   Agent
	wait   time.Duration
	leases leases
}

// leases are the agent's on the control plane. One that does not exist is empty.
type leases struct{ leader, heartbeat coordinationv1.LeaseSpec }

// beginRollout reads the Leases before the agent is changed.
func beginRollout(ctx context.Context, controlPlane kubernetes.Interface, next Agent, wait time.Duration) (r rollout, err error) {
	r = rollout{controlPlane: controlPlane, next: next, wait: wait}
	if wait > 0 {
		r.leases, err = r.readLeases(ctx)
	}
	return r, err
}

func (r rollout) readLeases(ctx context.Context) (leases, error) {
	read := func(namespace, name string) (coordinationv1.LeaseSpec, error) {
		lease, err := api.Find[*coordinationv1.Lease](ctx, r.controlPlane, namespace, name)
		return ptr.Deref(lease, coordinationv1.Lease{}).Spec, err
	}
	name := r.next.Options.ClusterName
	leader, err := read(r.next.LeaseNamespace(), karmada.LeaderLeasePrefix+name)
	if err != nil {
		return leases{}, err
	}
	heartbeat, err := read(karmada.ClusterNamespace, name)
	return leases{leader, heartbeat}, err
}

// finish waits for the agent, if that was asked for, and says what will become of its certificate.
func (r rollout) finish(ctx context.Context, step *workflow.Step, progress func(string)) error {
	if step.DryRun {
		for _, warning := range r.next.Options.Warnings() {
			step.Warnf("%s", warning)
		}
		return nil
	}
	agent := r.next
	creds := agent.Credentials
	expires := fmt.Sprintf("the certificate of %s expires on %s", creds.User, creds.Expires.UTC().Format(time.RFC3339))
	switch problem, known := agent.Renewal(); {
	case problem != nil:
		step.Warnf("%s; %s", expires, problem)
	case creds.Unreviewed != "":
		tell(progress, "%s; whether the control plane approves renewals is unknown", expires)
	case !creds.MayRenew:
		step.Warnf("%s, and will not renew: the control plane lacks the bootstrap objects that approve renewals", expires)
	case !known:
		tell(progress, "%s; whether it renews is unknown: the image's tag does not tell its version", expires)
	default:
		tell(progress, "%s, and will renew", expires)
	}
	if err := r.await(ctx, progress); err != nil {
		return err
	}
	// A later enrollment must not go back to before this change.
	return agent.dropPrevious(ctx, step)
}

// await returns once the agent is Ready, or at once if no wait was asked for.
func (r rollout) await(ctx context.Context, progress func(string)) error {
	if r.wait == 0 {
		return nil
	}
	agent, last := r.next, ""
	err := request.Poll(ctx, r.wait, func(ctx context.Context) error {
		deployment, err := agent.getDeployment(ctx)
		if err != nil {
			return err
		}
		if deployment == nil {
			return request.Stop(errors.New("the agent's Deployment was deleted"))
		}
		agent.Deployment = deployment
		err = r.ready(ctx, deployment)
		if err == nil || ctx.Err() != nil {
			return err
		}
		for _, problem := range agent.PodProblems(ctx) {
			err = fmt.Errorf("%w; %w", err, problem)
		}
		if err.Error() != last {
			last = err.Error()
			tell(progress, "waiting: %s", last)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNotReady, err)
	}
	tell(progress, "cluster %s is Ready", agent.Options.ClusterName)
	return nil
}

// ready returns what is still missing.
func (r rollout) ready(ctx context.Context, deployment *appsv1.Deployment) error {
	restarted := r.next.Deployment == nil || !equality.Semantic.DeepEqual(r.next.Deployment.Spec.Template, deployment.Spec.Template)
	cluster, err := clusters.Get(ctx, r.controlPlane, r.next.Options.ClusterName)
	if err != nil {
		return err
	}
	now, err := r.readLeases(ctx)
	if err != nil {
		return err
	}
	old, elects := r.leases, now.leader.AcquireTime != nil && r.next.elects()
	switch status := deployment.Status; {
	case cluster == nil:
		return errors.New("the agent has not registered")
	case cluster.Spec.ID != r.next.ID:
		return request.Stop(ErrRebuilt)
	case status.ReadyReplicas > 0 && status.Replicas > status.UpdatedReplicas:
		return errors.New("the agent's old pod still runs")
	case restarted && elects && ptr.Equal(now.leader.HolderIdentity, old.leader.HolderIdentity) && !r.stays(ctx, deployment, now.leader):
		return errors.New("the new agent has not taken over")
	// Both times are from the member's clock.
	case now.heartbeat.RenewTime == nil, elects && now.heartbeat.RenewTime.Before(now.leader.AcquireTime),
		now.heartbeat.RenewTime.Equal(old.heartbeat.RenewTime) && now.leader.RenewTime.Equal(old.leader.RenewTime):
		return errors.New("the agent has sent no new heartbeat")
	}
	if ready := cluster.Ready(); ready.Status != metav1.ConditionTrue {
		return errors.New(redact.Line(fmt.Sprintf("the Cluster is not Ready (%s)", cmp.Or(ready.Message, "it has no status yet"))))
	}
	return nil
}

// stays reports whether the leader's pod is one of a finished rollout. Going back to the
// template of a pod that still runs, as after a failed upgrade, starts no new process.
func (r rollout) stays(ctx context.Context, deployment *appsv1.Deployment, leader coordinationv1.LeaseSpec) bool {
	// The identity starts with the host's name, which is the pod's.
	name, _, named := strings.Cut(ptr.Deref(leader.HolderIdentity, ""), "_")
	if status := deployment.Status; !named || status.ObservedGeneration < deployment.Generation || status.Replicas != status.UpdatedReplicas {
		return false
	}
	pod, _ := api.Find[*corev1.Pod](ctx, r.next.client, deployment.Namespace, name)
	return pod != nil && pod.DeletionTimestamp == nil
}
