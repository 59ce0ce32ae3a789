package controller

import (
	"cmp"

	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
)

// ownRecipe returns c.Recipe with a ClusterInfo that may be changed, whichever way the caller gave its address.
func (c Controller) ownRecipe() bootstrap.Config {
	cfg, opts := c.Recipe, clusterinfo.Options{}
	switch {
	case cfg.ClusterInfo != nil:
		opts = *cfg.ClusterInfo
	case cfg.KeepEndpoint:
		opts.Default, cfg.Info, cfg.KeepEndpoint = cfg.Info, clusterinfo.Info{}, false
	default:
		opts.Chosen, cfg.Info = cfg.Info, clusterinfo.Info{}
	}
	cfg.ClusterInfo = &opts
	return cfg
}

// recipeFor fills in the default endpoint and CA from the kubeconfig.
func (c Controller) recipeFor(config *rest.Config) (bootstrap.Config, error) {
	cfg := c.ownRecipe()
	opts := cfg.ClusterInfo
	if config.Insecure && len(opts.Chosen.CA)+len(opts.Default.CA) > 0 {
		config = &rest.Config{Host: config.Host}
	}
	own, err := clusterinfo.DefaultFrom(config)
	if opts.Default.Server = cmp.Or(opts.Default.Server, own.Server); len(opts.Default.CA) == 0 {
		opts.Default.CA = own.CA
	}
	return cfg, err
}
