package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
)

// deployInput holds the flags that describe the agent. They are the ones that
// member.Options.JoinArgs writes.
type deployInput struct {
	flags            *pflag.FlagSet
	opts             member.Options
	requests, limits []string
	tolerations      []string
}

// deployFlags declares them, with --agent-image and --namespace, but not the cluster's name or namespace.
func deployFlags(cmd *cobra.Command) *deployInput {
	d := newDeployInput()
	cmd.Flags().AddFlagSet(d.flags)
	return d
}

// copy has d's values as its defaults, so that setting a list replaces it.
func (d *deployInput) copy() *deployInput {
	c := newDeployInput()
	c.opts, c.requests, c.limits, c.tolerations = d.opts, d.requests, d.limits, d.tolerations
	return c
}

func newDeployInput() *deployInput {
	d := &deployInput{flags: pflag.NewFlagSet("agent", pflag.ContinueOnError)}
	flags, o := d.flags, &d.opts
	flags.StringVar(&o.Image, "agent-image", "", "`image` of karmada-agent, of the control plane's Karmada version")
	agentNamespaceFlag(flags, &o.Namespace)
	listFlag(flags, &o.PullSecrets, "image-pull-secret", "`names` of Secrets in the agent's namespace, for a private registry")
	flags.StringVar(&o.Provider, "cluster-provider", "", "the member's `provider`, for the scheduler")
	flags.StringVar(&o.Region, "cluster-region", "", "the member's `region`, for the scheduler")
	listFlag(flags, &o.Zones, "cluster-zones", "the member's `zones`, for the scheduler")
	flags.StringVar(&o.APIEndpoint, "cluster-api-endpoint", "", "`URL` at which the control plane reaches the member (default: the server in the member's kubeconfig, unless that has a path)")
	flags.StringVar(&o.APIProxy, "proxy-server-address", "", "`URL` of a proxy from the control plane to the member")
	flags.StringVar(&o.ProxyURL, "proxy-url", "", "`URL` of a proxy from the member to the control plane, also written into the agent's kubeconfig")
	listFlag(flags, &d.requests, "agent-requests", "the agent's resource requests, as `cpu=100m,memory=128Mi`")
	listFlag(flags, &d.limits, "agent-limits", "the agent's resource limits, as `memory=1Gi`")
	flags.StringArrayVar(&d.tolerations, "agent-toleration", nil, "a taint that the agent tolerates, as `KEY[=VALUE][:EFFECT[:SECONDS]]`; the key * is every taint (repeatable)")
	flags.StringArrayVar(&o.ExtraArgs, "agent-arg", nil, "another flag for karmada-agent, as `--NAME=VALUE` (repeatable)")
	return d
}

func agentNamespaceFlag(flags *pflag.FlagSet, namespace *string) {
	flags.StringVarP(namespace, "namespace", "n", karmada.SystemNamespace, "`namespace` of the agent on the member")
}

// needDeploy is the usage error for those of the flags that were given, but for the allowed ones.
func (d *deployInput) needDeploy(allowed ...string) error {
	var problems []error
	d.flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && !slices.Contains(allowed, flag.Name) {
			problems = append(problems, fmt.Errorf("--%s needs --deploy", flag.Name))
		}
	})
	return usage(errors.Join(problems...))
}

// options returns the flags' values, validated. A list that was given as "" is empty and not nil.
func (d *deployInput) options() (member.Options, error) {
	opts := d.opts
	var requestsErr, limitsErr, tolerationsErr error
	opts.Resources.Requests, requestsErr = parseResources("--agent-requests", d.requests)
	opts.Resources.Limits, limitsErr = parseResources("--agent-limits", d.limits)
	opts.Tolerations, tolerationsErr = parseTolerations(d.tolerations)
	opts.ExtraArgs = slices.DeleteFunc(slices.Clone(opts.ExtraArgs), func(arg string) bool { return arg == "" })
	return opts, usage(errors.Join(requestsErr, limitsErr, tolerationsErr, opts.Validate()))
}

func parseResources(flag string, pairs []string) (corev1.ResourceList, error) {
	if pairs == nil {
		return nil, nil
	}
	list := corev1.ResourceList{}
	for _, pair := range pairs {
		name, text, _ := strings.Cut(pair, "=")
		quantity, err := resource.ParseQuantity(text)
		if err != nil {
			return nil, fmt.Errorf("%s %q: want a name and a quantity, such as memory=128Mi", flag, pair)
		}
		list[corev1.ResourceName(name)] = quantity
	}
	return list, nil
}

func parseTolerations(texts []string) ([]corev1.Toleration, error) {
	if texts == nil {
		return nil, nil
	}
	tolerations := []corev1.Toleration{}
	for _, text := range texts {
		if text == "" {
			continue
		}
		taint, rest, _ := strings.Cut(text, ":")
		effect, secondsText, timed := strings.Cut(rest, ":")
		key, value, valued := strings.Cut(taint, "=")
		toleration := corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Value: value, Effect: corev1.TaintEffect(effect)}
		if valued {
			toleration.Operator = corev1.TolerationOpEqual
		}
		if key == "*" {
			toleration.Key = ""
		}
		seconds, err := strconv.ParseInt(secondsText, 10, 64)
		if key == "" || timed && err != nil {
			return nil, fmt.Errorf("--agent-toleration %q: want KEY[=VALUE][:EFFECT[:SECONDS]]", text)
		}
		if timed {
			toleration.TolerationSeconds = &seconds
		}
		tolerations = append(tolerations, toleration)
	}
	return tolerations, nil
}

// namedAgentFlags is deployFlags with the cluster's name and namespace, and returns the function that reads them all.
func namedAgentFlags(cmd *cobra.Command) func() (member.Options, error) {
	in := deployFlags(cmd)
	cmd.Flags().StringVar(&in.opts.ClusterName, "cluster-name", "", "`name` of this member, which is the one in its certificate")
	cmd.Flags().StringVar(&in.opts.ClusterNamespace, "cluster-namespace", "", "`namespace` of the members' credentials on the control plane (default: the agent's, or karmada-cluster)")
	return in.options
}

func agentWaitFlag(cmd *cobra.Command, wait *time.Duration) {
	cmd.Flags().DurationVar(wait, "wait", 5*time.Minute, "how long to wait until the deployed agent has made its Cluster Ready; 0 does not wait")
}

func validityFlags(cmd *cobra.Command, validity, timeout *time.Duration) {
	cmd.Flags().DurationVar(validity, "cert-validity", 0, "how long the certificate should last (default 365 days)")
	cmd.Flags().DurationVar(timeout, "timeout", 2*time.Minute, "how long to wait for the certificate")
}
