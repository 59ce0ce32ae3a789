package doctor

import (
	"cmp"
	"context"
	"errors"
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/fleet"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/bulk"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/shell"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// inventory is what the control plane knows of its members.
type inventory struct {
	// members are sorted by name.
	members    []*fleetMember
	byName     map[string]*fleetMember
	namespaces map[string]corev1.NamespacePhase
	// published has the endpoint and the CAs that members should have, as far as they can be read.
	published clusterinfo.Info
	// partial says why only the agents' rights are known.
	partial error
}

type fleetMember struct {
	fleet.Member
	// rights are Member.Rights, or empty if those are nil.
	rights fleet.Rights
	// issued is the latest CSR that gave the agent a certificate, if the server
	// still has it. stuck is a later renewal that can never be signed.
	issued, stuck *certificatesv1.CertificateSigningRequest
}

// readFleet makes the same lists for any number of members.
func (c *checker) readFleet(ctx context.Context) (inventory, error) {
	down := c.clusterAPIDown(ctx)
	if down {
		// Retries would use up the time in which the rights can still be read.
		ctx = workflow.WithRetryFor(ctx, 0)
	}
	all := inventory{byName: map[string]*fleetMember{}, namespaces: map[string]corev1.NamespacePhase{}}
	members, err := fleet.List(ctx, c.admin)
	var unread fleet.Unread
	errors.As(err, &unread)
	all.partial = errors.Join(err, api.List(ctx, c.admin, "", metav1.ListOptions{}, func(namespace *corev1.Namespace) {
		all.namespaces[namespace.Name] = cmp.Or(namespace.Status.Phase, corev1.NamespaceActive)
	}))
	if down {
		all.partial = skipped("which members are down cannot be told while the Cluster API is unavailable")
	}
	all.published, _ = c.published(ctx)
	all.published.Server = cmp.Or(c.chosen(ctx).Endpoint, all.published.Server)
	for _, listed := range members {
		m := &fleetMember{Member: listed, rights: ptr.Deref(listed.Rights, fleet.Rights{})}
		all.members = append(all.members, m)
		all.byName[m.Name] = m
	}
	// CSRs only add detail, and the check "csr" reports a failure to list them.
	csrs, _ := c.csrs(ctx)
	for _, csr := range csrs {
		user, _ := agentcsr.Inspect(csr)
		if m := all.byName[clusterOf(user)]; m != nil {
			m.add(csr)
		}
	}
	return all, unread[fleet.RightsPart]
}

// add takes the member's CSRs, oldest first.
func (m *fleetMember) add(csr *certificatesv1.CertificateSigningRequest) {
	if len(csr.Status.Certificate) > 0 {
		m.issued, m.stuck = csr, nil
	} else if asksKubeletSigner(csr) {
		m.stuck = csr
	}
	// Nothing records a certificate while our approver is not running.
	if cluster, seen := invitation.IssuedBy(csr); cluster != "" && (m.Certificate == nil || seen.NotBefore.After(m.Certificate.NotBefore)) {
		m.Certificate, m.Agent = (*fleet.Certificate)(&seen.Certificate), cmp.Or((*fleet.Agent)(seen.Agent), m.Agent)
	}
}

func (m *fleetMember) pulls() bool { return m.Cluster != nil && m.Cluster.SyncMode == karmada.PullMode }

// mostMembers bounds the report of a fleet that is down as a whole.
const mostMembers = 20

func (c *checker) checkAgents(ctx context.Context, f *findings) error {
	all, err := c.fleet(ctx)
	if err != nil {
		return err
	}
	var more, unseen []string
	pulling, described, worst := 0, 0, Warn
	for _, m := range all.members {
		if m.pulls() && !m.rights.Removed {
			pulling++
			if m.Agent == nil {
				unseen = append(unseen, m.Name)
			}
		}
		switch found := slices.Concat(c.misuse(ctx, m), c.health(ctx, all, m)).about(m.Name); {
		case len(found) == 0:
		case described < mostMembers || m.Name == c.ClusterName:
			described++
			*f = append(*f, found...)
		default:
			more = append(more, m.Name)
			if !(Report{found}).Healthy() {
				// A name that is cut from the list must not be that of a failure.
				worst, more = Fail, slices.Insert(more[:len(more)-1], 0, m.Name)
			}
		}
	}
	if len(more) > 0 {
		f.add(worst, "karmada-bootstrap agent list, and then karmada-bootstrap doctor --cluster-name NAME", "%d more members need attention: %s", len(more), bulk.Some(more))
	}
	if all.partial == nil {
		f.ok("no pull-mode member is down (of %d), and no agent's objects grant more than the standard rights", pulling)
	}
	if len(unseen) > 0 {
		f.add(Unknown, "before a move or a CA rotation, karmada-bootstrap enroll --all; or on the member, "+renewAgent, "the endpoint and CAs of these agents have not been seen: %s", bulk.Some(unseen))
	}
	return all.partial
}

// health is what the check "agents" says of a member, which is never a failure.
func (c *checker) health(ctx context.Context, all inventory, m *fleetMember) (f findings) {
	if all.partial != nil {
		return nil
	}
	if m.rights.Removed && m.Cluster != nil {
		f.warn("if it is gone for good, karmada-bootstrap agent remove "+shell.Join(m.Name)+" --delete-cluster; "+readmit(m), "member %s was removed, and its Cluster is still there", m.Name)
	}
	found := c.examine(ctx, all, m, Warn)
	if m.Name == c.ClusterName && len(found) > 0 {
		f.warn(found[0].Fix, "member %s needs attention; see cluster-name", m.Name)
		return f
	}
	return append(f, found...)
}

func (c *checker) checkClusterName(ctx context.Context, f *findings) error {
	all, err := c.fleet(ctx)
	if err != nil {
		return err
	}
	name := c.ClusterName
	defer func() { f.about(name) }()
	m := cmp.Or(all.byName[name], &fleetMember{Member: fleet.Member{Name: name}})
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
		f.warn("choose another name; for a rebuilt member, "+rejoin(name), "the name %s is taken: `karmadactl register` with it would fail%s", name, harm)
	}
	switch {
	case m.rights.Removed:
		// With an invitation's token, the cluster is about to be admitted anew.
		if m.Invitation == nil || m.Invitation.TokenID != c.Token.ID() {
			f.fail(readmit(m), "member %s was removed, so its certificate has no rights, and no plain token can register that name", name)
		}
		f.ok("member %s was removed, and this invitation admits it anew", name)
	case all.partial == nil && (m.Cluster != nil || len(*f) > 0):
		f.ok("member %s is Ready, and its agent has its rights", name)
	case len(m.rights.Lacks) > 0:
		f.fail(c.addRights(ctx, m), "the agent of %s lacks rights: %s", name, bulk.Join(m.rights.Lacks, "; "))
	case all.partial != nil:
	case m.Rights != nil && m.rights.User == "" && (m.Invitation == nil || m.Invitation.State != fleet.Open):
		f.warn(c.addRights(ctx, m), "the roles of %s are bound to nobody, since its invitation was not used; a plain token needs them bound", name)
	case m.Rights != nil:
		f.ok("the name %s is free, and its agent has its rights", name)
	case c.mode(ctx) == rbac.None:
		f.fail(c.addRights(ctx, m), "the agent of %s lacks rights: it has none, and there is no generator to make them", name)
	default:
		f.warn(c.addRights(ctx, m), "the agent of %s has no rights yet: `karmadactl register` makes them, and join does not", name)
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
	fix := "to admit it with a new certificate, " + enrollDirectly(m.Name) + " --rejoin --agent-image IMAGE; or "
	if m.Cluster != nil {
		return fix + rejoinOverwriting(m.Name)
	}
	return fix + "karmada-bootstrap invite " + shell.Join(m.Name) + " --deploy --agent-image IMAGE"
}

func enroll(name string) string { return "karmada-bootstrap enroll " + shell.Join(name) }

// enrollDirectly is enroll for a member that the cluster proxy cannot reach.
func enrollDirectly(name string) string { return enroll(name) + " --member-kubeconfig FILE" }

func rejoin(name string) string {
	return "karmada-bootstrap invite " + shell.Join(name) + " --rejoin --deploy --agent-image IMAGE"
}

// rejoinOverwriting is rejoin for a member whose Secret is in the way. Only an expired certificate is replaced without that flag.
func rejoinOverwriting(name string) string {
	return rejoin(name) + ", and run its command with --overwrite"
}

// clusterOf returns the cluster whose agent the user is, or "".
func clusterOf(user string) string {
	if user == karmada.GeneratorUser {
		return ""
	}
	name, _ := agentuser.Cluster(user)
	return name
}

// misuse returns the ways in which an agent has more than it should.
func (c *checker) misuse(ctx context.Context, m *fleetMember) (f findings) {
	name := shell.Join(m.Name)
	remove := "karmada-bootstrap agent remove " + name
	switch excess := bulk.Join(m.rights.Excess, "; "); {
	case excess == "":
	case m.rights.Removed:
		f.fail(remove+", and take it out of any YAML that is being applied", "member %s was removed, and has rights again: %s", m.Name, excess)
	default:
		// A wide role under an agent's name is the one gap that the confining policy cannot see.
		status := Fail
		if c.mode(ctx) == rbac.Wildcard {
			status = Warn
		}
		f.add(status, remove+", and then agent add "+name+" --restore if it is a real one; or, if a newer Karmada needs these rules, "+runInit+" --agent-rules FILE",
			"an agent's rights are too wide: %s", excess)
	}
	// Such an agent stays behind when the recorded cluster namespace is changed.
	if errors.Is(rbac.ValidateClusterNamespace(m.rights.ClusterNamespace), rbac.ErrUnsafeNamespace) {
		f.fail(remove+"; karmada-bootstrap agent add "+name+" --restore --update-cluster; and, on the member, karmada-bootstrap member deploy --cluster-namespace with the new one",
			"an agent may create Secrets in a namespace where that is dangerous: %s in %s", m.Name, m.rights.ClusterNamespace)
	}
	if m.Cluster == nil || m.Rights == nil || m.rights.Removed {
		return f
	}

	// An agent can write its own Cluster's spec, and no policy applies. That could have the control plane dial out, or use another member's credentials.
	distrust := "; if no admin made that change, the agent did, so cut it off with " + remove
	if !m.pulls() {
		f.fail("kubectl patch cluster "+name+` --type merge -p '{"spec":{"syncMode":"Pull"}}', or remove the agent's rights if it is a push-mode member now`+distrust,
			"an agent's Cluster is not in Pull mode: %s has syncMode %q", m.Name, m.Cluster.SyncMode)
	}
	own := clusters.SecretNames(m.Name)
	for i, ref := range []*corev1.SecretReference{m.Cluster.SecretRef, m.Cluster.ImpersonatorSecretRef} {
		// An agent that has no Secret role may use any cluster namespace.
		if ref != nil && (ref.Name != own[i] || ref.Namespace != cmp.Or(m.rights.ClusterNamespace, ref.Namespace)) {
			f.fail("kubectl edit cluster "+name+", to refer to the Secret "+own[i]+" in its cluster namespace"+distrust,
				"an agent's Cluster refers to a Secret that is not its own: %s has %s %s/%s", m.Name, []string{"secretRef", "impersonatorSecretRef"}[i], ref.Namespace, ref.Name)
		}
	}
	return f
}
