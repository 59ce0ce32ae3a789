package test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

// image is an unpacked image.
type image struct {
	root   string
	Config struct {
		User       string
		Entrypoint []string
	}
}

// buildImage runs `make image` for this machine, and unpacks it as a container runtime would.
func buildImage(t *testing.T) image {
	tu.Slow(t)
	dir, img := t.TempDir(), image{root: t.TempDir()}
	tu.Run(t, "", "make", "-C", "..", "image", "DIST="+dir, "VERSION=v0.0.3", "ARCHES="+runtime.GOARCH)
	tu.Run(t, "", "tar", "-xf", filepath.Join(dir, "karmada-bootstrap_v0.0.3_oci.tar"), "-C", dir)
	type descriptor struct{ Digest string }
	blob := func(d descriptor) string { return filepath.Join(dir, "blobs", strings.Replace(d.Digest, ":", "/", 1)) }
	var document struct {
		Manifests, Layers []descriptor
		Config            descriptor
	}
	index := tu.Must(os.ReadFile(filepath.Join(dir, "index.json")))(t)
	// This is what the kubelet asks containerd for, given the chart's default repository.
	tu.Contains(t, string(index), `"io.containerd.image.name":"docker.io/library/karmada-bootstrap:v0.0.3"`)
	tu.Check(t, json.Unmarshal(index, &document))
	for document.Layers == nil {
		tu.Check(t, json.Unmarshal(tu.Must(os.ReadFile(blob(document.Manifests[0])))(t), &document))
	}
	tu.Check(t, json.Unmarshal(tu.Must(os.ReadFile(blob(document.Config)))(t), &img))
	tu.Run(t, "", "tar", "-xzpf", blob(document.Layers[0]), "-C", img.root)
	return img
}

// kubelet runs the pods of a host cluster's namespace "default" under bubblewrap, on this machine's network.
type kubelet struct {
	image
	host *tu.ControlPlane
	// volumes are the folders of Secrets, by the Secret's name.
	volumes map[string]string
}

// project writes a Secret's keys into its volume.
func (k kubelet) project(t *testing.T, source *corev1.SecretVolumeSource) string {
	if k.volumes[source.SecretName] == "" {
		k.volumes[source.SecretName] = t.TempDir()
	}
	dir := k.volumes[source.SecretName]
	for key, data := range tu.Must(k.host.Client.CoreV1().Secrets("default").Get(t.Context(), source.SecretName, metav1.GetOptions{}))(t).Data {
		if i := slices.IndexFunc(source.Items, func(item corev1.KeyToPath) bool { return item.Key == key }); i >= 0 {
			key = source.Items[i].Path
		} else if len(source.Items) > 0 {
			continue
		}
		tu.Check(t, os.WriteFile(filepath.Join(dir, "next"), data, os.FileMode(*source.DefaultMode)))
		tu.Check(t, os.Rename(filepath.Join(dir, "next"), filepath.Join(dir, key)))
	}
	return dir
}

// command returns bubblewrap's arguments for a pod's container.
func (k kubelet) command(t *testing.T, pod corev1.PodSpec) []string {
	container, security := pod.Containers[0], pod.SecurityContext
	tu.Equal(t, fmt.Sprint(*security.RunAsUser, ":", *security.RunAsGroup), k.Config.User)
	tu.Equal(t, *container.SecurityContext.ReadOnlyRootFilesystem, true)
	address, port, _ := net.SplitHostPort(strings.TrimPrefix(k.host.Server, "https://"))
	args := []string{
		"--unshare-user", "--uid", fmt.Sprint(*security.RunAsUser), "--gid", fmt.Sprint(*security.RunAsGroup), "--cap-drop", "ALL", "--die-with-parent",
		"--clearenv", "--setenv", "HOME", "/", "--setenv", "KUBERNETES_SERVICE_HOST", address, "--setenv", "KUBERNETES_SERVICE_PORT", port,
	}
	for _, entry := range tu.Must(os.ReadDir(k.root))(t) {
		args = append(args, "--ro-bind", filepath.Join(k.root, entry.Name()), "/"+entry.Name())
	}
	for _, variable := range container.Env {
		args = append(args, "--setenv", variable.Name, variable.Value)
	}
	for _, mount := range container.VolumeMounts {
		volume := pod.Volumes[slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		if volume.Secret != nil {
			args = append(args, "--ro-bind", k.project(t, volume.Secret), mount.MountPath)
		} else {
			args = append(args, "--tmpfs", mount.MountPath)
		}
	}
	if *pod.AutomountServiceAccountToken {
		dir := t.TempDir()
		token := tu.Must(k.host.Client.CoreV1().ServiceAccounts("default").CreateToken(t.Context(), cmp.Or(pod.ServiceAccountName, "default"), &authenticationv1.TokenRequest{}, metav1.CreateOptions{}))(t)
		for name, content := range map[string]string{"token": token.Status.Token, "ca.crt": string(k.host.CA.Cert), "namespace": "default"} {
			tu.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o400))
		}
		args = append(args, "--ro-bind", dir, "/var/run/secrets/kubernetes.io/serviceaccount")
	}
	return slices.Concat(args, []string{"--remount-ro", "/", "--chdir", "/"}, k.Config.Entrypoint, container.Args)
}

// start runs a pod until the end of the test, and returns when its probes pass.
func (k kubelet) start(t *testing.T, pod corev1.PodSpec) *tu.Process {
	t.Helper()
	process := tu.StartProcess(t, tu.Binary(t, "bwrap"), k.command(t, pod)...)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(process.Output())
		}
	})
	container := pod.Containers[0]
	for _, probe := range []*corev1.Probe{container.LivenessProbe, container.ReadinessProbe} {
		tu.AwaitPage(t, portURL(container, probe.HTTPGet.Port.StrVal)+probe.HTTPGet.Path, "200 OK")
	}
	return process
}

func portURL(container corev1.Container, name string) string {
	return fmt.Sprint("http://127.0.0.1:", container.Ports[slices.IndexFunc(container.Ports, func(p corev1.ContainerPort) bool { return p.Name == name })].ContainerPort)
}
