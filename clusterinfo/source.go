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
// often an in-cluster name, which members cannot reach: set Server afterwards, or
// use [DefaultFrom].
func FromRESTConfig(config *rest.Config) (Info, error) {
	if config == nil {
		return Info{}, errNilConfig
	}
	ca, err := clientCA(config)
	if err != nil {
		_, serverErr := ParseEndpoint(config.Host)
		return Info{}, errors.Join(serverErr, err)
	}
	return Info{Server: config.Host, CA: ca}.Normalize()
}

// DefaultFrom is [FromRESTConfig] for [Options.Default]. It leaves out what members
// could not use, as when the client goes through an access gateway: an address with
// a path, and the CA of a client that trusts the system's.
func DefaultFrom(config *rest.Config) (Info, error) {
	if config == nil {
		return Info{}, errNilConfig
	}
	ca, err := clientCA(config)
	if err != nil {
		return Info{}, err
	}
	server, _ := ParseEndpoint(config.Host)
	return Info{Server: server, CA: ca}.normalizeSet()
}

var errNilConfig = errors.New("the rest.Config is nil")

func clientCA(config *rest.Config) ([]byte, error) {
	switch {
	case len(config.CAData) > 0:
		return config.CAData, nil
	case config.CAFile != "":
		return ReadCAFile(config.CAFile)
	case config.Insecure:
		return nil, fmt.Errorf("%w, and the client has insecure-skip-tls-verify in its place", ErrNoCA)
	}
	return nil, nil
}
