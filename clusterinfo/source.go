package clusterinfo

import (
	"errors"
	"fmt"
	"path/filepath"

	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/kubeconfig"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/textfile"
)

// FromKubeconfig returns the address and CA of a context in a kubeconfig of at
// most 8 MiB. An empty name means the current context. A CA named by a relative
// path is read from the working directory.
func FromKubeconfig(data []byte, contextName string) (Info, error) {
	info, err := fromKubeconfig(data, contextName, "")
	if err != nil {
		return Info{}, fmt.Errorf("kubeconfig: %w", err)
	}
	return info, nil
}

// FromKubeconfigFile is [FromKubeconfig] for a file. A CA named by a relative
// path is read from the file's folder.
func FromKubeconfigFile(path, contextName string) (Info, error) {
	data, err := textfile.Read(path, kubeconfig.MaxMiB)
	if err != nil {
		return Info{}, fmt.Errorf("kubeconfig: %w", err)
	}
	info, err := fromKubeconfig(data, contextName, filepath.Dir(path))
	if err != nil {
		return Info{}, fmt.Errorf("kubeconfig %s: %w", path, err)
	}
	return info, nil
}

func fromKubeconfig(data []byte, contextName, dir string) (Info, error) {
	config, err := kubeconfig.Parse(data)
	if err != nil {
		return Info{}, err
	}
	cluster, err := kubeconfig.Cluster(config, contextName)
	if err != nil {
		return Info{}, err
	}
	caFile := cluster.CertificateAuthority
	if caFile != "" && !filepath.IsAbs(caFile) {
		caFile = filepath.Join(dir, caFile)
	}
	return FromRESTConfig(&rest.Config{Host: cluster.Server, TLSClientConfig: rest.TLSClientConfig{
		CAData: cluster.CertificateAuthorityData, CAFile: caFile, Insecure: cluster.InsecureSkipTLSVerify,
	}})
}

// FromRESTConfig returns the address and CA that a client uses. In a pod that is
// often an in-cluster name, which members cannot reach: set Server afterwards.
func FromRESTConfig(config *rest.Config) (Info, error) {
	if config == nil {
		return Info{}, errors.New("the rest.Config is nil")
	}
	info := Info{Server: config.Host, CA: config.CAData}
	var err error
	switch {
	case len(info.CA) > 0:
	case config.CAFile != "":
		info.CA, err = ReadCAFile(config.CAFile)
	case config.Insecure:
		err = errors.New("CA: missing, since insecure-skip-tls-verify is set; members must verify the server, so give its CA")
	}
	if err != nil {
		_, serverErr := ParseEndpoint(info.Server)
		return Info{}, errors.Join(serverErr, err)
	}
	return info.Normalize()
}
