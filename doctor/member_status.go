package doctor

import (
	"cmp"
	"context"
	"errors"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/shell"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// verified is a deployed agent whose certificate works, and a client of the control plane that acts as it.
type verified struct {
	member.Agent
	client kubernetes.Interface
}

func (c *checker) verify(ctx context.Context) (verified, error) {
	if rejection, err := c.agent.rejection(ctx); err != nil || rejection != nil {
		return verified{}, cmp.Or[error](err, skipped("the agent's certificate does not authenticate"))
	}
	// The proof has used both.
	deployed, _ := c.agent.deployed(ctx)
	config, _ := c.agent.config(ctx)
	config = unlimited(config)
	config.Wrap(c.clock.wrap)
	client, err := kubernetes.NewForConfig(config)
	if err == nil {
		deployed.Credentials, err = deployed.Credentials.Verify(ctx)
	}
	if err == nil && deployed.Credentials.Removed {
		// The advice that comes with a 403 would be to grant the right.
		err = errRemoved
	}
	return verified{deployed, client}, err
}

const errRemoved = skipped("the agent was removed")

// addRights is the command that repairs this agent's rights and namespaces.
// It names the user, so that it fails where the rights are another's, and the cluster namespace,
// since the one that is recorded cannot be read from here.
func (v verified) addRights(flags ...string) string {
	words := append([]string{"karmada-bootstrap", "agent", "add", v.Credentials.User}, flags...)
	return "on the control plane, " + shell.Join(append(words, "--cluster-namespace", cmp.Or(v.Options.ClusterNamespace, karmada.ClusterNamespace))...)
}

func (c *checker) checkAgentRights(ctx context.Context, f *findings) error {
	v, err := c.agent.verified(ctx)
	switch {
	case errors.Is(err, errRemoved):
		f.add(Fail, "if this cluster is to be a member again, "+repair(v.Agent, "on the control plane, "+rejoinOver(v.Credentials.ClusterName)),
			"the agent %s was removed, or another cluster has rejoined in its place", v.Credentials.User)
	case err != nil:
		return err
	case v.Credentials.Unreviewed != "":
		return errors.New(v.Credentials.Unreviewed)
	case len(v.Credentials.Lacks) > 0:
		f.add(Fail, v.addRights(), "the agent may not %s", some(v.Credentials.Lacks, "; "))
	case len(v.Credentials.LacksAdded) > 0:
		f.add(Warn, v.addRights(), "the agent lacks rules that the control plane has added, and may not %s", some(v.Credentials.LacksAdded, "; "))
	}
	f.okIfNone("the agent has its rights")
	return nil
}

func (c *checker) checkRenewal(ctx context.Context, f *findings) error {
	deployed, err := c.agent.deployed(ctx)
	if err != nil || deployed.Deployment == nil {
		return errNoAgent
	}
	renews, known, why := deployed.Renews()
	if known && !renews {
		fix := c.onMember("deploy")
		if renews, known := member.ImageRenews(deployed.Options.Image); known && !renews {
			fix += " --agent-image IMAGE, with an agent of " + renewingVersions + " or later"
		}
		f.add(Warn, repair(deployed, fix+"; until then, "+c.onMember("renew")), "the agent will not renew its certificate: %s", why)
	}
	v, err := c.agent.verified(ctx)
	switch {
	case err != nil:
		return err
	case v.Credentials.Unreviewed != "":
		return errors.New(v.Credentials.Unreviewed)
	case !v.Credentials.MayRenew:
		f.add(Warn, "on the control plane, "+runInit, "the control plane would not approve the agent's renewal: it may not create certificatesigningrequests/%s", karmada.RenewalSubresource)
	case !known:
		return skipped(why)
	}
	f.okIfNone("the agent is set to renew its certificate, and the control plane would approve that")
	return nil
}

func (c *checker) checkIdentity(ctx context.Context, f *findings) error {
	v, err := c.agent.verified(ctx)
	if err != nil {
		return err
	}
	name := v.Credentials.ClusterName
	switch err := v.CheckCluster(workflow.WithRetryFor(ctx, 0), v.client); {
	case errors.Is(err, member.ErrRebuilt):
		f.add(Fail, repair(v.Agent, "on the control plane, "+rejoinOver(name)), "%v", err)
	case errors.Is(err, member.ErrWouldUpload):
		f.add(Fail, repair(v.Agent, c.onMember("deploy"))+"; if the agent has started since, delete on the control plane the Secrets that it stored in "+
			cmp.Or(v.Options.ClusterNamespace, karmada.ClusterNamespace)+", and on the member their tokens", "%v", err)
	case errors.Is(err, member.ErrClusterChanged):
		f.add(Fail, v.addRights("--update-cluster"), "%v", err)
	case errors.Is(err, member.ErrNotPrepared):
		f.add(Fail, v.addRights()+"; for the namespace of the leader election Lease, "+shell.Join("kubectl", "create", "namespace", v.LeaseNamespace), "%v", err)
	case apierrors.IsServiceUnavailable(err):
		f.add(Fail, "on the control plane, "+startAggregated, "the Cluster API is unavailable: %v", err)
	case errors.As(err, new(*workflow.Error)):
		return err
	case err != nil:
		f.add(Fail, "on the control plane, karmada-bootstrap doctor --cluster-name "+name, "%v", err)
	}
	f.okIfNone("the control plane knows this cluster as %s, or has room for it", name)
	return nil
}

// checkHeartbeat is the one check that shows the route from inside the agent's pod.
func (c *checker) checkHeartbeat(ctx context.Context, f *findings) error {
	v, err := c.agent.verified(ctx)
	if err != nil {
		return err
	}
	name := v.Credentials.ClusterName
	var lease *coordinationv1.Lease
	err = workflow.Do(ctx, "get", leaseRef(karmada.ClusterNamespace, name), func() (err error) {
		lease, err = v.client.CoordinationV1().Leases(karmada.ClusterNamespace).Get(ctx, name, metav1.GetOptions{})
		return err
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	fix := "cure any other failure first; then " + shell.Join("kubectl", "-n", v.Options.Namespace) + " logs " + deploymentOf(v.Agent) +
		" says why, since a pod's DNS, proxy and network policies are not this machine's"
	if apierrors.IsNotFound(err) || lease.Spec.RenewTime == nil {
		f.add(Fail, fix, "the control plane has had no heartbeat from %s", name)
		return nil
	}
	age := c.clock.since(lease.Spec.RenewTime.Time)
	if age > heartbeatGrace {
		f.add(Fail, fix, "the last heartbeat of %s was %s", name, ago(age))
		return nil
	}
	cluster, err := clusters.Get(workflow.WithRetryFor(ctx, 0), v.client, name)
	switch {
	case err != nil:
		return err
	case cluster == nil:
		f.add(Fail, shell.Join("kubectl", "-n", v.Options.Namespace)+" rollout restart "+deploymentOf(v.Agent), "the Cluster %s is gone, and the agent makes it only when it starts", name)
	case cluster.Ready().Status != metav1.ConditionTrue:
		f.add(Fail, "check this cluster's own API server, and the agent's log", "the Cluster %s is not Ready: %s", name, cmp.Or(cluster.Ready().Message, "the agent has not reported yet"))
	}
	f.okIfNone("the Cluster %s is Ready, and its last heartbeat was %s", name, ago(age))
	return nil
}
