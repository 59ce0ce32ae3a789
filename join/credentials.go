package join

import (
	"errors"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/safefile"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// SecretName is the name of the Secret that karmada-agent mounts, and of its key.
const SecretName = "karmada-kubeconfig"

// Credentials are what an agent needs to reach the control plane. Printing them
// does not show the private key; only their methods give it out.
type Credentials struct {
	ClusterName string `json:"clusterName"`
	Server      string `json:"server"`
	// CA and Certificate are PEM.
	CA          []byte    `json:"-"`
	Certificate []byte    `json:"-"`
	Expires     time.Time `json:"expires"`

	// Lacks describes the standard rights that the agent does not have.
	Lacks []string `json:"lacks,omitempty"`
	// MayRenew is true if the control plane would approve a renewal. The agent
	// asks for one only from [Credentials.SecretTask]'s Secret, and only with its
	// certRotation controller on.
	MayRenew bool `json:"mayRenew"`
	// Unreviewed, if set, says why Lacks and MayRenew could not be found out.
	Unreviewed string `json:"unreviewed,omitempty"`

	// Behind a pointer, fmt cannot print it.
	key unique.Handle[string]
}

func (c Credentials) privateKey() ([]byte, error) {
	if c.key == (unique.Handle[string]{}) {
		return nil, errors.New("the credentials are empty; they come from join.Run")
	}
	return []byte(c.key.Value()), nil
}

// Kubeconfig returns the agent's kubeconfig, with everything inline.
func (c Credentials) Kubeconfig() ([]byte, error) {
	key, err := c.privateKey()
	if err != nil {
		return nil, err
	}
	// The agent's certificate rotation takes the user's name for the cluster's.
	const server = "karmada-apiserver"
	current := c.ClusterName + "@" + server
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{server: {Server: c.Server, CertificateAuthorityData: c.CA}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{c.ClusterName: {ClientCertificateData: c.Certificate, ClientKeyData: key}},
		Contexts:       map[string]*clientcmdapi.Context{current: {Cluster: server, AuthInfo: c.ClusterName}},
		CurrentContext: current,
	})
}

// HelmValues returns values for Karmada's chart with installMode=agent. That
// chart's agents never renew their certificate.
func (c Credentials) HelmValues() ([]byte, error) {
	key, err := c.privateKey()
	if err != nil {
		return nil, err
	}
	type agent struct {
		ClusterName string            `json:"clusterName"`
		Kubeconfig  map[string]string `json:"kubeconfig"`
	}
	return yaml.Marshal(map[string]agent{"agent": {c.ClusterName, map[string]string{
		"server": c.Server, "caCrt": string(c.CA), "crt": string(c.Certificate), "key": string(key),
	}}})
}

// SecretTask returns the task "agent-kubeconfig", which stores the kubeconfig in
// [SecretName]. Run it on the member cluster, where the namespace must exist.
func (c Credentials) SecretTask(namespace string) workflow.Task {
	const name = "agent-kubeconfig"
	content, err := c.Kubeconfig()
	if err != nil {
		return workflow.Invalid(name, err)
	}
	return workflow.Objects(name, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: SecretName},
		Data:       map[string][]byte{SecretName: content},
	})
}

// WriteKubeconfig puts the kubeconfig at path, with mode 0600. A reader sees the
// old file or the whole new one, also after a crash.
func (c Credentials) WriteKubeconfig(path string) error {
	content, err := c.Kubeconfig()
	if err != nil {
		return err
	}
	return safefile.Write(path, content)
}
