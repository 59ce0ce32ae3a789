package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/utils/ptr"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const deployImage = " --agent-image registry.example/karmada-agent:v1.18.0"

// newMember returns an in-memory cluster that runs the stand-in agent, and the flag that names it.
func newMember(t *testing.T) (cluster *bootstraptest.Server, flag string, stopAgent func()) {
	cluster = bootstraptest.NewServer(bootstraptest.NotKarmada)
	t.Cleanup(cluster.Close)
	return cluster, " --kubeconfig " + tu.File(t, "member", tu.Kubeconfig(t, cluster.Config())), tu.RunAgents(t, cluster.Config(), tu.StandInAgent)
}

// invitedLine returns the arguments of the command that invite prints.
func invitedLine(t *testing.T, args string) string {
	t.Helper()
	return strings.TrimPrefix(call(t, 0, "invite "+args).stdout, "karmada-bootstrap")
}

func TestJoinArgsParseBackIntoTheSameOptions(t *testing.T) {
	want := member.Options{
		Namespace: "agents", Image: "registry.example/agent:v1.18.0", PullSecrets: []string{"a", "b"}, Provider: "acme", Region: "north", Zones: []string{"n1", "n2"},
		APIEndpoint: "https://member.example/k8s/c-1", APIProxy: "socks5://in.example:1080", ProxyURL: "http://me:it's@out.example:3128",
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{"cpu": resource.MustParse("100m"), "memory": resource.MustParse("128Mi")}, Limits: corev1.ResourceList{"memory": resource.MustParse("1Gi")},
		},
		Tolerations: []corev1.Toleration{
			{Operator: "Exists"}, {Key: "example.com/a", Operator: "Exists", Effect: "NoSchedule"}, {Key: "b", Operator: "Equal"},
			{Key: "c", Operator: "Equal", Value: "d", Effect: "NoExecute", TolerationSeconds: ptr.To[int64](30)},
		},
		ExtraArgs: []string{"--feature-gates=A=true,B=false", `--x="$(y)" z`},
	}
	cmd := &cobra.Command{}
	input := deployFlags(cmd)
	tu.Check(t, cmd.ParseFlags(tu.Must(want.JoinArgs())(t)[1:]))
	tu.Equal(t, tu.Must(input.options())(t), want)
}

func TestUsageErrorsOfTheMemberCommands(t *testing.T) {
	_, onMember, _ := newMember(t)
	join := "join 127.0.0.1:1 --token abcdef.0123456789abcdef --cluster-name a --discovery-token-ca-cert-hash sha256:" + strings.Repeat("0", 64)
	for line, want := range map[string]string{
		join + " --deploy" + onMember:             "hint: pass --agent-image",
		join + " --output-file - --wait 1s":       "--wait needs --deploy",
		join + " --output-file -" + deployImage:   "--agent-image needs --deploy",
		join + " --deploy --proxy-url proxy:3128": "proxy URL",
		"member": "name a command",
		"member deploy --agent-limits memory=lots":                                      "a name and a quantity",
		"member deploy --agent-toleration a:NoExecute:x":                                "KEY[=VALUE]",
		"member deploy --agent-arg --cluster-name=b":                                    "set from the other options",
		"member deploy --from-file " + os.DevNull:                                       "has no cluster",
		"member deploy --wait -1s":                                                      "too short",
		"member render" + deployImage:                                                   "cluster-name",
		"member renew -n A" + onMember:                                                  `namespace "A"`,
		"member renew --ca-file /nowhere" + onMember:                                    "no such file",
		"member leave --member-only --delete-workloads" + onMember:                      "member only",
		"member render --cluster-name a --proxy-url http://proxy.example" + deployImage: "belongs in the Secret",
	} {
		got := call(t, 2, line)
		tu.Contains(t, got.stderr, want)
		tu.Equal(t, got.stdout, "")
	}
}

func TestMemberRender(t *testing.T) {
	got := call(t, 0, "member render --cluster-name a -n agents --agent-image agent:v1.17.0")
	tu.Contains(t, got.stdout, "kind: Deployment", "namespace: agents", "- --cluster-name=a\n", "runAsNonRoot: true")
	tu.Omits(t, got.stdout, "kind: Secret", "warning", "declared-fields")
	tu.Contains(t, got.stderr, "cannot renew", "--cluster-api-endpoint")
}

