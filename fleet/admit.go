package fleet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/bulk"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/roles"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// standing is who has a name's rights, and who is to have them.
type standing struct {
	removed agentuser.Removed
	// holder has the rights now, and is empty if nobody has. user is to have them.
	holder, user string
	// inUse is true if the holder is bound in the execution namespace, which goes when a member leaves.
	inUse bool
	// rejoins is true if the name is taken from another cluster, or a removal is undone.
	rejoins bool
	rights  rbac.AgentOptions
}

// judge decides as which user the cluster is a member, or refuses it. It writes nothing.
func (e *enrollment) judge(ctx context.Context) error {
	own := e.live.Credentials.User
	if !e.agentIsOurs() {
		return fmt.Errorf("%w: it has this name, and nothing shows that it is this control plane's", member.ErrOtherAgent)
	}
	var refusal error
	switch {
	case e.removed.Has(e.Cluster) || e.removed.Has(own):
		refusal = rbac.ErrRemoved
	case e.cluster != nil && !e.hasCluster():
		refusal = fmt.Errorf("%w: its Cluster has the ID %q, and this cluster has %q", ErrTaken, e.cluster.Spec.ID, e.live.ID)
	// Rights for Karmada's user name are made before anyone joins.
	case e.cluster == nil && e.inUse && e.holder != own && e.holder != rbac.AgentUser(e.Cluster):
		refusal = fmt.Errorf("%w: another cluster has joined as %s, and has yet to register", ErrTaken, e.holder)
	}
	if refusal != nil && !e.Rejoin {
		return fmt.Errorf("cluster %s: %w", e.Cluster, refusal)
	}
	if e.Agent.Image == "" && e.live.Deployment == nil {
		return fmt.Errorf("%w: %w", workflow.ErrInvalid, member.ErrNoImage)
	}

	// As with an invitation, a user name of its own keeps the cluster's earlier certificates from sharing its rights.
	id, err := tokens.Generate()
	if err != nil {
		return err
	}
	e.user, e.rejoins = agentuser.Invited(e.Cluster, id.ID()), refusal != nil
	switch {
	case e.rejoins:
	case e.hasCluster():
		e.user = cmp.Or(e.holder, own, e.user)
	default:
		e.user = cmp.Or(own, e.user)
	}
	if !e.hasCluster() && (e.user != e.holder || !e.inUse) {
		if err := e.checkServer(ctx); err != nil {
			return err
		}
		if _, err := clusters.ForAgent(ctx, e.step.Client, e.Cluster, e.live.ID); err != nil {
			return err
		}
	}
	return e.readRights(ctx)
}

func (e *enrollment) readHolder(ctx context.Context) (err error) {
	e.removed, err = agentuser.ReadRemoved(ctx, e.step.Client)
	if err != nil {
		return err
	}
	at := agentuser.Deciding(e.Cluster)[0]
	binding, err := api.Find[*rbacv1.RoleBinding](ctx, e.step.Client, at.Namespace, at.Name)
	if binding != nil {
		e.holder = e.removed.Holder(e.Cluster, binding.Subjects)
	}
	e.inUse = e.holder != ""
	if err != nil || e.inUse {
		return err
	}
	holders, err := e.removed.Holders(ctx, e.step.Client, e.Cluster)
	e.holder = holders[e.Cluster]
	return err
}

// agentIsOurs tells an agent that this control plane has left at an old address from another control plane's of the same name.
func (e *enrollment) agentIsOurs() bool {
	creds := e.live.Credentials
	if e.live.CredentialsErr != nil {
		return e.live.SecretName == "" || e.hasCluster() || e.Rejoin
	}
	published := agentcsr.Fingerprints(e.published.Info.CA)
	sharesCA := slices.ContainsFunc(agentcsr.Fingerprints(creds.CA), func(ca string) bool { return slices.Contains(published, ca) })
	knownUser := creds.User != rbac.AgentUser(e.Cluster) && (creds.User == e.holder || e.removed.Has(creds.User))
	return agentcsr.SameEndpoint(creds.Server, e.published.Info.Server) || agentcsr.SameEndpoint(creds.Server, e.Endpoint) ||
		knownUser || e.hasCluster() && (sharesCA || e.Rejoin)
}

