package doctor

import (
	"cmp"
	"context"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/shell"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
)

// mostMembers bounds the report of a fleet that is down as a whole.
const mostMembers = 20

func (c *checker) checkAgents(ctx context.Context, f *findings) error {
	all, err := c.fleet(ctx)
	if err != nil {
		return err
	}
	members := all.sorted()
	c.addExcess(ctx, f, members)
	f.addUnsafeNamespaces(members)
	f.addTampering(members)
	if all.partial != nil {
		return all.partial
	}

	var sick []string
	pulling := 0
	for _, m := range members {
		if m.rights.Removed && m.Cluster != nil {
			f.add(Warn, "if it is gone for good, karmada-bootstrap agent remove "+shell.Join(m.Name)+" --delete-cluster; "+readmit(m), "member %s was removed, and its Cluster is still there", m.Name)
			continue
		}
		if m.pulls() {
			pulling++
		}
		// The check "cluster-name" reports on that one.
		if found := c.examine(ctx, all, m, Warn); len(found) > 0 && m.Name != c.ClusterName {
			if sick = append(sick, m.Name); len(sick) <= mostMembers {
				*f = append(*f, found...)
			}
		} else if len(found) > 0 {
			f.add(Warn, found[0].Fix, "member %s needs attention; see cluster-name", m.Name)
		}
	}
	if len(sick) > mostMembers {
		f.add(Warn, "karmada-bootstrap agent list, and then karmada-bootstrap doctor --cluster-name NAME", "%d more members need attention: %s", len(sick)-mostMembers, some(sick[mostMembers:], ", "))
	}
	f.okIfNone("no pull-mode member is down (of %d), and no agent's objects grant more than the standard rights", pulling)
	return nil
}

func (c *checker) checkClusterName(ctx context.Context, f *findings) error {
	all, err := c.fleet(ctx)
	if err != nil {
		return err
	}
	name := c.ClusterName
	m := cmp.Or(all.members[name], &fleetMember{Member: invite.Member{Name: name}})
	if all.partial == nil {
		*f = append(*f, c.examine(ctx, all, m, Fail)...)
	}
	// With a token, someone is about to join under the name.
	rejoins := m.Invitation != nil && m.Invitation.Rejoin && m.Invitation.TokenID == c.Token.ID()
	if m.Cluster != nil && (!m.pulls() || !c.Token.IsZero() && !rejoins) {
		harm := ""
		if m.pulls() && c.mode(ctx) == rbac.Wildcard {
			harm = ", and strip the live agent's rights"
		}
		f.add(Warn, "choose another name; for a rebuilt member, "+rejoin(name), "the name %s is taken: `karmadactl register` with it would fail%s", name, harm)
	}
	switch {
	case m.rights.Removed:
		// With an invitation's token, the cluster is about to be admitted anew.
		if m.Invitation == nil || m.Invitation.TokenID != c.Token.ID() {
			f.add(Fail, readmit(m), "member %s was removed, so its certificate has no rights, and no plain token can register that name", name)
		}
		f.okIfNone("member %s was removed, and this invitation admits it anew", name)
	case all.partial == nil && m.Cluster != nil:
		f.okIfNone("member %s is Ready, and its agent has its rights", name)
	case len(m.rights.Lacks) > 0:
		f.add(Fail, c.addRights(ctx, m), "the agent of %s lacks rights: %s", name, some(m.rights.Lacks, "; "))
	case all.partial != nil:
	case m.rights.Name != "" && m.rights.User == "" && (m.Invitation == nil || m.Invitation.State != invite.Open):
		f.add(Warn, c.addRights(ctx, m), "the roles of %s are bound to nobody, since its invitation was not used; a plain token needs them bound", name)
	case m.rights.Name != "":
		f.okIfNone("the name %s is free, and its agent has its rights", name)
	case c.mode(ctx) == rbac.None:
		f.add(Fail, c.addRights(ctx, m), "the agent of %s lacks rights: it has none, and there is no generator to make them", name)
	default:
		f.add(Warn, c.addRights(ctx, m), "the agent of %s has no rights yet: `karmadactl register` makes them, and join does not", name)
	}
	return all.partial
}

// addRights is the command that repairs an agent's rights and namespaces, and changes nothing else.
func (c *checker) addRights(ctx context.Context, m *fleetMember) string {
	words := []string{"karmada-bootstrap", "agent", "add", m.Name}
	// With no binding left, only its certificate shows that the agent has a user name of its own.
	if m.rights.User == "" && m.Certificate != nil && m.Certificate.User != rbac.AgentUser(m.Name) {
		words[3] = cmp.Or(m.Certificate.User, m.Name)
	}
	if namespace := m.rights.ClusterNamespace; namespace != "" && namespace != cmp.Or(c.chosen(ctx).ClusterNamespace, rbac.DefaultClusterNamespace) {
		words = append(words, "--cluster-namespace", namespace)
	}
	if m.rights.UpdateCluster {
		words = append(words, "--update-cluster")
	}
	return shell.Join(words...)
}

// readmit is how a removed member comes back, without its old certificate.
func readmit(m *fleetMember) string {
	if m.Cluster != nil {
		return "to admit it with a new certificate, " + rejoinOver(m.Name)
	}
	return "to admit it with a new certificate, karmada-bootstrap invite " + shell.Join(m.Name) + " --deploy --agent-image IMAGE"
}

func rejoin(name string) string {
	return "karmada-bootstrap invite " + shell.Join(name) + " --rejoin --deploy --agent-image IMAGE"
}

// rejoinOver is rejoin for a member whose Secret is in the way. Only an expired one is replaced unasked.
func rejoinOver(name string) string { return rejoin(name) + ", and run its command with --overwrite" }

// clusterOf returns the cluster whose agent the user is.
func clusterOf(user string) (string, bool) {
	name, ok := agentuser.Cluster(user)
	return name, ok && user != karmada.GeneratorUser
}
