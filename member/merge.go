package member

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
)

// Describe returns what an agent with these options would write into its
// Cluster, for join.Options.Cluster. [Join] does this by itself.
func Describe(ctx context.Context, client kubernetes.Interface, opts Options) (join.Cluster, error) {
	if err := opts.Validate(); err != nil {
		return join.Cluster{}, err
	}
	live, err := read(ctx, client, opts.Namespace, opts.ClusterName)
	if err != nil {
		return join.Cluster{}, err
	}
	return join.Cluster(live.merge(opts, endpointOf(client)).cluster(live.ID)), nil
}

// with returns the agent as it will be once opts are applied, but for its credentials.
func (a Agent) with(opts Options, endpoint string) (Agent, error) {
	if a.Options = a.merge(opts, endpoint); a.Options.Image == "" {
		return Agent{}, invalid(ErrNoImage)
	}
	a.args = parseArguments(a.Options.command(a.args))
	a.LeaseNamespace = cmp.Or(a.args.value(flagLeaseNamespace), karmada.SystemNamespace)
	return a, nil
}

// merge fills the empty fields of opts from the live agent. endpoint is for a
// new agent alone: one that runs without an endpoint could not start with one.
func (a Agent) merge(opts Options, endpoint string) Options {
	live := a.Options
	if a.Deployment == nil {
		live.APIEndpoint = endpoint
	}
	opts.Namespace, opts.Image = live.Namespace, cmp.Or(opts.Image, live.Image)
	opts.ClusterName, opts.ClusterNamespace = cmp.Or(opts.ClusterName, live.ClusterName), cmp.Or(opts.ClusterNamespace, live.ClusterNamespace)
	opts.Provider, opts.Region = cmp.Or(opts.Provider, live.Provider), cmp.Or(opts.Region, live.Region)
	opts.APIEndpoint, opts.APIProxy = cmp.Or(opts.APIEndpoint, live.APIEndpoint), cmp.Or(opts.APIProxy, live.APIProxy)
	opts.ProxyURL = cmp.Or(opts.ProxyURL, live.ProxyURL)
	opts.Zones, opts.PullSecrets, opts.Tolerations = orLive(opts.Zones, live.Zones), orLive(opts.PullSecrets, live.PullSecrets), orLive(opts.Tolerations, live.Tolerations)
	if opts.Resources.Requests == nil {
		opts.Resources.Requests = live.Resources.Requests
	}
	if opts.Resources.Limits == nil {
		opts.Resources.Limits = live.Resources.Limits
	}
	return opts
}

func orLive[T any](given, live []T) []T {
	if given == nil {
		return live
	}
	return given
}

// checkSame refuses to turn a live agent into that of another name or control plane by accident.
func (a Agent) checkSame(name, server string) error {
	switch {
	case a.Options.ClusterName != "" && a.Options.ClusterName != name:
		return fmt.Errorf("%w: it is %q, not %q", ErrOtherAgent, a.Options.ClusterName, name)
	case a.CredentialsErr == nil && a.Credentials.Server != server:
		return fmt.Errorf("%w: its control plane is %q, not %q", ErrOtherAgent, a.Credentials.Server, server)
	}
	return nil
}

// endpointOf returns the URL that a client dials, or nothing for a fake clientset.
func endpointOf(client kubernetes.Interface) string {
	restClient := client.Discovery().RESTClient()
	if restClient == nil {
		return ""
	}
	u := restClient.Get().URL()
	u.User, u.RawQuery = nil, ""
	return strings.TrimSuffix(u.String(), "/")
}
