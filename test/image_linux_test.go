package test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
)

// install runs Helm against the host cluster, and returns the pod of the Deployment that it stored.
// Each call picks new ports, since the pods share this machine's network.
func install(t *testing.T, host *tu.ControlPlane, values string) corev1.PodSpec {
	port := func() string { _, port, _ := net.SplitHostPort(tu.FreeAddress(t)); return port }
	values += fmt.Sprintf("\ncontroller: {bindAddress: 127.0.0.1, probePort: %s, metricsPort: %s}", port(), port())
	tu.Run(t, "", tu.Binary(t, "helm"), "upgrade", "--install", "release", chart, "--kubeconfig", host.Kubeconfig, "--namespace=default", "--values", tu.File(t, "values.yaml", values))
	return tu.Must(host.Client.AppsV1().Deployments("default").Get(t.Context(), "release-controller", metav1.GetOptions{}))(t).Spec.Template.Spec
}

// awaitRepair deletes a binding, and waits until it is back.
func awaitRepair(t testing.TB, cp *tu.ControlPlane) {
	t.Helper()
	const name = "system:karmada:agent-bootstrap"
	bindings := cp.Client.RbacV1().ClusterRoleBindings()
	tu.Check(t, bindings.Delete(t.Context(), name, metav1.DeleteOptions{}))
	tu.Eventually(t, func() error { _, err := bindings.Get(t.Context(), name, metav1.GetOptions{}); return err })
}

// revocableAdmin returns an admin outside system:masters, who loses every right at revoke.
func revocableAdmin(t *testing.T, cp *tu.ControlPlane, user string) (config *rest.Config, revoke func()) {
	cp.Kubectl(t, "", "create", "clusterrolebinding", user, "--clusterrole=cluster-admin", "--user="+user)
	return cp.As(t, user), func() { cp.Delete(t, tu.Named("ClusterRoleBinding", "", user)) }
}

