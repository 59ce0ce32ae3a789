package test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// cli runs the command on a control plane, checks its exit code, and returns both of its streams.
func cli(t *testing.T, cp *tu.ControlPlane, code int, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program(t), args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+cp.Kubeconfig)
	output, _ := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != code {
		t.Fatalf("%q: want exit code %d, got %s:\n%s", args, code, cmd.ProcessState, output)
	}
	return string(output)
}

// joinArgs returns the arguments of a register command that join takes too.
func joinArgs(line string) []string {
	return strings.Fields(strings.Replace(line, " --enable-cert-rotation", "", 1))[2:]
}

// powers are what the authorizer lets the generator and plain tokens do.
type powers struct{ ReadsSecrets, Escalates, KarmadaApproves bool }

func awaitPowers(t *testing.T, cp *tu.ControlPlane, want powers) {
	t.Helper()
	may := func(user string, groups []string, attributes authorizationv1.ResourceAttributes) bool {
		return tu.Must(request.Allowed(t.Context(), cp.Client, user, groups, &attributes))(t)
	}
	tu.Eventually(t, func() error {
		got := powers{
			may(tu.Generator, nil, authorizationv1.ResourceAttributes{Verb: "get", Resource: "secrets"}),
			may(tu.Generator, nil, authorizationv1.ResourceAttributes{Verb: "escalate", Group: "rbac.authorization.k8s.io", Resource: "clusterroles"}),
			may("token", []string{tokens.Group}, authorizationv1.ResourceAttributes{Verb: "create", Group: "certificates.k8s.io", Resource: "certificatesigningrequests", Subresource: "clusteragent"}),
		}
		if got != want {
			return fmt.Errorf("got %+v, want %+v", got, want)
		}
		return nil
	})
}

// isSafe checks that the generator cannot become an admin, and that an agent cannot write another's heartbeat.
func isSafe(t *testing.T, cp *tu.ControlPlane) {
	t.Helper()
	tu.Must(workflow.Run(t.Context(), cp.Client, []workflow.Task{rbac.Agents(rbac.AgentOptions{}, "a")}))(t)
	awaitPowers(t, cp, powers{Escalates: true, KarmadaApproves: true})
	for user, attempt := range map[string]struct{ object, refusal string }{
		tu.Generator: {`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: out}, roleRef: {kind: ClusterRole, name: cluster-admin},
subjects: [{kind: User, name: "` + tu.Generator + `"}]}`, "the generator may only"},
		rbac.AgentUser("a"): {`{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {namespace: karmada-cluster, name: b}}`, "an agent may only"},
	} {
		kubeconfig := tu.File(t, "config", tu.Kubeconfig(t, cp.As(t, user, rbac.AgentGroup)))
		path := tu.File(t, "object.yaml", "---\n"+attempt.object)
		// kubectl does not wait for a rendered policy.
		tu.AwaitText(t, func() (string, error) {
			output, _ := exec.CommandContext(t.Context(), tu.Binary(t, "kubectl"), "--kubeconfig", kubeconfig, "--cache-dir", filepath.Dir(kubeconfig),
				"create", "--dry-run=server", "--validate=false", "-f", path).CombinedOutput()
			return string(output), nil
		}, attempt.refusal)
	}
}

// chartObjects returns what the Job of Karmada's chart applies, as this module's fixtures have it.
func chartObjects(t *testing.T, cp *tu.ControlPlane) string {
	var documents []string
	for _, obj := range tu.BootstrapObjects(t, tu.AsChart, "https://karmada-apiserver.karmada-system.svc:5443", cp.CA.Cert) {
		documents = append(documents, string(tu.Must(obj.MarshalJSON())(t)))
	}
	return strings.Join(documents, "\n")
}

func TestKarmadasChartUpgradesInAnyModeAndOrder(t *testing.T) {
	t.Parallel()
	upgradesInAnyModeAndOrder(t, chartObjects)
}

// This needs a checkout of Karmada, and skips without one.
func TestWithKarmadaItsChartsOwnTemplateUpgrades(t *testing.T) {
	tu.KarmadaProgram(t, "karmadactl")
	upgradesInAnyModeAndOrder(t, func(t *testing.T, _ *tu.ControlPlane) string { return realChartObjects(t, tu.NewCA(t).Cert) })
}