// readRights finds the options that the agent's rights were made with. The
// member's own flag is not enough: it would name a namespace to get rights in.
func (e *enrollment) readRights(ctx context.Context) error {
	role, err := api.Find[*rbacv1.ClusterRole](ctx, e.step.Client, "", karmada.AgentRole(e.Cluster))
	if err != nil {
		return err
	}
	e.rights.UpdateCluster = role != nil && rules.Lists(role.Rules, rules.One("update", karmada.ClusterGroup, "clusters", e.Cluster))
	recorded, flag := cmp.Or(e.published.ClusterNamespace, karmada.ClusterNamespace), e.live.Options.ClusterNamespace
	if rbac.ValidateClusterNamespace(recorded) != nil {
		recorded = karmada.ClusterNamespace
	}
	e.rights.ClusterNamespace = cmp.Or(e.Agent.ClusterNamespace, recorded)
	if e.Agent.ClusterNamespace != "" || role == nil || cmp.Or(flag, karmada.ClusterNamespace) == recorded && e.live.CredentialsErr == nil {
		return nil
	}
	found, err := roles.SecretBindings(ctx, e.step.Client, e.Cluster)
	bound := slices.Sorted(maps.Keys(found[e.Cluster]))
	for _, namespace := range slices.Concat([]string{flag, recorded}, bound) {
		if slices.Contains(bound, namespace) && rbac.ValidateClusterNamespace(namespace) == nil {
			e.rights.ClusterNamespace = namespace
			break
		}
	}
	return err
}

// admit gives the user the name's rights, and takes them from whoever else has them or could get them.
func (e *enrollment) admit(ctx context.Context) error {
	if e.user != e.holder {
		open, err := invitation.List(ctx, e.step.Client, labels.Set{invitation.ClusterLabel: e.Cluster}.String())
		if err != nil {
			return err
		}
		if err := invitation.Cancel(ctx, e.step, open); err != nil {
			return err
		}
	}
	// A free name is not bound here, so that of two clusters that enroll under it at once, the second is refused.
	binds := e.rejoins || e.holder != "" && e.holder != e.user
	if binds {
		// Once the bindings have moved, nothing would tell a later run who had them.
		if e.holder != "" && e.holder != rbac.AgentUser(e.Cluster) {
			if err := agentuser.Remember(ctx, e.step, e.holder); err != nil {
				return err
			}
		}
		if err := invitation.Bind(ctx, e.step, e.removed, e.user, e.rejoins); err != nil {
			return err
		}
	}
	// A dry run has not moved the bindings.
	e.rights.Restore = binds && e.step.DryRun
	rights := []workflow.Task{rbac.Agents(e.rights, e.user)}
	report, err := e.step.Run(ctx, rights)
	// A binding that was there may be a rival's. A second look refuses the loser, and gives the winner all three.
	found := func(entry workflow.Entry) bool {
		return strings.HasSuffix(entry.Kind, "Binding") && entry.Action != workflow.Created
	}
	if err == nil && e.holder == "" && !e.step.DryRun && slices.ContainsFunc(report.Entries, found) {
		_, err = e.step.Run(ctx, rights)
	}
	if err != nil || e.cluster == nil || e.hasCluster() {
		return err
	}
	// An agent never refreshes the credentials that are stored for its name. They go before the
	// Cluster gets the new ID, after which nothing would show that they are the old cluster's.
	var stale []bulk.Deletion
	for _, name := range clusters.SecretNames(e.Cluster) {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: e.rights.ClusterNamespace, Name: name}}
		stale = append(stale, bulk.Deletion{Object: secret, Note: "the new agent stores its own"})
	}
	return bulk.Delete(ctx, e.step, stale)
}
