package testutil

import (
	"bytes"
	"os/exec"
	"strings"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Anonymous returns a config with no credentials and no rate limiter.
func (cp *ControlPlane) Anonymous() *rest.Config {
	return &rest.Config{Host: cp.Server, QPS: -1, TLSClientConfig: rest.TLSClientConfig{CAData: cp.CA.Cert}}
}

// Admin returns a config in system:masters.
func (cp *ControlPlane) Admin() *rest.Config { return rest.CopyConfig(cp.admin) }

// WithToken returns a config that sends a bearer token.
func (cp *ControlPlane) WithToken(token string) *rest.Config {
	config := cp.Anonymous()
	config.BearerToken = token
	return config
}

// As returns a config with a client certificate for the user.
func (cp *ControlPlane) As(t testing.TB, user string, groups ...string) *rest.Config {
	pair := cp.CA.Client(t, user, groups...)
	config := cp.Anonymous()
	config.CertData, config.KeyData = pair.Cert, pair.Key
	return config
}

// Client returns a clientset for config.
func Client(t testing.TB, config *rest.Config) kubernetes.Interface {
	t.Helper()
	return Must(kubernetes.NewForConfig(config))(t)
}

// Kubeconfig returns config as a kubeconfig, whose one context is "karmada".
func Kubeconfig(t testing.TB, config *rest.Config) []byte {
	const name = "karmada"
	return Must(clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: config.Host, CertificateAuthorityData: config.CAData, InsecureSkipTLSVerify: config.Insecure}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {ClientCertificateData: config.CertData, ClientKeyData: config.KeyData, Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}))(t)
}

// Kubectl runs the real kubectl as an admin, and returns what it printed.
func (cp *ControlPlane) Kubectl(t testing.TB, stdin string, args ...string) string {
	t.Helper()
	return Run(t, stdin, Binary(t, "kubectl"), append([]string{"--kubeconfig", cp.Kubeconfig, "--cache-dir", cp.path("kubectl")}, args...)...)
}

// Run runs a program that must succeed, and returns its standard output.
func Run(t testing.TB, stdin, path string, args ...string) string {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), path, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); err != nil {
		t.Fatalf("%s %q: %v\n%s%s", path, args, err, &stdout, &stderr)
	}
	return stdout.String()
}