// realChartObjects renders the template of Karmada's chart that has the ten objects.
func realChartObjects(t *testing.T, ca []byte) string {
	source, dir := filepath.Join(os.Getenv("KARMADA_SRC"), "charts/karmada"), t.TempDir()
	tu.Check(t, os.Mkdir(filepath.Join(dir, "templates"), 0o700))
	files := map[string][]byte{
		"Chart.yaml":            []byte("{apiVersion: v2, name: karmada, version: 0.0.0}"),
		"templates/static.yaml": []byte(`{{ include "karmada.bootstrapToken.configuration" . }}`),
	}
	for _, name := range []string{"values.yaml", "templates/_helpers.tpl", "templates/_karmada_bootstrap_token_configuration.tpl"} {
		files[name] = tu.Must(os.ReadFile(filepath.Join(source, name)))(t)
	}
	for name, content := range files {
		tu.Check(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	rendered := tu.Run(t, "", tu.Binary(t, "helm"), "template", "karmada", dir, "--set=certs.mode=custom", "--set-file=certs.custom.caCrt="+tu.File(t, "ca.crt", ca))
	tu.Contains(t, rendered, "name: "+generatorName)
	return rendered
}

func upgradesInAnyModeAndOrder(t *testing.T, objects func(*testing.T, *tu.ControlPlane) string) {
	for _, c := range []struct {
		flag       string
		want       powers
		chartFirst bool
	}{
		{"--label=a=b", powers{Escalates: true, KarmadaApproves: true}, true},
		{"--label=a=b", powers{Escalates: true, KarmadaApproves: true}, false},
		{"--token-approver=controller", powers{Escalates: true}, true},
		{"--generator=none", powers{}, true},
		{"--generator=none", powers{}, false},
		{"--generator=wildcard", powers{true, true, true}, false},
	} {
		t.Run(fmt.Sprint(c.flag, " chart first ", c.chartFirst), func(t *testing.T) {
			t.Parallel()
			cp := tu.Shared(t)
			chart := objects(t, cp)
			if c.chartFirst {
				cp.Kubectl(t, chart, "apply", "-f", "-")
			}
			cli(t, cp, 0, "init", c.flag)
			for range 2 {
				// The Job's apply succeeds, and no program of ours is running.
				cp.Kubectl(t, chart, "apply", "-f", "-")
				awaitPowers(t, cp, c.want)
			}
			tu.Omits(t, cli(t, cp, 0, "init"), "ClusterRole "+generatorName+" updated", "autoapprover updated")
		})
	}
}

func TestAnOrdinaryClusterIsToldFromAControlPlane(t *testing.T) {
	t.Parallel()
	cp, ctx := tu.Start(t, tu.Options{NotKarmada: true, NoControllers: true}), t.Context()
	theirs := tu.Unstructured(t, `{apiVersion: v1, kind: ConfigMap, metadata: {namespace: kube-public, name: cluster-info}, data: {kubeconfig: theirs}}`)
	cp.Create(t, theirs)
	isOrdinary := func(saw string) {
		t.Helper()
		before := cp.Snapshot(t)
		tu.AwaitText(t, func() (string, error) { return cli(t, cp, 1, "init"), nil }, "not a Karmada control plane", saw, "--any-cluster")
		_, err := bootstrap.Ensure(ctx, cp.Client, configFor(cp))
		tu.Fails(t, err, bootstrap.ErrNotKarmada.Error(), saw)
		_, err = bootstrap.Remove(ctx, cp.Client, bootstrap.Config{}, workflow.All())
		tu.Fails(t, err, saw)
		tu.Equal(t, cp.Snapshot(t), before)
		tu.Must(member.Read(ctx, cp.Client, ""))(t)
	}
	const apiService = `---
{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1alpha1.cluster.karmada.io},
spec: {group: cluster.karmada.io, version: v1alpha1, groupPriorityMinimum: 2000, versionPriority: 10, service: {namespace: default, name: absent}}}`
	node := tu.Named("Node", "", "worker")

	isOrdinary("no karmada.io API group")
	cp.InstallCRD(t, schema.GroupVersionResource{Group: "operator.karmada.io", Version: "v1alpha1", Resource: "karmadas"}, "Karmada", "Namespaced")
	isOrdinary("it serves operator.karmada.io, but not cluster.karmada.io")
	cp.Kubectl(t, apiService, "create", "-f", "-")
	isOrdinary("which does not answer, and none of the CRDs of work.karmada.io")
	cp.Create(t, node)
	cp.InstallCRD(t, tu.Works, "Work", "Namespaced")
	isOrdinary("it has Nodes, such as worker")
	cp.Kubectl(t, apiService, "delete", "-f", "-")
	isOrdinary("work.karmada.io, but not cluster.karmada.io")

	// Karmada's first releases had a CRD for Clusters. A caller that may not see the Nodes cannot tell.
	cp.InstallCRD(t, tu.Clusters, "Cluster", "Cluster")
	isOrdinary("it has Nodes, such as worker")
	_, err := workflow.Run(ctx, tu.Client(t, cp.As(t, "nobody")), []workflow.Task{bootstrap.CheckServer(bootstrap.ServerCheck{})})
	tu.Fails(t, err, "cannot tell", "list nodes")
	cp.Kubectl(t, "", "delete", "crd", "clusters.cluster.karmada.io")

	// This is a control plane while it is being installed.
	cp.Kubectl(t, "", "wait", "--for=delete", "apiservice/v1alpha1.cluster.karmada.io")
	cp.Kubectl(t, apiService, "create", "-f", "-")
	cp.Delete(t, node)
	tu.Eventually(t, func() error {
		_, err := bootstrap.Ensure(ctx, cp.Client, configFor(cp))
		return err
	})
	_, err = member.Read(ctx, cp.Client, "")
	if !errors.Is(err, join.ErrNotMember) {
		t.Errorf("want ErrNotMember, got %v", err)
	}
	tu.Fails(t, err, "it has the API group cluster.karmada.io, and no Nodes")

	// A caller can say that any cluster will do.
	cp.Create(t, node)
	cli(t, cp, 0, "init", "--any-cluster")
	tu.Must(bootstrap.Ensure(ctx, cp.Client, configFor(cp), workflow.Skip(bootstrap.CheckServerTask)))(t)
	cli(t, cp, 0, "remove", "--all", "--any-cluster")
}

func TestTheControllerDeniesAPlainTokenAnotherMembersName(t *testing.T) {
	t.Parallel()
	cp := tu.Shared(t)
	cp.StartApprover(t)
	tu.Contains(t, cli(t, cp, 0, "init", "--print-register-command"), "can claim any member's name", "--enable-cert-rotation")
	controller := tu.StartProcess(t, program(t), "controller", "--kubeconfig", cp.Kubeconfig)
	awaitPowers(t, cp, powers{Escalates: true})

	output := cli(t, cp, 0, "token", "create", "--print-register-command")
	tu.Omits(t, output, "can claim")
	line := regexp.MustCompile("(?m)^karmadactl register.*").FindString(output)
	tu.Must(tu.Register(t, line, "first"))(t)
	cp.CreateCluster(t, "first")
	claim := append([]string{"join"}, joinArgs(line)...)
	tu.Contains(t, cli(t, cp, 1, append(claim, "--cluster-name=first", "--output-file", filepath.Join(t.TempDir(), "config"))...), "the name first is taken")
	tu.AwaitEvent(t, cp.Client, "Warning TokenDenied", "first is taken")

	// With no approver running registration waits, and doctor's fix hands it back for good.
	tu.Equal(t, controller.Interrupt(), 0)
	tu.Contains(t, cli(t, cp, 1, "doctor", "--probe", "--timeout=6s"), "the token approver is controller", "init --token-approver karmada")
	cli(t, cp, 0, "init", "--token-approver", "karmada")
	awaitPowers(t, cp, powers{Escalates: true, KarmadaApproves: true})
	tu.Must(tu.Register(t, line, "second"))(t)
	tu.Check(t, cp.Client.CoreV1().ConfigMaps("kube-public").Delete(t.Context(), "cluster-info", metav1.DeleteOptions{}))
	tu.StartProcess(t, program(t), "controller", "--kubeconfig", cp.Kubeconfig)
	tu.AwaitEvent(t, cp.Client, "BootstrapRepaired", "kube-public/cluster-info created")
	tu.Equal(t, tu.Must(bootstrap.ReadChoices(t.Context(), cp.Client))(t).TokenApprover, rbac.KarmadaApprover)
}
