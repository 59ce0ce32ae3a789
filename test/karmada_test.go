package test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

func TestWithKarmadasOwnPrograms(t *testing.T) {
	karmadactl, manager := tu.KarmadaProgram(t, "karmadactl"), tu.KarmadaProgram(t, "controller-manager")
	cp, member := tu.Start(t, tu.Options{}), tu.Start(t, tu.Options{NotKarmada: true, Controllers: "deployment,replicaset"})
	cp.Create(t, tu.Named("Namespace", "", "karmada-system"))
	// The manager builds indexes on these before it starts any controller.
	for group, kinds := range map[string][]string{
		"work.karmada.io/v1alpha2":   {"ResourceBinding", "ClusterResourceBinding"},
		"config.karmada.io/v1alpha1": {"ResourceInterpreterCustomization", "ResourceInterpreterWebhookConfiguration"},
		"policy.karmada.io/v1alpha1": {"PropagationPolicy", "ClusterPropagationPolicy", "OverridePolicy", "ClusterOverridePolicy"},
	} {
		for _, kind := range kinds {
			resource, _ := meta.UnsafeGuessKindToResource(schema.FromAPIVersionAndKind(group, kind))
			cp.InstallCRD(t, resource, kind, map[bool]string{true: "Cluster", false: "Namespaced"}[strings.HasPrefix(kind, "Cluster") || strings.Contains(kind, "Interpreter")])
		}
	}
	approver := tu.StartProcess(t, manager, "--kubeconfig="+cp.Kubeconfig, "--controllers=agentcsrapproving", "--leader-elect=false", "--metrics-bind-address=0", "--health-probe-bind-address=0")
	t.Setenv("KUBECONFIG", cp.Kubeconfig)
	ours := func(args ...string) string { return tu.Run(t, "", program(t), args...) }

	attempts := 0
	// register exits with 0 when its preflight fails, so the outcome is the agent's kubeconfig.
	register := func(line, cluster string) (output string, agent *rest.Config) {
		attempts++
		namespace := fmt.Sprint("agent-", attempts)
		_ = member.Client.RbacV1().ClusterRoles().Delete(t.Context(), "karmada-agent", metav1.DeleteOptions{})
		args := strings.Fields(line)[1:]
		args = append(args, "--kubeconfig="+member.Kubeconfig, "--namespace="+namespace, "--cluster-name="+cluster, "--karmada-agent-replicas=0", "--discovery-timeout=90s")
		out, _ := exec.CommandContext(t.Context(), karmadactl, args...).CombinedOutput()
		if secret, err := member.Client.CoreV1().Secrets(namespace).Get(t.Context(), "karmada-kubeconfig", metav1.GetOptions{}); err == nil {
			agent = tu.Must(clientcmd.RESTConfigFromKubeConfig(secret.Data["karmada-kubeconfig"]))(t)
		}
		return string(out), agent
	}
	joins := func(line, cluster string) {
		t.Helper()
		output, agent := register(line, cluster)
		if agent == nil || !strings.Contains(output, "joined successfully") {
			t.Fatalf("%s\n%s", output, approver.Output())
		}
		tu.Must(tu.Must(dynamic.NewForConfig(agent))(t).Resource(tu.Works).Namespace("karmada-es-"+cluster).List(t.Context(), metav1.ListOptions{}))(t)
		tu.Omits(t, ours("agent", "add", cluster), "created", "updated")
	}

	line := ours("init", "--generator=wildcard", "--print-register-command")
	joins(line, "wildcard")

	// Tokens are interchangeable.
	theirs := tu.Must(tokens.Parse(tu.Run(t, "", karmadactl, "token", "create", "--kubeconfig="+cp.Kubeconfig)))(t)
	tu.Contains(t, ours("doctor", "--token", theirs.Reveal(), "--probe", "--wait=1m"), "token "+theirs.ID()+" is live", "approved and signed")
	tu.Contains(t, tu.Run(t, "", karmadactl, "token", "list", "--kubeconfig="+cp.Kubeconfig), tu.Flag(line, "--token"))

	line = ours("init", "--reset=generator", "--print-register-command")
	joins(line, "plain")
	cp.CreateCluster(t, "plain")
	output, _ := register(line, "plain")
	tu.Contains(t, output, "already exists")
	tu.Contains(t, ours("agent", "add", "plain"), "8 unchanged")

	tu.StartProcess(t, program(t), "approve", "--watch")
	joins(ours("invite", "invited"), "invited")
}