func TestFromAnInvitationToLeaving(t *testing.T) {
	cp := invitable(t, "--generator none")
	inBackground(t, "approve --watch")
	cluster, onMember, _ := newMember(t)
	line := invitedLine(t, "a --deploy --cluster-region north"+deployImage)
	tu.Contains(t, call(t, 1, line).stderr, "hint: name the member")
	got := call(t, 0, line+onMember)
	tu.Contains(t, got.stderr, "and will renew\n", "cluster a is Ready", "Deployment karmada-system/karmada-agent created")
	tu.Equal(t, got.stdout, "")
	tu.Contains(t, call(t, 0, line+onMember).stderr, "has already joined as a", "cluster a is Ready", "\n5 unchanged")

	tu.Equal(t, decode[workflow.Report](t, call(t, 0, "member deploy -o json"+onMember).stdout).Changed(), false)
	tu.Contains(t, call(t, 0, "member deploy --agent-image agent:latest"+onMember).stderr, "whether it renews is unknown")
	tu.Contains(t, call(t, 1, "member deploy --cluster-region south"+onMember).stderr, "agent add a --update-cluster")
	tu.Contains(t, call(t, 1, "member renew -n other"+onMember).stderr, "karmada-system, not other", "hint: pass that namespace with -n")
	tu.Contains(t, call(t, 0, "member renew"+onMember).stdout, "karmada-kubeconfig updated", "restarted")

	tu.CreateWork(t, cp.Dynamic(), "a", "web")
	tu.Eventually(t, func() error {
		_, err := cluster.CoreV1().ConfigMaps("default").Get(t.Context(), "web", metav1.GetOptions{})
		return err
	})
	tu.Contains(t, call(t, 1, "member leave"+onMember).stderr, "ConfigMap default/web", "--delete-workloads")
	tu.Contains(t, call(t, 0, "member leave --delete-workloads --dry-run"+onMember).stdout, "Cluster a deleted", "nothing was written")
	got = call(t, 0, "member leave --delete-workloads"+onMember)
	tu.Contains(t, got.stdout, "Cluster a deleted", "karmada-agent deleted")
	tu.Contains(t, got.stderr, "agent prune")
	tu.Omits(t, got.stderr, "agent remove")
	tu.Omits(t, call(t, 0, "member leave"+onMember).stdout, "deleted")
	tu.Equal(t, tu.Must(member.Read(t.Context(), cluster, ""))(t).Deployment, nil)
}

func TestARebuiltMemberComesBack(t *testing.T) {
	cp := plane(t)
	call(t, 0, "init --generator none")
	inBackground(t, "approve --watch")
	_, onMember, stop := newMember(t)
	call(t, 0, invitedLine(t, "a --deploy --cluster-region north"+deployImage)+onMember)
	clusters := tu.Must(dynamic.NewForConfig(cp.Admin()))(t).Resource(tu.Clusters)
	tu.Must(clusters.Patch(t.Context(), "a", types.MergePatchType, []byte(`{"metadata": {"labels": {"tier": "gold"}}, "spec": {"taints": [{"key": "dedicated"}]}}`), metav1.PatchOptions{}))(t)

	file := filepath.Join(t.TempDir(), "agent.kubeconfig")
	for _, rejoin := range []func(onMember string){
		func(onMember string) { call(t, 0, invitedLine(t, "a --rejoin --deploy"+deployImage)+onMember) },
		func(onMember string) {
			call(t, 0, invitedLine(t, "a --rejoin")+" --output-file "+file+onMember)
			callWith(t, string(tu.Must(os.ReadFile(file))(t)), 0, "member deploy --from-file -"+deployImage+onMember)
		},
	} {
		stop()
		var rebuilt *bootstraptest.Server
		rebuilt, onMember, stop = newMember(t)
		rejoin(onMember)
		id := tu.Must(member.Read(t.Context(), rebuilt, ""))(t).ID
		cluster := tu.Must(clusters.Get(t.Context(), "a", metav1.GetOptions{}))(t)
		spec, _, _ := unstructured.NestedMap(cluster.Object, "spec")
		tu.Equal(t, []any{cluster.GetLabels()["tier"], spec["taints"], spec["region"], spec["id"], spec["apiEndpoint"]},
			[]any{"gold", []any{map[string]any{"key": "dedicated"}}, "north", id, rebuilt.Info.Server})
		for _, name := range []string{"a", "a-impersonator"} {
			tu.Equal(t, string(tu.Must(cp.Client.CoreV1().Secrets("karmada-cluster").Get(t.Context(), name, metav1.GetOptions{}))(t).Data["token"]), id)
		}
	}

	// The same credentials do not bring back yet another cluster.
	_, onMember, _ = newMember(t)
	tu.Contains(t, call(t, 1, "member deploy --from-file "+file+deployImage+onMember).stderr, "--rejoin --deploy")
}

