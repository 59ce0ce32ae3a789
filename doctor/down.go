package doctor

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
)

// whyDown names every cause that leaves no other trace on the control plane, likeliest first.
func (c *checker) whyDown(ctx context.Context, m *fleetMember, beats bool) (cause, fix string) {
	if ready := m.Cluster.Ready; beats || ready.Status == metav1.ConditionFalse && m.Heartbeat == nil {
		return "its agent runs, and the Cluster says " + cmp.Or(ready.Message, ready.Reason, "nothing yet"), "check the member's own API server; " + examineMember
	}
	rebuilt := "the cluster was rebuilt, and its agent exits because the Cluster has the old ID"
	if m.issued != nil && (m.Heartbeat == nil || m.issued.CreationTimestamp.After(*m.Heartbeat)) {
		if from, _ := agentcsr.ClusterOf(m.issued); from != nil && m.Cluster.ID != "" && from.ID != m.Cluster.ID {
			return rebuilt, rejoinOver(m.Name)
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
	fixes = append(fixes, "for a rebuilt cluster or an expired certificate, "+rejoinOver(m.Name))
	if !m.rights.UpdateCluster {
		causes = append(causes, "its agent was given another region, zone, provider or endpoint, and may not update its Cluster")
		fixes = append(fixes, "for another region, "+c.addRights(ctx, m)+" --update-cluster")
	}
	return strings.Join(causes, "; or "), strings.Join(fixes, "; ")
}
