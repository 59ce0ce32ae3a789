package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/shell"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
)

func (c *checker) addExcess(ctx context.Context, f *findings, members []*fleetMember) {
	// A wide role under an agent's name is the one gap that the confining policy cannot see.
	status := Fail
	if c.mode(ctx) == rbac.Wildcard {
		status = Warn
	}
	var names, excess []string
	for _, m := range members {
		if len(m.rights.Excess) > 0 && m.rights.Removed {
			f.add(Fail, "karmada-bootstrap agent remove "+shell.Join(m.Name)+", and take it out of any YAML that is being applied", "member %s was removed, and has rights again: %s", m.Name, some(m.rights.Excess, "; "))
		} else if len(m.rights.Excess) > 0 {
			names, excess = append(names, shell.Join(m.Name)), append(excess, m.rights.Excess...)
		}
	}
	if len(names) > 0 {
		f.add(status, "karmada-bootstrap agent remove NAME, and then agent add NAME --restore if it is a real one, for "+some(names, ", ")+"; or, if a newer Karmada needs these rules, "+runInit+" --agent-rules FILE", "an agent's rights are too wide: %s", some(excess, "; "))
	}
}

// addUnsafeNamespaces finds the agents that stay behind when the recorded cluster namespace is changed.
func (f *findings) addUnsafeNamespaces(members []*fleetMember) {
	var unsafe []string
	for _, m := range members {
		if errors.Is(rbac.ValidateClusterNamespace(m.rights.ClusterNamespace), rbac.ErrUnsafeNamespace) {
			unsafe = append(unsafe, m.Name+" in "+m.rights.ClusterNamespace)
		}
	}
	if len(unsafe) > 0 {
		f.add(Fail, "karmada-bootstrap agent remove NAME; karmada-bootstrap agent add NAME --restore --update-cluster; and, on the member, karmada-bootstrap member deploy --cluster-namespace with the new one",
			"an agent may create Secrets in a namespace where that is dangerous: %s", some(unsafe, ", "))
	}
}

// addTampering reports the Clusters that would have the control plane dial out, or
// use another member's credentials. An agent can write its own Cluster's spec, and no policy applies.
func (f *findings) addTampering(members []*fleetMember) {
	var pushed, borrowed []string
	for _, m := range members {
		if m.Cluster == nil || m.rights.Name == "" || m.rights.Removed {
			continue
		}
		if !m.pulls() {
			pushed = append(pushed, fmt.Sprintf("%s has syncMode %q", m.Name, m.Cluster.SyncMode))
		}
		for _, ref := range []struct {
			field, own string
			to         *corev1.SecretReference
		}{{"secretRef", m.Name, m.Cluster.SecretRef}, {"impersonatorSecretRef", m.Name + karmada.ImpersonatorSuffix, m.Cluster.ImpersonatorSecretRef}} {
			// An agent that has no Secret role may use any cluster namespace.
			if ref.to != nil && (ref.to.Name != ref.own || ref.to.Namespace != cmp.Or(m.rights.ClusterNamespace, ref.to.Namespace)) {
				borrowed = append(borrowed, fmt.Sprintf("%s has %s %s/%s", m.Name, ref.field, ref.to.Namespace, ref.to.Name))
			}
		}
	}
	const distrust = "; if no admin made that change, the agent did, so cut it off with karmada-bootstrap agent remove NAME"
	if len(pushed) > 0 {
		f.add(Fail, `kubectl patch cluster NAME --type merge -p '{"spec":{"syncMode":"Pull"}}', or remove the agent's rights if it is a push-mode member now`+distrust,
			"an agent's Cluster is not in Pull mode: %s", some(pushed, "; "))
	}
	if len(borrowed) > 0 {
		f.add(Fail, "kubectl edit cluster NAME, to refer to the Secrets NAME and NAME-impersonator in its cluster namespace"+distrust,
			"an agent's Cluster refers to a Secret that is not its own: %s", some(borrowed, "; "))
	}
}
