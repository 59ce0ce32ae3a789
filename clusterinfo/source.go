package clusterinfo

import (
	"errors"
	"fmt"
	"path/filepath"

	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/kubeconfig"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/textfile"
)

// FromKubeconfigFile returns the address and CA of a context in a kubeconfig of at
// most 8 MiB. An empty name means the current context. A CA named by a relative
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
	ca, caFile := cluster.CertificateAuthorityData, cluster.CertificateAuthority
	switch {
	case len(ca) > 0:
	case filepath.IsAbs(caFile):
		ca, err = ReadCAFile(caFile)
	case caFile != "":
		ca, err = ReadCAFile(filepath.Join(dir, caFile))
	case cluster.InsecureSkipTLSVerify:
		err = fmt.Errorf("%w, and the cluster has insecure-skip-tls-verify in its place", ErrNoCA)
	}
	if err != nil {
		return Info{}, err
	}
	return Info{Server: cluster.Server, CA: ca}.Normalize()
}

// DefaultFrom returns the address and CA that a client uses, for [Options.Default]. It leaves out
// what members could not use: both, if the client goes through an access gateway whose address
// has a path, and the CA, if the client trusts the system's or verifies nothing.
func DefaultFrom(config *rest.Config) (Info, error) {
	if config == nil {
		return Info{}, errors.New("the rest.Config is nil")
	}
	server, _ := ParseEndpoint(config.Host)
	if server == "" {
		return Info{}, nil
	}
	if len(config.CAData) > 0 || config.CAFile == "" {
		return Info{Server: server, CA: config.CAData}.normalizeSet()
	}
	ca, err := ReadCAFile(config.CAFile)
	return Info{Server: server, CA: ca}, err
}
