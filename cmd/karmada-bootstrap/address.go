package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
)

// address holds the flags that say what to publish in cluster-info.
type address struct {
	cmd              *cobra.Command
	endpoint, caFile string
}

func addressFlags(cmd *cobra.Command, endpointDefault, caDefault string) *address {
	a := &address{cmd: cmd}
	cmd.Flags().StringVar(&a.endpoint, "endpoint", "", "`URL` at which members reach the API server"+endpointDefault)
	cmd.Flags().StringVar(&a.caFile, "ca-file", "", "PEM `file` of the CAs that members are to trust"+caDefault)
	return a
}

// overrideFlags is addressFlags for a command that has a kubeconfig to fall back on.
func overrideFlags(cmd *cobra.Command) *address {
	return addressFlags(cmd, " (default the published one, else the kubeconfig's)", " (default the kubeconfig's)")
}

// info takes from config what the flags leave open.
func (a *address) info(config *rest.Config) (clusterinfo.Info, error) {
	source := rest.Config{Host: cmp.Or(a.endpoint, config.Host), TLSClientConfig: config.TLSClientConfig}
	if a.caFile != "" {
		source.TLSClientConfig = rest.TLSClientConfig{CAFile: a.caFile}
	}
	info, err := clusterinfo.FromRESTConfig(&source)
	return info, wrongCall(err)
}

// connect returns a client, and what to publish.
func (a *address) connect(c *connection) (kubernetes.Interface, clusterinfo.Info, error) {
	config, err := c.config()
	if err != nil {
		return nil, clusterinfo.Info{}, err
	}
	info, err := a.info(config)
	if err != nil {
		return nil, clusterinfo.Info{}, err
	}
	if own, err := (clusterinfo.Info{CA: config.CAData}).Pins(); err == nil {
		if _, err := info.PinnedCA(own); err != nil {
			fmt.Fprintln(a.cmd.ErrOrStderr(), "warning: --ca-file lacks the CA that the kubeconfig trusts; check it with `karmada-bootstrap doctor`")
		}
	}
	client, err := newClient(config)
	return client, info, err
}
