package doctor

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/shell"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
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
	c.agent.podProblems = once(func(ctx context.Context) ([]string, error) {
		if deployed, err := c.agent.deployed(ctx); err != nil || deployed.Deployment == nil {
			return nil, errNoAgent
		}
		return member.PodProblems(ctx, client, cmp.Or(c.Namespace, karmada.SystemNamespace)), ctx.Err()
	})
	c.agent.verified = once(c.verify)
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

func (c *checker) agentChecks() []check {
	own := []check{{"certificate", c.checkAgentCertificate}, {"endpoint", c.checkAgentRoute}, {"clock", c.checkClock}, {"credentials", c.checkAuthentication}}
	if c.agent.deployed == nil {
		return append([]check{{"server", c.checkAgentKubeconfig}}, own...)
	}
	return append(append([]check{{"secret", c.checkSecret}, {"pods", c.checkPods}}, own...),
		check{"rights", c.checkAgentRights}, check{"renewal", c.checkRenewal}, check{"identity", c.checkIdentity}, check{"heartbeat", c.checkHeartbeat})
}

// onMember is one of our commands for the agent that is being examined.
func (c *checker) onMember(verb string) string {
	if c.Namespace == "" || c.Namespace == karmada.SystemNamespace {
		return "karmada-bootstrap member " + verb
	}
	return "karmada-bootstrap member " + verb + " -n " + c.Namespace
}

// repair is the fix for an agent: ours, unless the agent is another installer's.
func repair(agent member.Agent, ours string) string {
	if agent.Foreign == nil {
		return ours
	}
	return "change the agent with the tool that installed it; or remove it with that tool, which leaves its workloads, and on the control plane, " +
		rejoin(cmp.Or(agent.Options.ClusterName, "NAME"))
}

// deploymentOf is kubectl's name for the agent's Deployment.
func deploymentOf(agent member.Agent) string {
	if agent.Deployment == nil {
		return "deployment/" + karmada.AgentName
	}
	return "deployment/" + agent.Deployment.Name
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
		f.add(Warn, repair(deployed, ""), "Secret %s/%s holds no kubeconfig with an agent's own certificate, so only the pods are examined", deployed.Options.Namespace, deployed.SecretName)
	case deployed.CredentialsErr != nil:
		f.add(Fail, repair(deployed, "on the control plane, "+rejoinOver(name)), "%v", deployed.CredentialsErr)
	case deployed.Credentials.ClusterName != name:
		f.add(Fail, repair(deployed, "correct --cluster-name in the Deployment; or, on the control plane, "+rejoinOver(name)),
			"the agent runs as %s, and its Secret holds the certificate of %s", name, deployed.Credentials.ClusterName)
	default:
		f.add(OK, "", "Secret %s/%s holds a kubeconfig for the agent of %s", deployed.Options.Namespace, deployed.SecretName, name)
	}
	return nil
}

func (c *checker) checkPods(ctx context.Context, f *findings) error {
	deployed, err := c.agent.deployed(ctx)
	if err == nil && deployed.Deployment == nil {
		f.add(Fail, c.onMember("deploy")+" --agent-image IMAGE", "the namespace %s has the agent's Secret, and no Deployment %s", deployed.Options.Namespace, karmada.AgentName)
		return nil
	}
	problems, err := c.agent.podProblems(ctx)
	if err != nil {
		return err
	}
	kubectl := shell.Join("kubectl", "-n", deployed.Options.Namespace)
	for _, problem := range problems {
		f.add(Fail, "cure any other failure first; then "+kubectl+" logs "+deploymentOf(deployed)+" and "+kubectl+" describe pods say more; "+
			repair(deployed, c.onMember("deploy")+" repairs the Deployment"), "%s", problem)
	}
	f.okIfNone("the agent's pods are ready")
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
