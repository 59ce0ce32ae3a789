package doctor

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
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

	examineMember = "on the member, karmada-bootstrap doctor --member"
	upgradeAgent  = "karmada-bootstrap member deploy --agent-image IMAGE, with an agent of " + agentcsr.RenewingVersions + " or later; until then, " + renewAgent
)

// examine returns what is wrong with one member. A fault gets the status given,
// and a certificate that only ends soon a warning.
func (c *checker) examine(ctx context.Context, all inventory, m *fleetMember, status Status) findings {
	var f findings
	if m.rights.Removed {
		return f
	}
	if m.Cluster == nil && m.Certificate != nil && len(m.rights.Lacks) == 0 {
		if age := c.clock.since(m.Certificate.NotBefore) - backdating; age > deployGrace && (m.issued == nil || c.clock.since(m.issued.CreationTimestamp.Time) > deployGrace) {
			f.add(status, examineMember, "member %s got its certificate %s and has no Cluster: its agent was never deployed, does not start, or cannot reach the control plane", m.Name, ago(age))
		}
	}
	if !m.pulls() {
		return f
	}
	if m.Cluster.Deleting {
		f.add(status, "kubectl -n "+karmada.ExecutionPrefix+m.Name+" get works shows what holds it up; karmada-bootstrap agent remove --help says how to remove a member that is gone for good",
			"member %s is being deleted", m.Name)
		return f
	}

	beats := m.Heartbeat != nil && c.clock.since(*m.Heartbeat) <= heartbeatGrace
	ready := m.Cluster.Ready.Status == metav1.ConditionTrue
	// The first heartbeat follows the agent's first report.
	up := ready && (beats || m.Heartbeat == nil && c.clock.since(m.Cluster.Ready.LastTransitionTime.Time) <= heartbeatGrace)
	subject := "member " + m.Name
	switch {
	case up:
	case beats:
		subject += " is not Ready"
	case m.Heartbeat == nil:
		subject += " is down, with no heartbeat"
	default:
		subject += " is down, with its last heartbeat " + ago(c.clock.since(*m.Heartbeat))
	}
	add := func(fix, cause string) { f.add(status, fix, "%s: %s", subject, cause) }

	c.addMissing(ctx, all, m, up, add)
	if !beats && !up && m.Certificate != nil && time.Now().After(m.Certificate.NotAfter) && (m.Heartbeat == nil || m.Heartbeat.Before(m.Certificate.NotAfter.Add(heartbeatGrace))) {
		add(enroll(m.Name)+"; or "+rejoin(m.Name), "its certificate "+expiry(m.Certificate.NotAfter))
	}
	if !up && len(f) == 0 {
		cause, fix := c.whyDown(ctx, m, beats)
		add(fix, cause)
	}
	if m.Agent != nil {
		for _, lag := range lags(agentcsr.Agent(*m.Agent), all.published, renewAgent) {
			f.warn(enroll(m.Name)+"; or on the member, while an approver runs to record it, "+lag.fix, "%s: as last seen, its agent %s", subject, lag.cause)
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
type lag struct{ cause, fix string }

// lags compares an agent with what is published. renew is the command for its member.
func lags(agent agentcsr.Agent, published clusterinfo.Info, renew string) []lag {
	var found []lag
	if agent.ShouldMove(published.Server) {
		renew += " --endpoint " + shell.Join(published.Server)
		found = append(found, lag{"dials " + agent.Endpoint + ", and the published endpoint is " + published.Server + "; it is cut off when the old address goes", renew})
	}
	if agent.LacksCA(published.CA) {
		found = append(found, lag{"lacks a CA that is published; it is cut off when the API server's certificate comes from that CA", renew})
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
	cause := "its agent lacks rights: " + some(m.rights.Lacks, "; ")
	if up && m.Certificate == nil && m.rights.ClusterNamespace == "" {
		cause += " (this is harmless only if the agent uses other credentials, as one from Karmada's chart may)"
	}
	add(repair, cause)
}

// whyDown names every cause that leaves no other trace on the control plane, likeliest first.
func (c *checker) whyDown(ctx context.Context, m *fleetMember, beats bool) (cause, fix string) {
	if ready := m.Cluster.Ready; beats || ready.Status == metav1.ConditionFalse && m.Heartbeat == nil {
		return "its agent runs, and the Cluster says " + cmp.Or(ready.Message, ready.Reason, "nothing yet"), "check the member's own API server; " + examineMember
	}
	rebuilt := "the cluster was rebuilt, and its agent exits because the Cluster has the old ID"
	if m.issued != nil && (m.Heartbeat == nil || m.issued.CreationTimestamp.After(*m.Heartbeat)) {
		if from, _ := agentcsr.ClusterOf(m.issued); from != nil && m.Cluster.ID != "" && from.ID != m.Cluster.ID {
			return rebuilt, rejoinOverwriting(m.Name)
		}
	}

	causes, fixes := []string{"its agent is not running, or cannot reach the control plane"}, []string{examineMember + " tells which"}
	if m.Cluster.Ready.Status == metav1.ConditionTrue && m.Heartbeat != nil {
		// Karmada goes by changes to the Lease, so it would have noticed a real silence.
		causes = append(causes, "the member's clock is behind, since the Cluster is still Ready")
	}
	if m.Certificate == nil || time.Now().After(m.Certificate.NotAfter) {
		causes = append(causes, "its certificate has expired")
	}
	if m.Heartbeat != nil && m.Certificate != nil && m.Certificate.NotBefore.Add(backdating).After(*m.Heartbeat) {
		// It has joined again since, and has not been heard from.
		causes = slices.Insert(causes, 0, rebuilt)
	} else {
		causes = append(causes, rebuilt)
	}
	fixes = append(fixes, "for a rebuilt cluster or an expired certificate, "+rejoinOverwriting(m.Name))
	if !m.rights.UpdateCluster {
		causes = append(causes, "its agent was given another region, zone, provider or endpoint, and may not update its Cluster")
		fixes = append(fixes, "for another region, "+c.addRights(ctx, m)+" --update-cluster")
	}
	return strings.Join(causes, "; or "), strings.Join(fixes, "; ")
}
