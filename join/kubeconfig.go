package join

import (
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"unique"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/kubeconfig"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
)

// clusterNamespacePrefix starts the name of the kubeconfig's cluster entry where the
// cluster namespace is not the default. The agent keeps that name when it renews.
const (
	serverEntry            = "karmada-apiserver"
	clusterNamespacePrefix = serverEntry + "/"
)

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
	// The agent's certificate rotation takes the user's name for the cluster's.
	current := c.ClusterName + "@" + serverEntry
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{server: {Server: c.Server, CertificateAuthorityData: c.CA, TLSServerName: c.ServerName, ProxyURL: c.ProxyURL}},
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
