package main

import (
	"cmp"
	"errors"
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
	return addressFlags(cmd, " (default the chosen one, else the kubeconfig's)", " (default the chosen one, else the kubeconfig's)")
}

// chosen returns what the flags name.
func (a *address) chosen() (info clusterinfo.Info, err error) {
	var endpointErr, caErr error
	if a.endpoint != "" {
		info.Server, endpointErr = clusterinfo.ParseEndpoint(a.endpoint)
	}
	if a.caFile != "" {
		info.CA, caErr = readCA(a.cmd, a.caFile)
	}
	return info, usage(errors.Join(endpointErr, caErr))
}

// connect returns a client, and what to publish.
func (a *address) connect(c *connection) (kubernetes.Interface, *clusterinfo.Options, error) {
	config, err := c.config()
	if err != nil {
		return nil, nil, err
	}
	opts := &clusterinfo.Options{}
	if opts.Chosen, err = a.chosen(); err != nil {
		return nil, nil, err
	}
	source := config
	if a.caFile != "" && config.Insecure {
		source = &rest.Config{Host: config.Host}
	}
	if opts.Default, err = clusterinfo.DefaultFrom(source); err != nil {
		return nil, nil, usage(err)
	}
	// Behind a gateway, the kubeconfig's CA is not expected to be the members'.
	if own, err := opts.Default.Pins(); err == nil && a.caFile != "" && cmp.Or(opts.Chosen.Server, opts.Default.Server) == opts.Default.Server {
		if _, err := opts.Chosen.PinnedCA(own); err != nil {
			fmt.Fprintln(a.cmd.ErrOrStderr(), "warning: --ca-file lacks the CA that the kubeconfig trusts; check it with `karmada-bootstrap doctor`")
		}
	}
	client, err := newClient(config)
	return client, opts, err
}
