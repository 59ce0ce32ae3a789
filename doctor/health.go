package doctor

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/bulk"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/shell"
)

const (
	// heartbeatGrace is a little more than the 40 seconds that Karmada allows.
	heartbeatGrace = time.Minute
	// backdating is how long before its issue a certificate is valid.
	backdating = 5 * time.Minute
	// deployGrace is the time from a certificate to a running agent, image pull included.
	deployGrace = 5 * time.Minute

	clusterGone   = "the Cluster %s was deleted while its agent runs, and an agent makes its Cluster only when it starts"
	examineMember = "on the member, karmada-bootstrap doctor --member"
	upgradeAgent  = "karmada-bootstrap member deploy --agent-image IMAGE, with an agent of " + agentcsr.RenewingVersions + " or later; until then, " + renewAgent
)

// examine returns what is wrong with one member. A fault gets the status given,
// and a certificate that only ends soon a warning.
func (c *checker) examine(ctx context.Context, all inventory, m *fleetMember, status Status) (f findings) {
	if m.rights.Removed {
		return f
	}
	if m.Cluster == nil && c.leader(ctx, karmada.LeaderLeasePrefix+m.Name).running {
		f.add(status, enrollDirectly(m.Name)+"; or "+c.addRights(ctx, m)+", and then on the member karmada-bootstrap member deploy; to stay out, karmada-bootstrap member leave there", clusterGone, m.Name)
		return f
	}
	if m.Cluster == nil && m.Certificate != nil && len(m.rights.Lacks) == 0 {
		if age := c.clock.Since(m.Certificate.NotBefore) - backdating; age > deployGrace && (m.issued == nil || c.clock.Since(m.issued.CreationTimestamp.Time) > deployGrace) {
			f.add(status, examineMember, "member %s got its certificate %s and has no Cluster: its agent was never deployed, does not start, or cannot reach the control plane", m.Name, ago(age))
		}
	}
	if !m.pulls() {
		return f
	}
	if m.Cluster.Deleting {
		f.add(status, "kubectl -n "+karmada.ExecutionPrefix+m.Name+" get works shows what holds it up, which Karmada lets go of once you stop the member's agent; karmada-bootstrap agent remove --help says how to remove a member that is gone for good",
			"member %s is being deleted", m.Name)
		return f
	}

	beats := m.Heartbeat != nil && c.clock.Since(*m.Heartbeat) <= heartbeatGrace
	ready := m.Cluster.Ready.Status == metav1.ConditionTrue
	// The first heartbeat follows the agent's first report.
	up := ready && (beats || m.Heartbeat == nil && c.clock.Since(m.Cluster.Ready.LastTransitionTime.Time) <= heartbeatGrace)
	subject := "member " + m.Name
	switch {
	case up:
	case beats:
		subject += " is not Ready"
	case m.Heartbeat == nil:
		subject += " is down, with no heartbeat"
	default:
		subject += " is down, with its last heartbeat " + ago(c.clock.Since(*m.Heartbeat))
	}
	add := func(fix, cause string) { f.add(status, fix, "%s: %s", subject, cause) }

	c.addMissing(ctx, all, m, up, add)
	if !beats && !up && m.Certificate != nil && time.Now().After(m.Certificate.NotAfter) && (m.Heartbeat == nil || m.Heartbeat.Before(m.Certificate.NotAfter.Add(heartbeatGrace))) {
		add(enroll(m.Name)+"; or "+rejoin(m.Name), "its certificate "+expiry(m.Certificate.NotAfter))
	}
	if !up && len(f) == 0 {
		add(whyDown(m, beats))
	}
	if m.Agent != nil {
		for _, lag := range lags(agentcsr.Agent(*m.Agent), all.published) {
			f.warn(enroll(m.Name)+"; or on the member, while an approver runs to record it, "+renewAgent+lag.flags, "%s: as last seen, its agent %s", subject, lag.cause)
		}
	}
	if m.stuck != nil {
		add("on the member, "+upgradeAgent, "its agent is too old to renew its certificate: CSR "+m.stuck.Name+" asks the kubelet's signer")
	}
	if m.Certificate != nil && endsSoon(m.Certificate.NotAfter) {
		f.warn(enroll(m.Name)+"; or on the member, "+renewAgent+"; doctor --member there says why the agent has not renewed it", "member %s: the last certificate seen for it %s", m.Name, expiry(m.Certificate.NotAfter))
	}
	return f
}

