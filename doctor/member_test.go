package doctor_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/doctor"
	"github.com/karmadabootstrap/karmada-bootstrap/fleet"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const agentImage = "registry.example/karmada-agent:v1.18.0"

// cluster is a member, in memory, of a plane.
type cluster struct {
	*bootstraptest.Server
	p plane
}

// deployMember joins a cluster named a, and leaves on both sides what its running agent would.
func (p plane) deployMember() cluster {
	p.t.Helper()
	p.approveInvitations()
	c := cluster{bootstraptest.NewServer(bootstraptest.NotKarmada), p}
	p.t.Cleanup(c.Close)
	p.addRights("a")
	c.join(false)
	agent := tu.Must(member.Read(p.t.Context(), c, ""))(p.t)
	p.addMember("a")
	p.patchCluster("a", fmt.Sprintf(`{"spec": {"id": %q, "apiEndpoint": %q,
		"secretRef": {"namespace": "karmada-cluster", "name": "a"}, "impersonatorSecretRef": {"namespace": "karmada-cluster", "name": "a-impersonator"}}}`, agent.ID, agent.Options.APIEndpoint))
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "agent", Labels: agent.Deployment.Spec.Template.Labels}}
	tu.Must(c.CoreV1().Pods("karmada-system").Create(p.t.Context(), pod, metav1.CreateOptions{}))(p.t)
	c.podIs(`"conditions": [{"type": "Ready", "status": "True"}]`)
	return c
}

func (c cluster) run(task workflow.Task) {
	c.p.t.Helper()
	tu.Must(workflow.Run(c.p.t.Context(), c, []workflow.Task{task}))(c.p.t)
}

func (c cluster) join(again bool) {
	c.p.t.Helper()
	command := c.p.invite(invite.Options{Cluster: "a", Rejoin: again})
	c.run(member.Join(member.JoinOptions{
		Join:  join.Options{Endpoint: command.Info.Server, Token: command.Token, ClusterName: "a", CA: command.Info.CA},
		Agent: member.Options{Image: agentImage}, Outputs: join.Outputs{Overwrite: again},
	}))
	// An agent stores these when it starts. Any token that the member takes will do.
	token := tu.Must(tokens.Generate())(c.p.t)
	c.run(tokens.Ensure(tokens.Spec{Token: token}))
	for _, name := range []string{"a", "a-impersonator"} {
		meta := metav1.ObjectMeta{Namespace: "karmada-cluster", Name: name}
		c.p.run(workflow.Objects("stored", &corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{"token": []byte(token.Reveal()), "caBundle": c.Info.CA}}))
	}
}

func (c cluster) podIs(status string) {
	tu.Must(c.CoreV1().Pods("karmada-system").Patch(c.p.t.Context(), "agent", types.MergePatchType, []byte(`{"status": {`+status+"}}"), metav1.PatchOptions{}, "status"))(c.p.t)
}

func (c cluster) store(kubeconfig []byte) {
	meta := metav1.ObjectMeta{Namespace: "karmada-system", Name: join.SecretName}
	c.run(workflow.Objects("secret", &corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{join.SecretName: kubeconfig}}))
}

func (c cluster) doctor() answer {
	c.p.t.Helper()
	c.p.reports("a", metav1.ConditionTrue, 0)
	return c.p.doctor(doctor.Options{Member: c.Config(), Timeout: ample})
}

// asAgent is a config with a certificate from ca for the agent of a.
func (p plane) asAgent(ca tu.KeyPair, notAfter time.Time) *rest.Config {
	pair, config := ca.ClientUntil(p.t, notAfter, rbac.AgentUser("a"), rbac.AgentGroup), p.anonymous()
	config.CertData, config.KeyData = pair.Cert, pair.Key
	return config
}

func TestADeployedAgentsCredentials(t *testing.T) {
	p := newPlane(t)
	c := p.deployMember()
	c.doctor().clean().has("renewal", doctor.OK).has("heartbeat", doctor.OK, "is Ready")

	c.store([]byte("{{"))
	c.doctor().has("secret", doctor.Fail, "does not parse", "--rejoin", "--overwrite").has("certificate", doctor.Unknown)
	c.store(tu.Kubeconfig(t, p.as(rbac.AgentUser("b"), rbac.AgentGroup)))
	c.doctor().has("secret", doctor.Fail, "runs as a", "certificate of b")
	c.store(tu.Kubeconfig(t, p.asAgent(p.CA, time.Now().Add(-time.Hour))))
	c.doctor().has("certificate", doctor.Fail, "expired on", "invite a --rejoin").has("credentials", doctor.Unknown)
	c.store(tu.Kubeconfig(t, p.asAgent(tu.NewCA(t), time.Now().AddDate(0, 0, 10))))
	c.doctor().has("certificate", doctor.Warn, "expires in 9d", "member renew").has("credentials", doctor.Fail, "rejects a certificate", "invite a --rejoin")

	rotated := p.as(rbac.AgentUser("a"), rbac.AgentGroup)
	rotated.CAData = tu.NewCA(t).Cert
	c.store(tu.Kubeconfig(t, rotated))
	c.doctor().has("endpoint", doctor.Fail, "the CA has changed", "invite a --rejoin")
	c.join(true)
	c.doctor().clean()

	// From here the proxy refuses, which says nothing of a pod that is running.
	opts := doctor.Options{Member: c.Config(), Timeout: ample, Proxy: http.ProxyURL(tu.NewProxy(t).URL)}
	p.doctor(opts).has("endpoint", doctor.Unknown, "the agent is running")
	c.podIs(`"conditions": null, "containerStatuses": [{"name": "karmada-agent", "state": {"waiting": {"reason": "ImagePullBackOff", "message": "no\u001b[2J"}}}]`)
	p.doctor(opts).has("endpoint", doctor.Fail, "the proxy").has("pods", doctor.Fail, "ImagePullBackOff").omits("\x1b")
}

