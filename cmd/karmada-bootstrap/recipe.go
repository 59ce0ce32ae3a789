package main

import (
	"cmp"
	"errors"
	"strconv"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
)

// recipeFlags are those that shape the bootstrap objects. fallback says in the help what comes before a default.
func recipeFlags(cmd *cobra.Command, fallback string) *bootstrap.Config {
	cfg, flags := &bootstrap.Config{}, cmd.Flags()
	flags.StringVar((*string)(&cfg.Generator), "generator", "", "the generator's `mode`: confined; none, for invitations only; or wildcard, with which any plain token can become an admin (default "+fallback+"confined)")
	flags.StringVar((*string)(&cfg.TokenApprover), "token-approver", "", "`who` approves plain tokens: karmada, or controller, which denies a name that is taken (default "+fallback+"karmada until the controller runs)")
	flags.StringVar(&cfg.ClusterNamespace, "cluster-namespace", "", "`namespace` of the members' credentials (default "+fallback+rbac.DefaultClusterNamespace+")")
	choiceFlag(cmd, &cfg.NoAnonymousRead, "no-anonymous-read", "bind nothing to system:anonymous; members then need an invitation's join command")
	choiceFlag(cmd, &cfg.RestrictAgents, "restrict-agents", "hold each agent to its own Leases, Secrets and events, by an admission policy (default "+fallback+"true)")
	flags.Func("agent-rules", "YAML `file` of rules that every agent gets beside the standard ones, under clusterRole, secretRole and workRole", func(path string) (err error) {
		cfg.AgentRules, err = readAgentRules(cmd, path)
		return err
	})
	flags.BoolFunc("user-roles", "also make karmada-view, karmada-edit and cluster-proxy-admin", func(text string) error {
		on, err := strconv.ParseBool(text)
		cfg.UserRoles = nil
		if on {
			cfg.UserRoles = &rbac.UserRoleOptions{}
		}
		return err
	})
	flags.StringToStringVar(&cfg.Labels, "label", nil, "`key=value` to put on the objects that are created; may be repeated")
	readEveryLine(flags.Lookup("label"))
	return cfg
}

func readAgentRules(cmd *cobra.Command, path string) (*rbac.AgentRules, error) {
	data, err := readFile(cmd, path, 1)
	if err != nil {
		return nil, err
	}
	added, err := rbac.ParseAgentRules(data)
	if err == nil && added == nil {
		// A file that is empty by mistake must not take rights away.
		err = errors.New("the file has no rule; to have none, run `karmada-bootstrap init --reset agent-rules`")
	}
	return added, err
}

// choiceFlag is a boolean flag that stays nil unless it is given, so that =false is a choice too.
func choiceFlag(cmd *cobra.Command, value **bool, name, help string) {
	cmd.Flags().BoolFunc(name, help, func(text string) error {
		on, err := strconv.ParseBool(text)
		*value = &on
		return err
	})
}

func clusterNamespaceFlag(cmd *cobra.Command, value *string) {
	cmd.Flags().StringVar(value, "cluster-namespace", "", "`namespace` of the members' credentials (default the recorded one, else "+rbac.DefaultClusterNamespace+")")
}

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
			a.cmd.PrintErrln("warning: --ca-file lacks the CA that the kubeconfig trusts; check it with `karmada-bootstrap doctor`")
		}
	}
	client, err := newClient(config)
	return client, opts, err
}
