package doctor

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/bulk"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/shell"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const errNoAgent = skipped("the agent's Secret or Deployment cannot be used")

func (c *checker) useDeployedAgent() error {
	client, err := kubernetes.NewForConfig(unlimited(c.Member))
	if err != nil {
		return err
	}
	c.useAgent(func(ctx context.Context) (*rest.Config, error) {
		deployed, err := c.agent.deployed(ctx)
		if err != nil || deployed.CredentialsErr != nil {
			return nil, errNoAgent
		}
		return deployed.Credentials.RESTConfig()
	})
	c.agent.deployed = once(func(ctx context.Context) (member.Agent, error) {
		deployed, err := member.Read(ctx, client, c.Namespace)
		deployed.Credentials.ProxyURL = cmp.Or(deployed.Credentials.ProxyURL, c.proxyFor(ctx, deployed.Credentials.Server))
		return deployed, err
	})
	c.agent.podProblems = once(func(ctx context.Context) ([]member.Problem, error) {
		deployed, err := c.agent.deployed(ctx)
		if err != nil {
			return nil, errNoAgent
		}
		return deployed.PodProblems(ctx), ctx.Err()
	})
	c.agent.verified = once(c.verify)
	c.agent.cluster = once(func(ctx context.Context) (*clusters.Cluster, error) {
		v, err := c.agent.verified(ctx)
		if err != nil {
			return nil, err
		}
		return clusters.Get(workflow.WithRetryFor(ctx, 0), v.client, v.Credentials.ClusterName)
	})
	return nil
}

func (c *checker) proxyFor(ctx context.Context, server string) string {
	if request, err := http.NewRequestWithContext(ctx, http.MethodGet, server, nil); err == nil {
		if proxy, _ := c.Proxy(request); proxy != nil {
			return proxy.String()
		}
	}
	return ""
}

// onMember is one of our commands for the agent that is being examined.
func (c *checker) onMember(verb string) string {
	if c.Namespace != "" && c.Namespace != karmada.SystemNamespace {
		verb += " -n " + c.Namespace
	}
	return "karmada-bootstrap member " + verb
}

// repair is the fix for an agent: ours, unless the agent is another installer's.
func repair(agent member.Agent, ours string) string {
	if agent.Foreign == nil {
		return ours
	}
	return "change the agent with the tool that installed it; or remove it with that tool, which leaves its workloads, and on the control plane, " +
		rejoin(cmp.Or(agent.Options.ClusterName, "NAME"))
}

// mend is the fix for a problem of the deployed agent.
func (c *checker) mend(agent member.Agent, problem member.Problem) string {
	if agent.Foreign != nil {
		return cmp.Or(problem.OnMember, repair(agent, ""))
	}
	return problem.Fix(c.onMember("deploy"))
}

// renew is the fix that gives the agent a new certificate.
func (c *checker) renew(ctx context.Context, flags string) string {
	if c.agent.deployed != nil {
		if deployed, _ := c.agent.deployed(ctx); deployed.Foreign != nil && deployed.CheckRenewable() != nil {
			return repair(deployed, "")
		}
	}
	return c.onMember("renew") + flags
}