func TestARemovedAgentIsToldSoAndALostOneGetsItsOwnUserBack(t *testing.T) {
	const user = "system:karmada:agent:a:abc123"
	p := quickPlane(t)
	c := p.deployMember()
	p.run(fleet.Remove(fleet.RemoveOptions{}, "a"))
	p.settle()
	c.doctor().has("rights", doctor.Fail, "was removed", "invite a --rejoin").omits("agent add").omits("grant the caller")

	// As after etcd is restored to before the agent joined.
	p.Delete(t, tu.Named("ClusterRole", "", "karmada-bootstrap:removed-agents"))
	p.settle()
	c.store(tu.Kubeconfig(t, p.as(user, rbac.AgentGroup)))
	c.doctor().has("rights", doctor.Fail, "agent add "+user)
	p.addRights(user)
	c.doctor().has("rights", doctor.OK).has("identity", doctor.OK)
}

func TestADeployedAgentsStanding(t *testing.T) {
	p := quickPlane(t)
	c := p.deployMember()

	p.Delete(t, tu.Named("RoleBinding", "karmada-es-a", "system:karmada:a:agent-work"), tu.Named("ClusterRoleBinding", "", "system:karmada:agent-autoapprove-certificate-rotation"))
	p.removeNamespace("karmada-system")
	p.settle()
	c.doctor().has("rights", doctor.Fail, "works", "agent add system:karmada:agent:a:").has("renewal", doctor.Warn, "selfclusteragent", "init").has("identity", doctor.Fail, "create namespace karmada-system")
	p.Create(t, tu.Named("Namespace", "", "karmada-system"))
	p.ensure(bootstrap.Config{})
	p.addRights("a")
	c.doctor().clean()

	c.run(member.Deploy(member.DeployOptions{Agent: member.Options{Image: strings.Replace(agentImage, "18.0", "16.3", 1)}}))
	c.doctor().has("renewal", doctor.Warn, "will not renew", "--agent-image IMAGE")
	c.run(member.Deploy(member.DeployOptions{Agent: member.Options{Image: "registry.example/karmada-agent:latest"}}))
	c.doctor().has("renewal", doctor.Unknown, "does not tell its version")

	p.patchCluster("a", `{"spec": {"region": "north"}}`)
	c.run(member.Deploy(member.DeployOptions{Agent: member.Options{Image: agentImage, Region: "north"}}))
	p.patchCluster("a", `{"spec": {"region": "south"}}`)
	c.doctor().has("identity", doctor.Fail, `region from "south" to "north"`, "agent add system:karmada:agent:a:", " --update-cluster --cluster-namespace karmada-cluster")
	p.run(rbac.Agents(rbac.AgentOptions{UpdateCluster: true}, "a"))
	p.settle()
	c.doctor().clean()

	p.patchCluster("a", `{"spec": {"id": "before-the-rebuild"}}`)
	c.doctor().has("identity", doctor.Fail, "rebuilt", "invite a --rejoin")
	c.join(true)
	c.doctor().clean()

	opts := doctor.Options{Member: c.Config(), Timeout: ample}
	p.reports("a", metav1.ConditionUnknown, time.Hour)
	p.doctor(opts).has("heartbeat", doctor.Fail, "60m ago", "the agent's log")
	p.reports("a", metav1.ConditionFalse, 0)
	p.doctor(opts).has("heartbeat", doctor.Fail, "not Ready: so it is")
}

