package join

import (
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"
	"sigs.k8s.io/yaml"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/kubeconfig"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// SecretName is the name of the Secret that karmada-agent mounts, and of its key.
const SecretName = karmada.AgentSecret

// Credentials are what an agent needs to reach the control plane. Printing them
// does not show the private key; only their methods give it out.
type Credentials struct {
	ClusterName string `json:"clusterName"`
	// User is the user name in the certificate.
	User   string `json:"user"`
	Server string `json:"server"`
	// OwnEndpoint is true if Server was chosen for this member, so that it does not follow the published endpoint.
	OwnEndpoint bool `json:"ownEndpoint,omitempty"`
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
	// LacksAdded describes the rights in the control plane's rbac.AgentRules that the agent
	// does not have. It is set only if Lacks is empty. An older agent works without them.
	LacksAdded []string `json:"lacksAdded,omitempty"`
	// MayRenew is true if the control plane would approve a renewal. The agent
	// asks for one only from [Credentials.SecretTask]'s Secret, and only with its
	// certRotation controller on.
	MayRenew bool `json:"mayRenew"`
	// Published is what cluster-info says, if the agent may read it.
	Published clusterinfo.Info `json:"-"`
	// Unreviewed, if set, says why Lacks and MayRenew could not be found out.
	Unreviewed string `json:"unreviewed,omitempty"`

	// key is behind a pointer, so that fmt cannot print it.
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

// SecretTask returns the task "agent-kubeconfig", which stores the kubeconfig in [SecretName].
// It does nothing until it is run, on the member cluster, where the namespace must exist.
func (c Credentials) SecretTask(namespace string) workflow.Task {
	return c.secretTask(namespace, SecretName)
}

func (c Credentials) secretTask(namespace, name string) workflow.Task {
	const task = "agent-kubeconfig"
	content, err := c.Kubeconfig()
	if err != nil {
		return workflow.Invalid(task, err)
	}
	return workflow.Objects(task, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Data:       map[string][]byte{SecretName: content},
	})
}

// clusterNamespacePrefix starts the name of the kubeconfig's cluster entry where the
// cluster namespace is not the default. The agent keeps that name when it renews.
const (
	serverEntry            = "karmada-apiserver"
	clusterNamespacePrefix = serverEntry + "/"
)

// ownEndpointExtension, in the kubeconfig's cluster entry, stands for OwnEndpoint. The agent keeps it too.
const ownEndpointExtension = "karmada-bootstrap/own-endpoint"

// Kubeconfig returns the agent's kubeconfig, with everything inline.
func (c Credentials) Kubeconfig() ([]byte, error) {
	key, err := c.privateKey()
	if err != nil {
		return nil, err
	}
	server := serverEntry
	if c.ClusterNamespace != "" && c.ClusterNamespace != karmada.ClusterNamespace {
		server = clusterNamespacePrefix + c.ClusterNamespace
	}
	cluster := &clientcmdapi.Cluster{Server: c.Server, CertificateAuthorityData: c.CA, TLSServerName: c.ServerName, ProxyURL: c.ProxyURL}
	if c.OwnEndpoint {
		cluster.Extensions = map[string]runtime.Object{ownEndpointExtension: &runtime.Unknown{Raw: []byte("{}")}}
	}
	// The agent's certificate rotation takes the user's name for the cluster's.
	current := c.ClusterName + "@" + serverEntry
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{server: cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{c.ClusterName: {ClientCertificateData: c.Certificate, ClientKeyData: key}},
		Contexts:       map[string]*clientcmdapi.Context{current: {Cluster: server, AuthInfo: c.ClusterName}},
		CurrentContext: current,
	})
}

// RESTConfig returns a config with which to act as the agent. It holds the private key.
func (c Credentials) RESTConfig() (*rest.Config, error) {
	key, err := c.privateKey()
	if err != nil {
		return nil, err
	}
	config := c.anonymous(c.CA)
	config.CertData, config.KeyData = c.Certificate, key
	return config, nil
}

// Client returns a client of the control plane that acts as the agent. Each request has 30 seconds.
func (c Credentials) Client() (kubernetes.Interface, error) {
	config, err := c.RESTConfig()
	if err != nil {
		return nil, err
	}
	config.Timeout = verifyTimeout
	return kubernetes.NewForConfig(config)
}

// ParseKubeconfig reads an agent's kubeconfig, as [Credentials.Kubeconfig],
// `karmadactl register` and the agent's own renewal write it. It reads no other
// file and runs no plugin, so the certificates must be inline.
func ParseKubeconfig(data []byte) (Credentials, error) {
	config, err := kubeconfig.Parse(data)
	if err != nil {
		return Credentials{}, fmt.Errorf("it %w", err)
	}
	cluster, err := kubeconfig.Cluster(config, "")
	if err != nil {
		return Credentials{}, err
	}
	current := config.Contexts[config.CurrentContext]
	if current == nil || config.AuthInfos[current.AuthInfo] == nil {
		return Credentials{}, errors.New("it has no current context with a user")
	}
	user := config.AuthInfos[current.AuthInfo]
	if len(user.ClientCertificateData) == 0 || len(user.ClientKeyData) == 0 {
		return Credentials{}, errors.New("its user lacks client-certificate-data or client-key-data, so it is not an agent's")
	}
	if _, err := certutil.ParseCertsPEM(cluster.CertificateAuthorityData); err != nil || cluster.InsecureSkipTLSVerify || !strings.HasPrefix(cluster.Server, "https://") {
		return Credentials{}, errors.New("its cluster needs an https server and certificate-authority-data, and no insecure-skip-tls-verify")
	}
	c := Credentials{Server: cluster.Server, CA: cluster.CertificateAuthorityData, ServerName: cluster.TLSServerName, ProxyURL: cluster.ProxyURL}
	// No published endpoint needs a server name.
	c.OwnEndpoint = cluster.Extensions[ownEndpointExtension] != nil || c.ServerName != ""
	if namespace, ok := strings.CutPrefix(current.Cluster, clusterNamespacePrefix); ok && dnslabel.Check("", namespace) == nil {
		c.ClusterNamespace = namespace
	}
	if err := errors.Join(agentcsr.CheckProxy("its proxy-url", c.ProxyURL), c.setKeyPair(user.ClientCertificateData, user.ClientKeyData)); err != nil {
		return Credentials{}, err
	}
	return c, nil
}

// setKeyPair takes the cluster's name from the certificate, unless c has one, which must then agree.
func (c *Credentials) setKeyPair(certPEM, keyPEM []byte) error {
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return fmt.Errorf("its certificate cannot be used: %w", err)
	}
	user := pair.Leaf.Subject.CommonName
	name, ok := agentuser.Cluster(user)
	if !ok || rbac.ValidateClusterName(name) != nil || c.ClusterName != "" && c.ClusterName != name {
		return fmt.Errorf("its certificate is for %q, not for the agent of a member (%sNAME)", user, karmada.AgentUserPrefix)
	}
	c.ClusterName, c.User, c.Certificate, c.Expires, c.key = name, user, certPEM, pair.Leaf.NotAfter, unique.Make(string(keyPEM))
	return nil
}
