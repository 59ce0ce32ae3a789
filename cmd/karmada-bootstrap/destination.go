package main

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
)

// describe finds out, for a join that deploys nothing, which cluster the
// credentials are for. It asks only a member that the user has pointed at: the
// ID of whatever cluster is current would take a Cluster from its live agent.
func (j *joinInput) describe(ctx context.Context, agent member.Options) error {
	j.opts.Cluster.APIEndpoint = agent.APIEndpoint
	if !j.secret && !j.conn.named() {
		if j.out.ValuesFile != "" && agent.APIEndpoint == "" {
			j.guessEndpoint()
		}
		return nil
	}
	client, err := j.conn.client()
	if j.secret {
		j.out.Member = client
	}
	var cluster join.Cluster
	if err == nil {
		agent.ClusterName = j.opts.ClusterName
		cluster, err = member.Describe(ctx, client, agent)
	}
	switch {
	case err == nil:
		j.opts.Cluster = cluster
	// Writing the Secret needs few rights, and only a rebuilt member needs its ID to be known.
	case j.secret && !apierrors.IsForbidden(err) && !errors.Is(err, member.ErrOtherNamespace):
		return err
	default:
		j.opts.Progress("warning: the member cluster cannot be read, so a rebuilt one would not get its old name back: " + err.Error())
	}
	return nil
}

// guessEndpoint takes the member's endpoint from the current kubeconfig, which is where Helm will install the chart.
func (j *joinInput) guessEndpoint() {
	config, err := j.conn.config()
	if err != nil {
		return
	}
	current, _ := clusterinfo.ParseEndpoint(config.Host)
	controlPlane, _ := clusterinfo.ParseEndpoint(j.opts.Endpoint)
	if current != controlPlane && (member.Options{APIEndpoint: config.Host}).Validate() == nil {
		j.opts.Cluster.APIEndpoint = config.Host
		j.opts.Progress("taking the member's endpoint, " + config.Host + ", from the current kubeconfig; --cluster-api-endpoint names another")
	}
}

func (j *joinInput) renewal(creds join.Credentials) string {
	switch {
	case !creds.MayRenew && creds.Unreviewed == "":
		return "and will not renew: the control plane does not approve renewals until `karmada-bootstrap init` runs there"
	case j.secret:
		return "and renews only if karmada-agent runs with --controllers=*,certRotation --karmada-kubeconfig-namespace=" + j.out.Namespace +
			", and is at least 1.15.7, 1.16.4, 1.17.1 or 1.18.0; `karmada-bootstrap member deploy` sets those flags"
	}
	return "and will not renew from a file or from Karmada's chart; an agent from `karmada-bootstrap member deploy --from-file` can renew it"
}

func (j *joinInput) warnings(creds join.Credentials) []string {
	var warnings []string
	if creds.Unreviewed != "" {
		warnings = append(warnings, "could not check the agent's rights: "+printable(creds.Unreviewed))
	}
	if j.out.ValuesFile == "" {
		return warnings
	}
	if creds.APIEndpoint == "" {
		warnings = append(warnings, "the values lack agent.clusterEndpoint, without which the control plane cannot proxy to the member; set it there, or pass --cluster-api-endpoint")
	}
	if creds.ClusterNamespace != rbac.DefaultClusterNamespace || creds.ProxyURL != "" {
		warnings = append(warnings, "Karmada's chart has no value for a cluster namespace or a proxy, so its agent will not work here; use --deploy or `karmada-bootstrap member deploy`")
	}
	return warnings
}
