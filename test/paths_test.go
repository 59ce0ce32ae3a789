package test

import (
	"encoding/base64"
	"path/filepath"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

func TestMain(m *testing.M) { tu.Main(m) }

const (
	module  = "github.com/karmadabootstrap/karmada-bootstrap"
	command = module + "/cmd/karmada-bootstrap"
	chart   = "../examples/helm"
)

func program(t testing.TB) string { return tu.Build(t, command) }

func configFor(cp *tu.ControlPlane) bootstrap.Config {
	return bootstrap.Config{Info: clusterinfo.Info{Server: cp.Server, CA: cp.CA.Cert}}
}

func renderJob(t *testing.T, args ...string) *batchv1.Job {
	var job batchv1.Job
	tu.Check(t, yaml.UnmarshalStrict([]byte(tu.Run(t, "", tu.Binary(t, "helm"), append([]string{"template", "release", chart}, args...)...)), &job))
	return &job
}

// runJob runs the Job's arguments, with the kubeconfig where its volume would put it.
func runJob(t *testing.T, job *batchv1.Job, kubeconfig string) string {
	pod := job.Spec.Template.Spec
	mounted := filepath.Join(pod.Containers[0].VolumeMounts[0].MountPath, pod.Volumes[0].Secret.Items[0].Path)
	var args []string
	for _, arg := range pod.Containers[0].Args {
		args = append(args, strings.ReplaceAll(arg, mounted, kubeconfig))
	}
	return tu.Run(t, "", program(t), args...)
}

func TestTheChart(t *testing.T) {
	cp := tu.Shared(t)
	tu.Contains(t, tu.Run(t, "", tu.Binary(t, "helm"), "lint", "--strict", chart), "0 chart(s) failed")
	job := renderJob(t, "--namespace=default", "--values", tu.File(t, "values.yaml", `
image: {registry: "registry.example/", tag: 1}
imagePullSecrets: ["no"]
endpoint: "[2001:db8::1]:5443"
generator: none
extraArgs: ["--label=team=a"]`))
	pod := job.Spec.Template.Spec
	tu.Equal(t, pod.Containers[0].Image, "registry.example/karmada-bootstrap:1")
	tu.Equal(t, pod.ImagePullSecrets, []corev1.LocalObjectReference{{Name: "no"}})
	tu.Equal(t, job.Annotations["helm.sh/hook"], "post-install,post-upgrade")
	tu.Equal(t, *pod.SecurityContext.RunAsNonRoot && !*pod.AutomountServiceAccountToken, true)
	tu.Must(cp.Client.BatchV1().Jobs("default").Create(t.Context(), job, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}))(t)

	runJob(t, job, cp.Kubeconfig)
	// An upgrade with the default values undoes neither choice.
	tu.Omits(t, runJob(t, renderJob(t), cp.Kubeconfig), "created", "updated")
	tu.Equal(t, tu.Must(clusterinfo.Read(t.Context(), cp.Client))(t).Server, "https://[2001:db8::1]:5443")
}

func TestEveryInstallPathEndsWithTheSameObjects(t *testing.T) {
	var want map[string]*unstructured.Unstructured
	for _, path := range []struct {
		name    string
		install func(*testing.T, *tu.ControlPlane) (own string)
	}{
		{"installer", func(t *testing.T, cp *tu.ControlPlane) string {
			tu.Run(t, "", tu.Build(t, module+"/examples/installer"), "--kubeconfig", cp.Kubeconfig)
			return "namespaces//karmada-system"
		}},
		{"operator", func(t *testing.T, cp *tu.ControlPlane) string {
			cp.Kubectl(t, "", "create", "secret", "generic", "admin", "--from-file=karmada.config="+cp.Kubeconfig)
			tu.Run(t, "", tu.Build(t, module+"/examples/operator"), "--kubeconfig", cp.Kubeconfig, "--namespace=default", "--admin-secret=admin", "--init-only")
			return "secrets/default/admin"
		}},
		{"helm", func(t *testing.T, cp *tu.ControlPlane) string {
			runJob(t, renderJob(t), cp.Kubeconfig)
			return ""
		}},
		{"gitops", func(t *testing.T, cp *tu.ControlPlane) string {
			rendered := tu.Run(t, "", program(t), "render", "--endpoint", cp.Server, "--ca-file", tu.File(t, "ca.crt", cp.CA.Cert))
			cp.Kubectl(t, rendered, "apply", "--server-side", "-f", "-")
			return ""
		}},
	} {
		t.Run(path.name, func(t *testing.T) {
			cp := tu.Start(t, tu.Options{NoControllers: true})
			own := path.install(t, cp)
			got := cp.Snapshot(t)
			delete(got, own)
			// Each control plane has its own address and CA, and the operator its own label.
			particulars := strings.NewReplacer(cp.Server, "SERVER", base64.StdEncoding.EncodeToString(cp.CA.Cert), "CA")
			for key, obj := range got {
				unstructured.RemoveNestedField(obj.Object, "metadata", "labels", "app.kubernetes.io/managed-by")
				got[key] = tu.Unstructured(t, particulars.Replace(string(tu.Must(obj.MarshalJSON())(t))))
			}
			if want == nil {
				want = got
			}
			tu.Equal(t, len(got), 10)
			tu.Equal(t, got, want)
		})
	}
}