func TestTheWrongKubeconfig(t *testing.T) {
	p := quickPlane(t)
	c := p.deployMember()
	only := func(opts doctor.Options, check string, phrases ...string) {
		t.Helper()
		opts.Timeout = ample
		tu.Equal(t, len(p.doctor(opts).has(check, doctor.Fail, phrases...).Findings), 1)
	}
	only(doctor.Options{Admin: c.Config()}, "server", "a member cluster's", "doctor --member -n karmada-system")
	only(doctor.Options{Member: p.admin}, "secret", "a Karmada control plane: it has the API group cluster.karmada.io", "leave out --member")
	only(doctor.Options{Member: c.Config(), Namespace: "default"}, "secret", "karmada-system", "-n")
	bare := inMemory(t, bootstraptest.NotKarmada)
	only(doctor.Options{Member: bare.admin}, "secret", "no Deployment karmada-agent", "invite NAME --deploy")
	p.doctor(bare.probing(ample)).has("server", doctor.Fail, "not Karmada").has("probe", doctor.Unknown, "nothing is written")

	admin := p.anonymous()
	for ca, want := range map[*tu.KeyPair]string{&p.CA: "the kubeconfig's certificate, for \"admin\", expired on", &bare.CA: "rejects the kubeconfig's credentials"} {
		pair := ca.Client(t, "admin")
		if ca == &p.CA {
			pair = ca.ClientUntil(t, time.Now().Add(-time.Hour), "admin", "system:masters")
		}
		admin.CertData, admin.KeyData = pair.Cert, pair.Key
		only(doctor.Options{Admin: admin}, "server", want)
	}
	admin = rest.CopyConfig(p.admin)
	admin.CAData = bare.CA.Cert
	p.doctor(doctor.Options{Admin: admin, Timeout: ample}).has("server", doctor.Fail, "does not verify", "get a new kubeconfig")

	p.doctor(doctor.Options{Admin: p.asAgent(p.CA, time.Now().Add(-time.Hour)), Timeout: ample}).
		has("certificate", doctor.Fail, "the agent of a expired on", "invite a --rejoin").omits("does not answer")
	config := tu.Must(p.joins(p.invite(invite.Options{Cluster: "a", Rejoin: true})).RESTConfig())(t)
	found := p.doctor(doctor.Options{Admin: config, Timeout: ample}).has("server", doctor.Warn, "the agent of a", "doctor --member").has("credentials", doctor.OK)
	found.healthy()
	p.doctor(doctor.Options{Admin: config, Timeout: ample, Probe: true}).has("probe", doctor.Fail, "an admin's kubeconfig")
}

func TestAnAgentOfKarmadasChartIsExaminedThroughItsOwnSecret(t *testing.T) {
	p := quickPlane(t)
	c := p.deployMember()
	ours := tu.Must(member.Read(t.Context(), c, ""))(t)
	deployments, secrets := c.AppsV1().Deployments("karmada-system"), c.CoreV1().Secrets("karmada-system")
	tu.Check(t, deployments.Delete(t.Context(), "karmada-agent", metav1.DeleteOptions{}))
	tu.Check(t, secrets.Delete(t.Context(), join.SecretName, metav1.DeleteOptions{}))
	store := func(name string, kubeconfig []byte) {
		meta := metav1.ObjectMeta{Namespace: "karmada-system", Name: name}
		c.run(workflow.Objects("secret", &corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{"kubeconfig": kubeconfig}}))
	}
	store(join.SecretName, tu.Kubeconfig(t, p.admin))
	c.doctor().has("secret", doctor.Fail, "not the agent's own", "-n NAMESPACE").omits("--overwrite")

	for _, release := range []string{"karmada-agent", "edge"} {
		theirs := ours.Deployment.DeepCopy()
		theirs.ObjectMeta = metav1.ObjectMeta{Name: release, Annotations: map[string]string{"meta.helm.sh/release-name": release}}
		pod := &theirs.Spec.Template.Spec
		pod.Volumes[0].Secret.SecretName = release + "-kubeconfig"
		pod.Containers[0].Command = []string{"/bin/karmada-agent", "--karmada-kubeconfig=/etc/kubeconfig/kubeconfig", "--cluster-name=a", "--cluster-api-endpoint=" + ours.Options.APIEndpoint}
		tu.Must(deployments.Create(t.Context(), theirs, metav1.CreateOptions{}))(t)

		store(release+"-kubeconfig", tu.Must(ours.Credentials.Kubeconfig())(t))
		found := c.doctor().has("secret", doctor.OK, release+"-kubeconfig").has("pods", doctor.OK).has("heartbeat", doctor.OK).
			has("renewal", doctor.Warn, "the tool that installed it", "invite a --rejoin").omits("member deploy")
		tu.Equal(t, found.Count(doctor.Fail), 0)
		store(release+"-kubeconfig", tu.Kubeconfig(t, p.asAgent(p.CA, time.Now().AddDate(0, 0, 10))))
		c.doctor().has("certificate", doctor.Warn, "expires in 9d", "the tool that installed it").omits("member renew")

		store(release+"-kubeconfig", tu.Kubeconfig(t, p.admin))
		found = c.doctor().has("secret", doctor.Warn, "only the pods are examined").has("pods", doctor.OK)
		tu.Equal(t, found.Count(doctor.Fail), 0)
		tu.Check(t, deployments.Delete(t.Context(), release, metav1.DeleteOptions{}))
	}
}

func TestAnAgentThatWouldUploadCredentialsIsNotWell(t *testing.T) {
	p := quickPlane(t)
	c := p.deployMember()
	p.patchCluster("a", `{"spec": {"secretRef": null, "impersonatorSecretRef": null}}`)
	c.doctor().has("identity", doctor.Fail, "--report-secrets=None", "member deploy").omits("--update-cluster")
	c.run(member.Deploy(member.DeployOptions{}))
	c.doctor().clean()
}
