// Package kubeconfig loads kubeconfigs within a size limit, and keeps their
// credentials out of its errors.
package kubeconfig

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/textfile"
)

// MaxMiB is room for over a thousand contexts with inline certificates.
const MaxMiB = 8

// Parse reads a kubeconfig.
func Parse(data []byte) (*clientcmdapi.Config, error) {
	if err := textfile.CheckSize(data, MaxMiB); err != nil {
		return nil, err
	}
	data = textfile.Clean(data)
	var config *clientcmdapi.Config
	err := checkYAML(data)
	if err == nil {
		config, err = clientcmd.Load(data)
	}
	if err != nil {
		return nil, errors.New("does not parse: " + redact.YAML(err))
	}
	return config, nil
}

// checkYAML refuses a document that would take too much memory to load.
func checkYAML(data []byte) error {
	if err := textfile.CheckEntries(data); err != nil || !bytes.ContainsRune(data, '&') || json.Valid(data) {
		return err
	}
	var tree yaml.Node
	if err := yaml.Unmarshal(data, &tree); err != nil {
		return err
	}
	return new(textfile.Budget).Spend(&tree)
}

// Cluster returns the cluster of the named context. With no name it takes the
// current context, or else the only cluster.
func Cluster(config *clientcmdapi.Config, contextName string) (*clientcmdapi.Cluster, error) {
	if contextName == "" {
		contextName = config.CurrentContext
	}
	if contextName == "" && len(config.Clusters) == 1 {
		return slices.Collect(maps.Values(config.Clusters))[0], nil
	}
	known := slices.Sorted(maps.Keys(config.Contexts))
	context := config.Contexts[contextName]
	switch {
	case len(config.Clusters) == 0:
		return nil, errors.New("it has no cluster")
	case contextName == "":
		return nil, fmt.Errorf("context: none is current; name one of %q", known)
	case context == nil:
		return nil, fmt.Errorf("context %q does not exist; the contexts are %q", contextName, known)
	case config.Clusters[context.Cluster] == nil:
		return nil, fmt.Errorf("context %q names the cluster %q, which does not exist", contextName, context.Cluster)
	}
	return config.Clusters[context.Cluster], nil
}