func (c *checker) checkSecret(ctx context.Context, f *findings) error {
	deployed, err := c.agent.deployed(ctx)
	name := cmp.Or(deployed.Options.ClusterName, "NAME")
	switch {
	case errors.Is(err, join.ErrNotMember):
		f.failAlone("use the member cluster's kubeconfig, or leave out --member", "%v", err)
	case errors.Is(err, member.ErrOtherNamespace):
		f.failAlone("name that namespace with -n", "%v", err)
	case err != nil:
		// Every other check would be unknown, and that must not pass for health.
		f.failAlone("check --kubeconfig and --context, and that the member's API server is running", "the agent cannot be read: %v", err)
	case deployed.Deployment == nil && deployed.CredentialsErr != nil:
		fix := "on the control plane, karmada-bootstrap invite NAME --deploy --agent-image IMAGE"
		if errors.Is(deployed.CredentialsErr, join.ErrForeignSecret) {
			fix += " -n NAMESPACE, with another namespace than this"
		}
		f.failAlone(fix, "the namespace %s has no Deployment %s or other agent, and %v", deployed.Options.Namespace, karmada.AgentName, deployed.CredentialsErr)
	case deployed.CredentialsErr != nil && deployed.Foreign != nil && deployed.SecretName != "":
		// Karmada's chart is often given an admin's kubeconfig, which works.
		f.warn(repair(deployed, ""), "Secret %s/%s holds no kubeconfig with an agent's own certificate, so only the pods are examined", deployed.Options.Namespace, deployed.SecretName)
	case deployed.CredentialsErr != nil:
		f.fail(repair(deployed, "on the control plane, "+rejoinOverwriting(name)), "%v", deployed.CredentialsErr)
	case deployed.Credentials.ClusterName != name:
		f.fail(repair(deployed, "correct --cluster-name in the Deployment; or, on the control plane, "+rejoinOverwriting(name)),
			"the agent runs as %s, and its Secret holds the certificate of %s", name, deployed.Credentials.ClusterName)
	default:
		f.ok("Secret %s/%s holds a kubeconfig for the agent of %s", deployed.Options.Namespace, deployed.SecretName, name)
	}
	return nil
}

func (c *checker) checkPods(ctx context.Context, f *findings) error {
	deployed, _ := c.agent.deployed(ctx)
	problems, err := c.agent.podProblems(ctx)
	if err != nil {
		return err
	}
	for _, problem := range problems {
		f.fail(c.mend(deployed, problem), "%s", problem)
	}
	f.ok("the agent's pods are ready")
	return nil
}

// agentRuns reports whether the deployed agent's pods are known to be ready.
func (c *checker) agentRuns(ctx context.Context) bool {
	if c.agent.podProblems == nil {
		return false
	}
	problems, err := c.agent.podProblems(ctx)
	return err == nil && len(problems) == 0
}

// verified is a deployed agent whose certificate works, and a client of the control plane that acts as it.
type verified struct {
	member.Agent
	client kubernetes.Interface
}

