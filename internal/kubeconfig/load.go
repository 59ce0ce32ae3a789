package kubeconfig

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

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
