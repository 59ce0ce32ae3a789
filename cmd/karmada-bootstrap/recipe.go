package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/pins"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/route"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// recipeFlags are those that shape the bootstrap objects. fallback says in the help what comes before a default.
func recipeFlags(cmd *cobra.Command, fallback string) *bootstrap.Config {
	cfg, flags := &bootstrap.Config{}, cmd.Flags()
	flags.StringVar((*string)(&cfg.Generator), "generator", "", "the `mode` of the generator, which is who karmadactl register acts as: confined; none, for invitations only; or wildcard, with which any plain token can become an admin (default "+fallback+"confined)")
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
	// connect fills in these two.
	named    clusterinfo.Info
	defaults clusterinfo.Options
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

// read returns what the flags name.
func (a *address) read() (info clusterinfo.Info, err error) {
	var endpointErr, caErr error
	if a.endpoint != "" {
		info.Server, endpointErr = clusterinfo.ParseEndpoint(a.endpoint)
	}
	if a.caFile != "" {
		info.CA, caErr = readCA(a.cmd, a.caFile)
	}
	return info, usage(errors.Join(endpointErr, caErr))
}

// connect returns a client, and finds what to publish.
func (a *address) connect(c *connection) (kubernetes.Interface, error) {
	config, err := c.config()
	if err != nil {
		return nil, err
	}
	a.named, err = a.read()
	if err != nil {
		return nil, err
	}
	if config.Insecure && a.caFile == "" {
		return nil, usagef("the kubeconfig has insecure-skip-tls-verify, and so no CA to publish: pass --ca-file")
	}
	own, err := clusterinfo.DefaultFrom(config)
	if err != nil {
		return nil, usage(err)
	}
	a.defaults.Default = own
	// Behind a gateway, the kubeconfig's CA is not expected to be the members'.
	if trusted, err := own.Pins(); err == nil && a.caFile != "" && cmp.Or(a.named.Server, own.Server) == own.Server {
		if _, err := pins.Match(a.named.CA, trusted); err != nil {
			warn(a.cmd, "--ca-file lacks the CA that the kubeconfig trusts; check it with `karmada-bootstrap doctor`")
		}
	}
	return newClient(config)
}

// run runs tasks that publish. If they made cluster-info from a named endpoint and the
// kubeconfig's CA, it tries that pair: a kubeconfig that takes another way may have a gateway's CA.
func (a *address) run(r *runner, client kubernetes.Interface, tasks []workflow.Task) error {
	report, err := workflow.Run(a.cmd.Context(), client, tasks, r.options()...)
	if err := r.finish(report, err); err != nil {
		return err
	}
	own, way := a.defaults.Default, route.Route{Endpoint: a.named.Server, Connections: 1}
	created := slices.ContainsFunc(report.Entries, func(e workflow.Entry) bool { return e.Name == "cluster-info" && e.Action == workflow.Created })
	if !created || a.caFile != "" || a.endpoint == "" || way.Endpoint == own.Server || way.Scope() == route.Reserved || way.Scope() == route.InCluster {
		return nil
	}
	ctx, cancel := context.WithTimeout(a.cmd.Context(), 3*time.Second)
	defer cancel()
	if err := way.Try(ctx).Err(own.CA); errors.Is(err, route.ErrUntrusted) || errors.Is(err, route.ErrName) {
		warn(a.cmd, "the CA that is published does not verify "+way.Endpoint+": "+err.Error())
	}
	return nil
}