func (c *checker) verify(ctx context.Context) (verified, error) {
	if rejection, err := c.agent.rejection(ctx); err != nil || rejection != nil {
		return verified{}, cmp.Or[error](err, skipped("the agent's certificate does not authenticate"))
	}
	// Neither can fail, since the rejection needed both.
	deployed, _ := c.agent.deployed(ctx)
	config, _ := c.agent.config(ctx)
	config = unlimited(config)
	config.Wrap(c.clock.Wrap)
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
func (v verified) addRights(flags string) string {
	return "on the control plane, karmada-bootstrap agent add " + shell.Join(v.Credentials.User) + flags + " --cluster-namespace " + shell.Join(v.clusterNamespace())
}

func (v verified) clusterNamespace() string {
	return cmp.Or(v.Options.ClusterNamespace, karmada.ClusterNamespace)
}

func (c *checker) checkAgentRights(ctx context.Context, f *findings) error {
	v, err := c.agent.verified(ctx)
	switch {
	case errors.Is(err, errRemoved):
		f.fail("if this cluster is to be a member again, "+repair(v.Agent, "on the control plane, "+rejoinOverwriting(v.Credentials.ClusterName)),
			"the agent %s was removed, or another cluster has rejoined in its place", v.Credentials.User)
	case err != nil:
		return err
	case v.Credentials.Unreviewed != "":
		return errors.New(v.Credentials.Unreviewed)
	case len(v.Credentials.Lacks) > 0:
		f.fail(v.addRights(""), "the agent may not %s", bulk.Join(v.Credentials.Lacks, "; "))
	case len(v.Credentials.LacksAdded) > 0:
		f.warn(v.addRights(""), "the agent lacks rules that the control plane has added, and may not %s", bulk.Join(v.Credentials.LacksAdded, "; "))
	}
	f.ok("the agent has its rights")
	return nil
}

func (c *checker) checkRenewal(ctx context.Context, f *findings) error {
	deployed, err := c.agent.deployed(ctx)
	if err != nil || deployed.Deployment == nil {
		return errNoAgent
	}
	problem, known := deployed.Renewal()
	if problem != nil {
		f.warn(c.mend(deployed, *problem), "%s", problem)
	}
	v, err := c.agent.verified(ctx)
	switch {
	case err != nil:
		return err
	case v.Credentials.Unreviewed != "":
		return errors.New(v.Credentials.Unreviewed)
	case !v.Credentials.MayRenew:
		f.warn("on the control plane, "+runInit, "the control plane would not approve the agent's renewal: it may not create certificatesigningrequests/%s", karmada.RenewalSubresource)
	case !known:
		return skipped("the image's tag does not tell its version, and agents can renew from " + agentcsr.RenewingVersions)
	}
	f.ok("the agent is set to renew its certificate, and the control plane would approve that")
	return nil
}

func (c *checker) checkIdentity(ctx context.Context, f *findings) error {
	v, err := c.agent.verified(ctx)
	if err != nil {
		return err
	}
	name := v.Credentials.ClusterName
	switch err := v.CheckCluster(workflow.WithRetryFor(ctx, 0)); {
	case errors.Is(err, member.ErrRebuilt):
		f.fail(repair(v.Agent, "on the control plane, "+rejoinOverwriting(name)), "%v", err)
	case errors.Is(err, member.ErrWouldUpload):
		f.fail(repair(v.Agent, c.onMember("deploy"))+"; if the agent has started since, delete on the control plane the Secrets that it stored in "+
			v.clusterNamespace()+", and on the member their tokens", "%v", err)
	case errors.Is(err, member.ErrClusterChanged):
		f.fail(v.addRights(" --update-cluster"), "%v", err)
	case errors.Is(err, member.ErrNotPrepared):
		f.fail(v.addRights("")+"; for the namespace of the leader election Lease, kubectl create namespace "+shell.Join(v.LeaseNamespace()), "%v", err)
	case apierrors.IsServiceUnavailable(err):
		f.fail("on the control plane, "+startAggregated, "the Cluster API is unavailable: %v", err)
	case errors.As(err, new(*workflow.Error)):
		return err
	case err != nil:
		f.fail("on the control plane, karmada-bootstrap doctor --cluster-name "+name, "%v", err)
	}
	f.ok("the control plane knows this cluster as %s, or has room for it", name)
	return nil
}

// checkHeartbeat is the one check that shows the route from inside the agent's pod.
func (c *checker) checkHeartbeat(ctx context.Context, f *findings) error {
	v, err := c.agent.verified(ctx)
	if err != nil {
		return err
	}
	name := v.Credentials.ClusterName
	cluster, err := c.agent.cluster(ctx)
	if err != nil {
		return err
	}
	if cluster == nil && c.agentRuns(ctx) {
		f.fail("cure any other failure first; then "+repair(v.Agent, c.onMember("deploy"))+"; or, to stay out, "+c.onMember("leave"), clusterGone, name)
		return nil
	}
	lease, err := api.Find[*coordinationv1.Lease](ctx, v.client, karmada.ClusterNamespace, name)
	const fix = "cure any other failure first; then the agent's log says why, since a pod's DNS, proxy and network policies are not this machine's"
	switch {
	case err != nil:
		return err
	case cluster == nil || lease == nil || lease.Spec.RenewTime == nil:
		f.fail(fix, "the control plane has had no heartbeat from %s", name)
	case c.clock.Since(lease.Spec.RenewTime.Time) > heartbeatGrace:
		f.fail(fix, "the last heartbeat of %s was %s", name, ago(c.clock.Since(lease.Spec.RenewTime.Time)))
	case !cluster.IsReady():
		f.fail("check this cluster's own API server, and the agent's log", "the Cluster %s is not Ready: %s", name, cmp.Or(cluster.Ready().Message, "the agent has not reported yet"))
	}
	f.ok("the Cluster %s is Ready, and has a recent heartbeat", name)
	return nil
}
