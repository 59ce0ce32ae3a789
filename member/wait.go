package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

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
	member, controlPlane kubernetes.Interface
	before, next         Agent
	wait                 time.Duration
	leases               leases
}

// leases are the agent's on the control plane. One that does not exist is empty.
type leases struct{ leader, heartbeat coordinationv1.LeaseSpec }

// begin notes how things stand before the agent is changed.
func begin(ctx context.Context, member, controlPlane kubernetes.Interface, before, next Agent, wait time.Duration) (r rollout, err error) {
	r = rollout{member: member, controlPlane: controlPlane, before: before, next: next, wait: wait}
	if wait > 0 {
		r.leases, err = r.readLeases(ctx)
	}
	return r, err
}

func (r rollout) readLeases(ctx context.Context) (leases, error) {
	read := func(namespace, name string) (coordinationv1.LeaseSpec, error) {
		ref := workflow.Ref{Group: coordinationv1.GroupName, Resource: "leases", Kind: "Lease", Namespace: namespace, Name: name}
		lease, err := get(ctx, r.controlPlane.CoordinationV1().Leases(namespace).Get, ref)
		return ptr.Deref(lease, coordinationv1.Lease{}).Spec, err
	}
	name := r.next.Options.ClusterName
	leader, err := read(r.next.LeaseNamespace, karmada.LeaderLeasePrefix+name)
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
	deployment, err := getDeployment(ctx, r.member, agent.Options.Namespace)
	if err != nil {
		return err
	}
	agent.Deployment = nil
	if deployment != nil {
		agent.setDeployment(deployment)
	}
	creds := agent.Credentials
	expires := fmt.Sprintf("the certificate of %s expires on %s", creds.User, creds.Expires.UTC().Format(time.RFC3339))
	switch renews, known, why := agent.Renews(); {
	case known && !renews:
		step.Warnf("%s, and will not renew: %s", expires, why)
	case creds.Unreviewed != "":
		tell(progress, "%s; whether the control plane approves renewals is unknown", expires)
	case !creds.MayRenew:
		step.Warnf("%s, and will not renew: the control plane lacks the bootstrap objects that approve renewals", expires)
	case !known:
		tell(progress, "%s; whether it renews is unknown: %s", expires, why)
	default:
		tell(progress, "%s, and will renew", expires)
	}
	if r.wait == 0 || agent.Deployment == nil {
		return nil
	}

	var last string
	err = request.Poll(ctx, r.wait, func(ctx context.Context) error {
		err := r.ready(ctx)
		if err == nil || ctx.Err() != nil {
			return err
		}
		if problems := PodProblems(ctx, r.member, agent.Options.Namespace); len(problems) > 0 {
			err = fmt.Errorf("%w: %s", err, strings.Join(problems, "; "))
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
	tell(progress, "cluster %s is Ready", creds.ClusterName)
	return nil
}

// ready returns what is still missing.
func (r rollout) ready(ctx context.Context) error {
	deployment, err := getDeployment(ctx, r.member, r.next.Options.Namespace)
	if err != nil {
		return err
	}
	if deployment == nil {
		return request.Stop(errors.New("the agent's Deployment was deleted"))
	}
	restarted := r.before.Deployment == nil || !equality.Semantic.DeepEqual(r.before.Deployment.Spec.Template, deployment.Spec.Template)
	cluster, err := clusters.Get(ctx, r.controlPlane, r.next.Options.ClusterName)
	if err != nil {
		return err
	}
	now, err := r.readLeases(ctx)
	if err != nil {
		return err
	}
	args := argumentsOf(agentContainer(&deployment.Spec.Template.Spec))
	old, elects := r.leases, now.leader.AcquireTime != nil && args.value(flagLeaderElect) != "false"
	switch status := deployment.Status; {
	case cluster == nil:
		return errors.New("the agent has not registered")
	case cluster.Spec.ID != r.next.ID:
		return request.Stop(ErrRebuilt)
	case status.ReadyReplicas > 0 && status.Replicas > status.UpdatedReplicas:
		return errors.New("the agent's old pod still runs")
	case restarted && elects && ptr.Equal(now.leader.HolderIdentity, old.leader.HolderIdentity):
		return errors.New("the new agent has not taken over")
	// Both times are from the member's clock.
	case now.heartbeat.RenewTime == nil, elects && now.heartbeat.RenewTime.Before(now.leader.AcquireTime),
		now.heartbeat.RenewTime.Equal(old.heartbeat.RenewTime) && now.leader.RenewTime.Equal(old.leader.RenewTime):
		return errors.New("the agent has sent no heartbeat")
	}
	if ready := cluster.Ready(); ready.Status != metav1.ConditionTrue {
		return errors.New(redact.Line(fmt.Sprintf("the Cluster is not Ready (%s)", cmp.Or(ready.Message, "it has no status yet"))))
	}
	return nil
}
