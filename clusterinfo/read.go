package clusterinfo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/kubeconfig"
)

// ErrCredentials means that cluster-info, which anyone can read, holds a user or a private key.
var ErrCredentials = errors.New("it holds credentials")

// Read returns what is published. Its error satisfies apierrors.IsNotFound if nothing is.
func Read(ctx context.Context, client kubernetes.Interface) (Info, error) {
	configMap, err := Get(ctx, client)
	if err != nil {
		return Info{}, err
	}
	return FromConfigMap(configMap)
}

// Get returns the ConfigMap itself, for [FromConfigMap] and [VerifySignature].
func Get(ctx context.Context, client kubernetes.Interface) (*corev1.ConfigMap, error) {
	return api.Get[*corev1.ConfigMap](ctx, client, metav1.NamespacePublic, bootstrapapi.ConfigMapClusterInfo)
}

// FromConfigMap returns what a cluster-info ConfigMap says, and an error if that
// is not what `karmadactl register` needs or is more than should be public. With
// an error, it still returns the fields that it could read.
func FromConfigMap(configMap *corev1.ConfigMap) (Info, error) {
	info, err := parse(configMap.Data[bootstrapapi.KubeConfigKey])
	if err != nil {
		return info, fmt.Errorf("cluster-info: %w", err)
	}
	return info, nil
}

func parse(content string) (Info, error) {
	if content == "" {
		return Info{}, errors.New("it has no kubeconfig")
	}
	config, err := kubeconfig.Parse([]byte(content))
	if err != nil {
		return Info{}, fmt.Errorf("its kubeconfig %w", err)
	}
	cluster := config.Clusters[""]
	if cluster == nil {
		cluster, err = kubeconfig.Cluster(config, "")
		if err != nil {
			return Info{}, errors.Join(credentials(config), err)
		}
	}

	server, serverErr := ParseEndpoint(cluster.Server)
	if serverErr == nil && !strings.HasPrefix(cluster.Server, "https://") {
		serverErr = errors.New("endpoint: it does not start with https://")
	}
	certs, caErr := parseCA(cluster.CertificateAuthorityData)
	info := Info{Server: server, CA: encodeCA(certs)}
	// Members read the CA with encoding/pem, which forgives less than parseCA does.
	if strict, _ := certutil.ParseCertsPEM(cluster.CertificateAuthorityData); caErr == nil && !sameCA(encodeCA(strict), info.CA) {
		caErr = errors.New("CA: it is not well-formed PEM")
	}
	return info, errors.Join(credentials(config), shape(config, cluster), serverErr, caErr)
}

func credentials(config *clientcmdapi.Config) error {
	for _, cluster := range config.Clusters {
		if bytes.Contains(cluster.CertificateAuthorityData, []byte("PRIVATE KEY")) {
			return fmt.Errorf("%w: a private key beside the CA", ErrCredentials)
		}
		if strings.Contains(cluster.Server+cluster.ProxyURL, "@") {
			return fmt.Errorf("%w: a user in a URL", ErrCredentials)
		}
	}
	if len(config.AuthInfos) > 0 {
		return fmt.Errorf("%w: a user", ErrCredentials)
	}
	return nil
}

func shape(config *clientcmdapi.Config, cluster *clientcmdapi.Cluster) error {
	switch {
	case len(config.Clusters) != 1 || config.Clusters[""] == nil:
		return errors.New("it must hold exactly one cluster, with an empty name")
	case len(config.Contexts) > 0 || len(config.Extensions) > 0 || len(cluster.Extensions) > 0 ||
		cluster.ProxyURL != "" || cluster.InsecureSkipTLSVerify || cluster.CertificateAuthority != "":
		return errors.New("it holds more than a server and an inline CA")
	}
	return nil
}
