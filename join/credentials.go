package join

import (
	"errors"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/safefile"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// SecretName is the name of the Secret that karmada-agent mounts, and of its key.
const SecretName = karmada.AgentSecret

// SecretTaskName is the name of the task that [Credentials.SecretTask] returns.
const SecretTaskName = "agent-kubeconfig"

// Credentials are what an agent needs to reach the control plane. Printing them
// does not show the private key; only their methods give it out.
type Credentials struct {
	ClusterName string `json:"clusterName"`
	// User is the user name in the certificate.
	User   string `json:"user"`
	Server string `json:"server"`
	// ClusterNamespace is empty for the default one.
	ClusterNamespace string `json:"clusterNamespace,omitempty"`
	// APIEndpoint is the member's own API server, for [Credentials.HelmValues].
	APIEndpoint string `json:"apiEndpoint,omitempty"`
	// ServerName and ProxyURL are the kubeconfig's tls-server-name and proxy-url.
	ServerName string `json:"serverName,omitempty"`
	ProxyURL   string `json:"-"`
	// CA and Certificate are PEM.
	CA          []byte    `json:"-"`
	Certificate []byte    `json:"-"`
	Expires     time.Time `json:"expires"`

	// Lacks describes the standard rights that the agent does not have.
	Lacks []string `json:"lacks,omitempty"`
	// Removed is true if it lacks them because it was shut out, or another cluster has rejoined in its place.
	Removed bool `json:"removed,omitempty"`
	// LacksAdded does so for the control plane's rbac.AgentRules, if Lacks is empty.
	// An older agent works without them.
	LacksAdded []string `json:"lacksAdded,omitempty"`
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
		return nil, errors.New("the credentials are empty; they come from join.Run or join.ParseKubeconfig")
	}
	return []byte(c.key.Value()), nil
}

// HelmValues returns all the values with which Karmada's chart installs an agent.
// That chart's agents never renew their certificate, and it has no value for a
// cluster namespace or a proxy.
func (c Credentials) HelmValues() ([]byte, error) {
	key, err := c.privateKey()
	if err != nil {
		return nil, err
	}
	type agent struct {
		ClusterName     string            `json:"clusterName"`
		ClusterEndpoint string            `json:"clusterEndpoint,omitempty"`
		Kubeconfig      map[string]string `json:"kubeconfig"`
	}
	type values struct {
		// The chart's default is to install a whole control plane.
		InstallMode string `json:"installMode"`
		Agent       agent  `json:"agent"`
	}
	return yaml.Marshal(values{"agent", agent{c.ClusterName, c.APIEndpoint, map[string]string{
		"server": c.Server, "caCrt": string(c.CA), "crt": string(c.Certificate), "key": string(key),
	}}})
}

// SecretTask returns the task [SecretTaskName], which stores the kubeconfig in [SecretName].
// It does nothing until it is run, on the member cluster, where the namespace must exist.
func (c Credentials) SecretTask(namespace string) workflow.Task {
	return c.secretTask(namespace, SecretName)
}

func (c Credentials) secretTask(namespace, name string) workflow.Task {
	content, err := c.Kubeconfig()
	if err != nil {
		return workflow.Invalid(SecretTaskName, err)
	}
	return workflow.Objects(SecretTaskName, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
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