// lag is something that will cut an agent off once a move, or a rotation of the CA, is finished.
type lag struct{ cause, flags string }

// lags compares an agent with what is published. The flags are those that member renew needs.
func lags(agent agentcsr.Agent, published clusterinfo.Info) (found []lag) {
	flags := ""
	if agent.ShouldMove(published.Server) {
		flags = " --endpoint " + shell.Join(published.Server)
		found = append(found, lag{"dials " + agent.Endpoint + ", and the published endpoint is " + published.Server + "; it is cut off when the old address goes", flags})
	}
	if agent.LacksCA(published.CA) {
		found = append(found, lag{"lacks a CA that is published; it is cut off when the API server's certificate comes from that CA", flags})
	}
	return found
}

// addMissing reports the rights and namespaces that the agent needs and does not have.
func (c *checker) addMissing(ctx context.Context, all inventory, m *fleetMember, up bool, add func(fix, cause string)) {
	repair, execution := c.addRights(ctx, m), karmada.ExecutionPrefix+m.Name
	type need struct{ namespace, purpose, create string }
	needs := []need{{execution, "its Works", repair}, {karmada.ClusterNamespace, "its heartbeat Lease", repair}}
	if namespace := m.rights.ClusterNamespace; namespace != "" && namespace != karmada.ClusterNamespace {
		needs = append(needs, need{namespace, "its Secrets", repair})
	}
	if !up {
		// An agent that is up has been told to use another.
		needs = append(needs, need{karmada.SystemNamespace, "its leader election Lease", "kubectl create namespace " + karmada.SystemNamespace})
	}
	// A Role goes with its namespace, and cannot come back before it.
	explained := all.namespaces[execution] == ""
	for _, n := range needs {
		switch subject := "the namespace " + n.namespace + ", which holds " + n.purpose; all.namespaces[n.namespace] {
		case "":
			add(n.create, subject+", is missing")
		case corev1.NamespaceTerminating:
			explained = true
			add("kubectl describe namespace "+n.namespace+" says what holds it up; once it is gone, "+n.create, subject+", is terminating")
		}
	}
	if len(m.rights.Lacks) == 0 || explained {
		return
	}
	cause := "its agent lacks rights: " + bulk.Join(m.rights.Lacks, "; ")
	if up && m.Certificate == nil && m.rights.ClusterNamespace == "" {
		cause += " (this is harmless only if the agent uses other credentials, as one from Karmada's chart may)"
	}
	add(repair, cause)
}

// whyDown names a fix only for a cause that shows on the control plane.
func whyDown(m *fleetMember, beats bool) (fix, cause string) {
	if ready := m.Cluster.Ready; beats || ready.Status == metav1.ConditionFalse && m.Heartbeat == nil {
		return "check the member's own API server; " + examineMember, "its agent runs, and the Cluster says " + cmp.Or(ready.Message, ready.Reason, "nothing yet")
	}
	if m.issued != nil && (m.Heartbeat == nil || m.issued.CreationTimestamp.After(*m.Heartbeat)) {
		if from, _ := agentcsr.ClusterOf(m.issued); from != nil && m.Cluster.ID != "" && from.ID != m.Cluster.ID {
			return rejoinOverwriting(m.Name), "the cluster was rebuilt, and its agent exits because the Cluster has the old ID"
		}
	}
	cause = "its agent is not running or cannot reach the control plane; or its certificate has expired; or it exits, as in a rebuilt cluster or with another region"
	if m.Cluster.Ready.Status == metav1.ConditionTrue && m.Heartbeat != nil {
		// Karmada goes by changes to the Lease, so it would have noticed a real silence.
		cause += "; or the member's clock is behind, since the Cluster is still Ready"
	}
	return examineMember + " tells which, and what cures it", cause
}
