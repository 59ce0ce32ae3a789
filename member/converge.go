package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Find is [Read] for a caller that will change the agent of this cluster name. It refuses another installer's
// agent, and one of another name. With no namespace given, it takes the one that has the agent.
func Find(ctx context.Context, client kubernetes.Interface, namespace, clusterName string) (Agent, error) {
	agent, err := read(ctx, client, namespace, clusterName)
	if elsewhere := (otherNamespaceError{}); namespace == "" && errors.As(err, &elsewhere) {
		agent, err = read(ctx, client, elsewhere.actual, clusterName)
	}
	if err != nil {
		return Agent{}, err
	}
	return agent, cmp.Or(agent.checkOurs(ctx), agent.foreignSecret, agent.checkName(clusterName))
}

// ConvergeOptions are the input of [Agent.Converge].
type ConvergeOptions struct {
	// Agent is as in [DeployOptions], and needs its ClusterName and ClusterNamespace.
	Agent Options
	// Credentials are those that the agent is to have. The caller has proven them. In a
	// dry run, they have no certificate where a new one would have been issued.
	Credentials join.Credentials
	// ControlPlane is a step of the control plane's admin, in which the Cluster is read and changed.
	ControlPlane *workflow.Step
	// Admit gives the agent its rights. It is called after the credentials are
	// stored, so that a run which is cut off never leaves rights that no member holds.
	Admit func(context.Context) error
	// Wait is how long to wait until the Cluster is Ready. Zero does not wait, and so puts nothing back.
	Wait time.Duration
	// WaitOnlyToRevert waits only for an agent that was Ready before it was changed.
	WaitOnlyToRevert bool
	// Progress, if set, is told what the task is waiting for.
	Progress func(message string)
}

// Converge returns the member's part of fleet.Enroll, for an agent that [Find] has just returned.
// Unlike [Deploy] it acts as the control plane's admin, and so changes the Cluster where the agent would have to.
// If an agent that was Ready does not come back, it is put back as it was, and the error matches [ErrReverted].
func (a Agent) Converge(opts ConvergeOptions) workflow.Task {
	const name = "converge"
	if opts.ControlPlane == nil || opts.Admit == nil {
		return workflow.Invalid(name, errors.New("the options need ControlPlane and Admit"))
	}
	if err := errors.Join(opts.Agent.problems(), checkWait(opts.Wait)); err != nil {
		return workflow.Invalid(name, err)
	}
	return workflow.Func(name, func(ctx context.Context, step *workflow.Step) error { return opts.run(ctx, step, a) })
}

func (o ConvergeOptions) run(ctx context.Context, step *workflow.Step, live Agent) error {
	cluster, err := clusters.Get(ctx, o.ControlPlane.Client, o.Agent.ClusterName)
	if err != nil {
		return err
	}
	next, err := live.with(o.Agent)
	if err != nil {
		return err
	}
	next.Credentials, next.CredentialsErr = o.Credentials, nil
	next.follow(ctx, step, cluster, o.Agent, o.Wait > 0 && !o.WaitOnlyToRevert)
	stale, err := next.findStale(ctx, step, o.ControlPlane, cluster)
	if err != nil {
		return err
	}

	restarts, user := next.restarts(), next.Credentials.User
	// A run that was cut off has kept the state before its change. If that change has worked, only a run that waits for it has a use for that.
	outdated := cluster.IsReady() && live.RolledOut() && (restarts || o.Wait == 0)
	switch {
	case live.previous.usable(user) && !outdated:
	case restarts && o.Wait > 0 && cluster.IsReady() && live.Deployment != nil && live.Credentials.User == user:
		next.previous = &previous{live.Credentials, time.Now(), live.Deployment.Spec.Template, cluster.Spec.Provider, cluster.Spec.Region, cluster.Spec.Zones}
	default:
		next.previous = nil
	}
	if restarts {
		if err := next.warn(ctx, step, next.Credentials.Server); err != nil {
			return err
		}
		if problem, _ := next.Renewal(); problem != nil {
			step.Warnf("%s", problem)
		}
	}
	if err := next.store(ctx, step, live); err != nil {
		return err
	}
	if err := o.Admit(ctx); err != nil {
		return err
	}
	if err := stale.remove(ctx, step, o.ControlPlane); err != nil {
		return err
	}

	err = o.start(ctx, step, next, cluster, restarts)
	switch {
	// After an interrupt, the next run goes on waiting.
	case next.previous == nil, step.DryRun, o.Wait == 0, ctx.Err() != nil:
		return err
	case err == nil:
		return next.dropPrevious(ctx, step)
	}
	tell(o.Progress, "putting the agent back as it was")
	if revertErr := next.revert(ctx, step, o.ControlPlane); revertErr != nil {
		return fmt.Errorf("%w\nthe agent could not be put back as it was: %w", err, revertErr)
	}
	return fmt.Errorf("%w\n%w", err, ErrReverted)
}

// RolledOut reports whether the Deployment has all its pods, and those were started with the agent's Credentials.
func (a Agent) RolledOut() bool {
	d := a.Deployment
	return d != nil && d.Spec.Template.Annotations[credentialsAnnotation] == fingerprint(a.Credentials) &&
		d.Status.UnavailableReplicas == 0 && cmp.Or(d.Status.ObservedGeneration, d.Generation) == d.Generation && d.Status.Replicas == d.Status.UpdatedReplicas
}

// restarts reports whether deploying a would start a new pod.
func (a Agent) restarts() bool {
	if a.Deployment == nil || a.Credentials.Certificate == nil {
		return true
	}
	spec := a.Deployment.Spec.DeepCopy()
	a.setSpec(spec)
	return !equality.Semantic.DeepEqual(spec, &a.Deployment.Spec)
}

// start writes the Cluster and the agent's objects, and waits unless the agent is known to be well.
func (o ConvergeOptions) start(ctx context.Context, step *workflow.Step, next Agent, cluster *clusters.Cluster, restarts bool) error {
	well := !restarts && next.previous == nil && cluster.IsReady() && next.RolledOut()
	if cluster != nil && !well {
		r := next.registration()
		if o.Agent.Zones != nil {
			// An agent that is given no zones would leave the Cluster's.
			r.Provider, r.Region, r.Exact = cmp.Or(r.Provider, cluster.Spec.Provider), cmp.Or(r.Region, cluster.Spec.Region), true
		}
		if err := r.Write(ctx, o.ControlPlane, cluster, ""); err != nil {
			return err
		}
	}
	wait := o.Wait
	if well || step.DryRun || o.WaitOnlyToRevert && next.previous == nil {
		wait = 0
	}
	rollout, err := beginRollout(ctx, o.ControlPlane.Client, next, wait)
	if err != nil {
		return err
	}
	if _, err := step.Run(ctx, []workflow.Task{next.Options.rbacTask(), next.deploymentTask()}); err != nil {
		return err
	}
	return rollout.await(ctx, o.Progress)
}
