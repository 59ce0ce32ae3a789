package controller_test

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/controller"
	"github.com/karmadabootstrap/karmada-bootstrap/fleet"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// startForMembers runs an operator with no right but those that it asks for.
func startForMembers(t *testing.T) (tu.Host, tu.Members, *running) {
	t.Parallel()
	server, c := newServer(t, bootstraptest.NotKarmada), controller.Controller{Operator: true, Members: true}
	host, members, opts := tu.NewHost(t, server.Config()), tu.NewMembers(t, server.Config()), fixed(server.ConfigFor("controller"))
	grant(t, server, c, opts)
	return host, members, start(t, c, opts)
}

func TestAMemberIsEnrolledUpgradedAndLeftAlone(t *testing.T) {
	host, members, r := startForMembers(t)
	plane, cluster := add(t, host, "g", nil), newServer(t, bootstraptest.NotKarmada)
	members.Apply(t, "east", `{controlPlane: g, clusterName: a, kubeconfigSecretRef: {name: east-kubeconfig}, agent: {image: "agent:v1.18.0", zones: [z1], resources: {limits: {memory: 1Gi}}}}`)
	members.Await(t, "east", "Enrolled False Invalid", "does not exist yet")
	members.SetKubeconfig(t, "east", cluster.Config())
	members.Await(t, "east", "Enrolled True", "Ready False NotRegistered")
	cluster.ClearActions()
	r.awaitQuiet(t, func(int) {})
	tu.Equal(t, tu.Take(cluster), nil)

	stop := tu.RunAgents(t, cluster.Config(), tu.StandInAgent)
	members.Await(t, "east", "Ready True")
	const labels = `{control_plane="default/g",member="a"} `
	tu.AwaitPage(t, r.metrics, "member_ready"+labels+"1", "member_heartbeat_age_seconds"+labels, "member_certificate_expiry_timestamp_seconds"+labels+"1.")
	members.Apply(t, "twin", `{controlPlane: g, clusterName: a}`)
	members.Await(t, "twin", "Enrolled False Invalid", "default/east declares the cluster a")

	members.Apply(t, "east", `{controlPlane: g, clusterName: a, kubeconfigSecretRef: {name: east-kubeconfig}, agent: {image: "agent:v1.18.1", zones: []}}`)
	members.Await(t, "east", "Enrolled True", "Ready True")
	agent := tu.Must(member.Read(t.Context(), cluster, ""))(t).Options
	tu.Equal(t, fmt.Sprint(agent.Image, agent.Zones, agent.Resources.Limits.Memory()), "agent:v1.18.1[] 1Gi")

	stop()
	cluster.ClearActions()
	down := []byte(`{"status": {"conditions": [{"type": "Ready", "status": "Unknown", "message": "it stopped posting"}]}}`)
	tu.Must(plane.Dynamic().Resource(tu.Clusters).Patch(t.Context(), "a", types.MergePatchType, down, metav1.PatchOptions{}, "status"))(t)
	members.Await(t, "east", "Ready False ClusterNotReady", "it stopped posting")
	tu.AwaitPage(t, r.metrics, "member_ready"+labels+"0")

	tu.Check(t, members.Delete(t.Context(), "east", metav1.DeleteOptions{}))
	members.Await(t, "twin", "Enrolled True Joined")
	tu.Equal(t, tu.Take(cluster), nil)
	tu.Equal(t, tu.Must(fleet.List(t.Context(), plane))(t)[0].Rights.Lacks, nil)
}

func TestAMemberWithNoKubeconfigGetsAnInvitation(t *testing.T) {
	host, members, _ := startForMembers(t)
	plane, cluster := add(t, host, "h", nil), newServer(t, bootstraptest.NotKarmada)
	command := func(phrase string) string {
		return tu.AwaitText(t, func() (string, error) {
			secret, err := host.CoreV1().Secrets("default").Get(t.Context(), "edge-join-command", metav1.GetOptions{})
			return fmt.Sprint(string(secret.Data["command"]), " ", err), nil
		}, phrase)
	}
	members.Apply(t, "edge", `{controlPlane: h, agent: {image: "agent:v1.18.0"}}`)
	members.Await(t, "edge", "Enrolled False Invited", "edge-join-command")
	first := command("--cluster-name edge --deploy --agent-image agent:v1.18.0")
	members.Apply(t, "edge", `{controlPlane: h, agent: {image: "agent:v1.18.0", region: north}}`)
	tu.Equal(t, tu.Flag(command("--cluster-region north"), "--token"), tu.Flag(first, "--token"))

	token := tu.Must(tokens.Parse(tu.Flag(first, "--token")))(t)
	run(t, cluster, member.Join(member.JoinOptions{
		Join: join.Options{Endpoint: plane.Info.Server, CA: plane.Info.CA, Token: token, ClusterName: "edge"}, Agent: member.Options{Image: "agent:v1.18.0"},
	}))
	command("not found")
	members.Await(t, "edge", "has been used")
	tu.RunAgents(t, cluster.Config(), tu.StandInAgent)
	members.Await(t, "edge", "Enrolled True Joined", "Ready True")

	run(t, plane, fleet.Remove(fleet.RemoveOptions{}, "system:karmada:agent:out"))
	members.Apply(t, "out", `{controlPlane: h, agent: {image: "agent:v1.18.0"}}`)
	members.Await(t, "out", "Enrolled False Refused", "removed")
}

