package clusterinfo

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

func (i Info) kubeconfig() (string, error) {
	// register takes the cluster with the empty name, and crashes on any other.
	data, err := clientcmd.Write(clientcmdapi.Config{Clusters: map[string]*clientcmdapi.Cluster{
		"": {Server: i.Server, CertificateAuthorityData: i.CA},
	}})
	if err != nil {
		return "", fmt.Errorf("write cluster-info's kubeconfig: %w", err)
	}
	return string(data), nil
}

// describeChange returns nothing if published already means what want does.
func describeChange(published, want Info, problem error) []string {
	var diff []string
	if problem != nil {
		diff = append(diff, "- "+strings.ReplaceAll(problem.Error(), "\n", "; "))
	}
	// A part that does not parse has no value to show, and problem says so.
	before, _ := published.HostPort()
	if after, _ := want.HostPort(); before != after {
		if before != "" {
			diff = append(diff, "- server "+published.Server)
		}
		diff = append(diff, "+ server "+want.Server)
	}
	if sameCA(published.CA, want.CA) {
		return diff
	}
	old, _ := published.Pins()
	current, _ := want.Pins()
	lines := len(diff)
	for _, pin := range old {
		if !slices.Contains(current, pin) {
			diff = append(diff, "- CA "+pin)
		}
	}
	for _, pin := range current {
		if !slices.Contains(old, pin) {
			diff = append(diff, "+ CA "+pin)
		}
	}
	if len(diff) == lines {
		diff = append(diff, "~ CA: other certificates for the same keys")
	}
	return diff
}
