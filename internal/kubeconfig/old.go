package kubeconfig

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/textfile"
)

// Load merges files as kubectl does: the first to give a name wins. It reads each
// once, so one may be a pipe. A missing file is an error only if mustExist.
//
// client-go's loader has no size limit, and its errors can quote credentials.
func Load(paths []string, mustExist bool) (*clientcmdapi.Config, error) {
	merged := clientcmdapi.NewConfig()
	for _, path := range slices.Backward(paths) {
		data, err := textfile.Read(path, MaxMiB)
		if errors.Is(err, fs.ErrNotExist) && !mustExist {
			continue
		}
		if err != nil {
			return nil, err
		}
		config, err := Parse(data)
		if err != nil {
			return nil, fmt.Errorf("%s %w", path, err)
		}
		for _, cluster := range config.Clusters {
			cluster.LocationOfOrigin = path
		}
		for _, user := range config.AuthInfos {
			user.LocationOfOrigin = path
		}
		if err := clientcmd.ResolveLocalPaths(config); err != nil {
			return nil, err
		}
		maps.Copy(merged.Clusters, config.Clusters)
		maps.Copy(merged.AuthInfos, config.AuthInfos)
		maps.Copy(merged.Contexts, config.Contexts)
		if config.CurrentContext != "" {
			merged.CurrentContext = config.CurrentContext
		}
	}
	return merged, nil
}

const maxFileMiB = 1

// ReadFiles checks the size of each file that the named context refers to, since
// client-go reads them with no limit. An empty name means the current context.
//
// What a pipe or a device holds is put in config, as it can be read only once. A
// regular file stays a path, so that client-go notices when it is renewed.
func ReadFiles(config *clientcmdapi.Config, contextName string) error {
	if contextName == "" {
		contextName = config.CurrentContext
	}
	cluster, err := Cluster(config, contextName)
	if err != nil {
		return err
	}
	user := &clientcmdapi.AuthInfo{}
	if context := config.Contexts[contextName]; context != nil && config.AuthInfos[context.AuthInfo] != nil {
		user = config.AuthInfos[context.AuthInfo]
	}
	// The OIDC plugin takes its CA only as a path or in base64, so that one has to be a regular file.
	issuerCA := ""
	if user.AuthProvider != nil {
		issuerCA = user.AuthProvider.Config["idp-certificate-authority"]
	}
	for _, file := range []struct {
		field  string
		path   *string
		inline func([]byte)
	}{
		{"certificate-authority", &cluster.CertificateAuthority, func(data []byte) { cluster.CertificateAuthorityData = data }},
		{"client-certificate", &user.ClientCertificate, func(data []byte) { user.ClientCertificateData = data }},
		{"client-key", &user.ClientKey, func(data []byte) { user.ClientKeyData = data }},
		{"tokenFile", &user.TokenFile, func(data []byte) { user.Token = strings.TrimSpace(string(data)) }},
		{"idp-certificate-authority", &issuerCA, nil},
	} {
		// Whether a missing file matters is for client-go to say.
		info, err := os.Stat(*file.path)
		if err != nil {
			continue
		}
		data, err := textfile.Read(*file.path, maxFileMiB)
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", file.field, err)
		case info.Mode().IsRegular():
		case file.inline == nil:
			return fmt.Errorf("%s: %s is not a regular file", file.field, *file.path)
		default:
			*file.path = ""
			file.inline(data)
		}
	}
	return nil
}