func TestTheValuesNameTheMembersEndpoint(t *testing.T) {
	invitable(t, "--generator none")
	inBackground(t, "approve --watch")
	t.Chdir(t.TempDir())
	cluster, onMember, _ := newMember(t)
	values := func(name string) string { return invitedLine(t, name) + " --overwrite --output-values -" }
	tu.Contains(t, call(t, 0, values("a")).stderr, "lack agent.clusterEndpoint")
	tu.Contains(t, call(t, 0, values("b")+" --cluster-api-endpoint https://b.example").stdout, "clusterEndpoint: https://b.example\n")
	// A file needs no member, so one that cannot be read is only a warning.
	tu.Contains(t, call(t, 0, values("d")+" --kubeconfig /nowhere").stderr, "warning: the member cluster cannot be read")
	line := values("c")
	t.Setenv("KUBECONFIG", tu.Flag(onMember, "--kubeconfig"))
	tu.Contains(t, call(t, 0, line).stdout, "clusterEndpoint: "+cluster.Info.Server+"\n")
}

func TestAnOutputAddedToAnInvitationLeavesNoKeyInTheFolder(t *testing.T) {
	invitable(t, "--generator none")
	inBackground(t, "approve --watch")
	t.Chdir(t.TempDir())
	cluster, onMember, _ := newMember(t)
	call(t, 0, invitedLine(t, "a")+" --output-secret"+onMember)
	tu.Equal(t, tu.Must(member.Read(t.Context(), cluster, ""))(t).Credentials.ClusterName, "a")
	call(t, 0, invitedLine(t, "b")+" --output-values -")
	tu.Equal(t, len(tu.Must(os.ReadDir("."))(t)), 0)

	call(t, 0, invitedLine(t, "c"))
	tu.Equal(t, tu.Must(filepath.Glob("*"))(t), []string{"karmada-agent.kubeconfig"})
}

func TestNoHintLeadsToWhatIsAnothers(t *testing.T) {
	invitable(t, "--generator none")
	inBackground(t, "approve --watch")
	cluster, onMember, _ := newMember(t)
	tu.Must(workflow.Run(t.Context(), cluster, []workflow.Task{workflow.Objects("chart",
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "karmada-system"}},
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "karmada-system", Name: "karmada-kubeconfig"}, Data: map[string][]byte{"kubeconfig": []byte("the admin's")}},
	)}))(t)
	refused := func(line string, phrases ...string) {
		t.Helper()
		got := call(t, 1, line+onMember).stderr
		tu.Contains(t, got, phrases...)
		tu.Omits(t, got, "--overwrite", "--member-only", "finishes")
	}
	line := invitedLine(t, "a --deploy"+deployImage)
	for _, line := range []string{line, invitedLine(t, "b") + " --output-secret", "member deploy", "member renew"} {
		refused(line, "a namespace of its own with -n")
	}
	tu.Contains(t, call(t, 0, "member leave"+onMember).stdout, "karmada-kubeconfig kept")

	call(t, 0, line+" -n agents"+onMember)
	claim := []byte(`{"metadata": {"annotations": {"meta.helm.sh/release-name": "theirs"}}}`)
	tu.Must(cluster.AppsV1().Deployments("agents").Patch(t.Context(), "karmada-agent", types.MergePatchType, claim, metav1.PatchOptions{}))(t)
	for _, line := range []string{line, "member deploy", "member leave"} {
		refused(line+" -n agents", "helm uninstall", "invite a --rejoin --deploy")
	}
}