func TestLongTheImageRunsTheChartsPods(t *testing.T) {
	tu.Long(t)
	t.Parallel()
	bwrap := tu.Binary(t, "bwrap")
	k := kubelet{buildImage(t), tu.Start(t, tu.Options{NotKarmada: true, NoControllers: true}), map[string]string{}}
	installOperatorsCRD(t, k.host)
	host := tu.NewHost(t, k.host.Admin())

	t.Run("the Job takes each installer's Secret", func(t *testing.T) {
		for name, c := range map[string]struct{ key, values string }{
			"karmada-kubeconfig":   {"kubeconfig", ""},
			"karmada-admin-config": {"karmada.config", "kubeconfig: {secretName: karmada-admin-config}"},
			"own":                  {"value", "kubeconfig: {secretName: own, key: value}"},
		} {
			cp := tu.Shared(t)
			k.host.Kubectl(t, "", "create", "secret", "generic", name, "--from-file="+c.key+"="+cp.Kubeconfig)
			tu.Contains(t, tu.Run(t, "", bwrap, k.command(t, jobPod(t, c.values))...), "cluster-info created")
		}
		tu.Equal(t, tu.Must(os.Stat(filepath.Join(k.root, "tmp")))(t).Mode(), os.ModeDir|os.ModeSticky|0o777)
	})

	t.Run("the controller follows its mounted Secret", func(t *testing.T) {
		cp := tu.Shared(t)
		first, revoke := revocableAdmin(t, cp, "first")
		host.SetKubeconfig(t, "single", tu.Kubeconfig(t, first))
		pod := install(t, k.host, "mode: controller\nkubeconfig: {secretName: single-admin-config}\nextraArgs: [--log-format=json]")
		process := k.start(t, pod)
		tu.AwaitPage(t, portURL(pod.Containers[0], "metrics")+"/metrics", `karmada_bootstrap_ready{control_plane=""} 1`)

		host.SetKubeconfig(t, "single", tu.Kubeconfig(t, cp.Admin()))
		k.project(t, pod.Volumes[0].Secret)
		tu.AwaitText(t, func() (string, error) { return process.Output(), nil }, `"msg":"Starting over with a new kubeconfig"`)
		revoke()
		awaitRepair(t, cp)
	})

	t.Run("the operator's pods serve a Karmada through trouble", func(t *testing.T) {
		ctx, cp := t.Context(), tu.Shared(t)
		leader := k.start(t, install(t, k.host, "mode: operator"))
		first, revoke := revocableAdmin(t, cp, "first")
		host.Create(t, "demo", first, map[string]string{"karmada-bootstrap/register-command": "true", "karmada-bootstrap/endpoint": cp.Server})
		host.SetReady(t, "demo", metav1.ConditionTrue)
		line := host.AwaitCommand(t, "demo", "karmadactl register")
		k.start(t, install(t, k.host, "mode: operator"))

		t.Log("the leader is killed, and the API server restarts while the Lease runs out")
		leader.Stop()
		cp.RestartAPIServer(t)
		awaitRepair(t, cp)

		t.Log("the API server restarts under the new leader")
		cp.RestartAPIServer(t)
		awaitRepair(t, cp)

		t.Log("the admin's Secret is rotated")
		revoke()
		host.SetKubeconfig(t, "demo", tu.Kubeconfig(t, cp.Admin()))
		awaitRepair(t, cp)
		cp.ResumeControllers(t)
		cp.StartApprover(t)
		tu.Must(tu.Register(t, line, "member1"))(t)

		t.Log("Karmada's chart puts its objects back")
		host.Annotate(t, "demo", "generator", "none")
		tu.AwaitEvent(t, host, "demo Warning RegisterCommandRefused")
		host.Annotate(t, "demo", "generator", "")
		host.Annotate(t, "demo", "endpoint", "")
		for _, obj := range tu.BootstrapObjects(t, tu.AsChart, "https://karmada-apiserver.karmada-system.svc:5443", cp.CA.Cert) {
			cp.Kubectl(t, string(tu.Must(obj.MarshalJSON())(t)), "apply", "--server-side", "--force-conflicts", "-f", "-")
		}
		tu.Eventually(t, func() error {
			role := tu.Must(cp.Client.RbacV1().ClusterRoles().Get(ctx, "system:karmada:agent-rbac-generator", metav1.GetOptions{}))(t)
			if info, err := clusterinfo.Read(ctx, cp.Client); err != nil || info.Server != cp.Server || len(role.Rules[0].Resources) > 0 {
				return errors.Join(fmt.Errorf("the endpoint is %s, and the generator has %v", info.Server, role.Rules), err)
			}
			return nil
		})
		tu.Equal(t, tu.Must(bootstrap.ReadChoices(ctx, cp.Client))(t).Generator, rbac.None)
	})

	t.Run("join can write only to the temporary folder", func(t *testing.T) {
		cp, pod := tu.Shared(t), jobPod(t, "")
		cp.StartApprover(t)
		line := tu.Run(t, "", program(t), "init", "--kubeconfig", cp.Kubeconfig, "--print-register-command")
		tu.Run(t, "", program(t), "agent", "add", "--kubeconfig", cp.Kubeconfig, "member1")
		joinTo := func(path string) (string, error) {
			pod.Containers[0].Args = append([]string{"join", "--cluster-name=member1", "--output-file=" + path}, joinArgs(line)...)
			out, err := exec.CommandContext(t.Context(), bwrap, k.command(t, pod)...).CombinedOutput()
			return string(out), err
		}
		// A member has no admin's Secret.
		pod.Containers[0].Env = nil
		pod.Containers[0].VolumeMounts = slices.DeleteFunc(pod.Containers[0].VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == "kubeconfig" })
		out, err := joinTo("/agent.kubeconfig")
		tu.Fails(t, err)
		tu.Contains(t, out, "read-only file system")
		if out, err = joinTo("/tmp/agent.kubeconfig"); err != nil {
			t.Fatal(err, out)
		}
	})
}
