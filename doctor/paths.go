package doctor

import (
	"cmp"
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/bulk"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
)

// checkWorks has an admin write where no agent looks, so that the right to do so gives nothing on a member.
func (c *checker) checkWorks(ctx context.Context, f *findings) error {
	client, namespace := c.admin, metav1.NamespaceSystem
	if client == nil {
		v, err := c.agent.verified(ctx)
		if err != nil {
			return err
		}
		client, namespace = v.client, karmada.ExecutionPrefix+v.Credentials.ClusterName
	}
	if err := clusters.TryWork(ctx, client, namespace); errors.Is(err, clusters.ErrWebhook) {
		f.fail(clusters.WebhookFix(err), "%v", err)
	} else if err != nil {
		return err
	}
	f.ok("a Work can be written")
	return nil
}

// checkProxy tries the named member, or else all Ready ones for as long as there is time.
func (c *checker) checkProxy(ctx context.Context, f *findings) error {
	// The check "agents" says what could not be read.
	all, _ := c.fleet(ctx)
	status := Warn
	if c.ClusterName != "" {
		status = Fail
	}
	found := make([]findings, len(all.members))
	err := bulk.ForEach(ctx, len(found), func(i int) error {
		m := all.members[i]
		if !m.pulls() || m.Cluster.Ready.Status != metav1.ConditionTrue || cmp.Or(c.ClusterName, m.Name) != m.Name {
			return nil
		}
		return found[i].addProxy(status, m.Name, "", clusters.TryProxy(ctx, c.admin, m.Name, m.Cluster.APIEndpoint))
	})
	*f = slices.Concat(found...)
	*f = (*f)[:min(len(*f), mostMembers)]
	// Members behind a firewall use up the time, and are no fault.
	if ctx.Err() != nil {
		err = nil
	}
	if err == nil && all.partial == nil {
		f.ok("no member that the cluster proxy reached in time has a bad token or CA on the control plane; pull mode does not need it to reach any")
	}
	return err
}

// checkAgentProxy only warns, since a member cannot tell whether the control plane is meant to reach it.
func (c *checker) checkAgentProxy(ctx context.Context, f *findings) error {
	cluster, err := c.agent.cluster(ctx)
	if cluster == nil {
		return err
	}
	v, _ := c.agent.verified(ctx)
	answer := clusters.TryDirect(ctx, v.client, cluster)
	if answer == nil {
		f.ok("from here, the Cluster's endpoint takes the token and the CA that the control plane holds")
	}
	return f.addProxy(Warn, cluster.Name, "on the control plane, if it is meant to reach this cluster, ", answer)
}

// addProxy returns an answer that tells nothing. where starts the fix.
func (f *findings) addProxy(status Status, name, where string, answer error) error {
	fix := where + enrollDirectly(name)
	switch {
	case is(answer, clusters.ErrUnreached):
		return nil
	case is(answer, clusters.ErrStale):
		fix += "; or " + rejoinOverwriting(name) + "; if its agent no longer reports Secrets, take their references out of the Cluster instead"
	case is(answer, clusters.ErrUntrusted):
		fix += " --cluster-api-endpoint URL, with the member's own API server and no gateway; if the Cluster has no secretRef, and so no CA, add --agent-arg --report-secrets=KubeCredentials,KubeImpersonator"
	default:
		return answer
	}
	f.add(status, fix, "`karmadactl get`, `logs` and `exec` fail for %s: %v", name, answer)
	f.about(name)
	return nil
}