func TestAMemberReachesOnlyItsOwnNamespaceAndInlineCredentials(t *testing.T) {
	host, members, _ := startForMembers(t)
	add(t, host, "i", nil)
	cluster := newServer(t, bootstraptest.NotKarmada)
	members.SetKubeconfig(t, "a", cluster.Config())
	run(t, host, workflow.Objects("tenant", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "tenant"}}))
	tenant := members.In("tenant")
	tenant.Apply(t, "a", `{controlPlane: i, kubeconfigSecretRef: {name: a-kubeconfig}, agent: {image: agent}}`)

	plugin := strings.Replace(string(tu.Kubeconfig(t, cluster.Config())), "  user:\n", "  user:\n    tokenFile: "+os.DevNull+"\n", 1)
	run(t, host, workflow.Objects("secret", &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "file"}, StringData: map[string]string{"config": plugin}}))
	for name, c := range map[string][2]string{
		"file":     {`{controlPlane: i, kubeconfigSecretRef: {name: file, key: config}}`, "only inline credentials"},
		"key":      {`{controlPlane: i, kubeconfigSecretRef: {name: file}}`, `no key "value"`},
		"plane":    {`{kubeconfigSecretRef: {name: a-kubeconfig}}`, "spec.controlPlane: missing"},
		"quantity": {`{controlPlane: i, agent: {resources: {limits: {memory: lots}}}}`, "quantities must match"},
		"a.b":      {`{controlPlane: i}`, `cluster name "a.b"`},
	} {
		members.Apply(t, name, c[0])
		members.Await(t, name, "Enrolled False Invalid", c[1])
	}
	tenant.Await(t, "a", "Enrolled False NoControlPlane", "tenant/i")
	tu.Equal(t, len(cluster.Actions()), 0)
}

func TestMembersOfOneControlPlane(t *testing.T) {
	t.Parallel()
	plane, host := newServer(t), newServer(t, bootstraptest.NotKarmada)
	members := tu.NewMembers(t, host.Config())
	c, opts := controller.Controller{Members: true, Host: controller.Host{Config: host.Config()}}, fixed(plane.ConfigFor("controller"))
	tu.Fails(t, c.Run(t.Context(), opts), "the namespaces whose Members")
	c.Host.Namespaces = []string{"default"}
	grant(t, plane, c, opts)
	r := start(t, c, opts)

	// More members hang than are enrolled at once.
	ca := tu.NewCA(t)
	silent := &rest.Config{TLSClientConfig: rest.TLSClientConfig{CAData: ca.Cert}, Host: tu.ServeTLS(t, ca, func(_ http.ResponseWriter, request *http.Request) { <-request.Context().Done() })}
	members.SetKubeconfig(t, "silent", silent)
	for i := range 20 {
		members.Apply(t, fmt.Sprint("silent-", i), `{kubeconfigSecretRef: {name: silent-kubeconfig}, agent: {image: agent}}`)
	}
	declare := func(spec string) *bootstraptest.Server {
		cluster := newServer(t, bootstraptest.NotKarmada)
		members.SetKubeconfig(t, "a", cluster.Config())
		members.Apply(t, "a", `{kubeconfigSecretRef: {name: a-kubeconfig}, agent: {image: agent}`+spec+"}")
		return cluster
	}
	declare("")
	members.Await(t, "a", "Enrolled True")
	tu.Equal(t, members.Status(t, "silent-0"), "")
	tu.AwaitPage(t, r.probes+"/readyz", "200 OK")

	// Cluster API makes the cluster anew.
	declare("")
	members.Await(t, "a", "Enrolled False Refused", "the name is taken")
	rebuilt := declare(", rejoin: true")
	members.Await(t, "a", "Enrolled True")
	tu.Equal(t, tu.Must(member.Read(t.Context(), rebuilt, ""))(t).Credentials.User, tu.Must(fleet.List(t.Context(), plane))(t)[0].Rights.User)
	run(t, plane, fleet.Remove(fleet.RemoveOptions{}, "a"))
	declare(", rejoin: true")
	members.Await(t, "a", "Enrolled False Refused", "removed")
}
