// Package fleet is for the members of a control plane, seen from there.
//
// [Enroll] makes a cluster a healthy member, and [EnrollAll] does that for many. [List] says how each
// member is doing. [Remove] shuts members out, and [Prune] clears up after those that have left.
// The invite package admits a cluster for which the caller has no client.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/roles"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Member is what the control plane knows of one name. A nil field means that
// there is no such thing, or that its [Part] was not read.
type Member struct {
	Name string `json:"name"`
	// Rights is set for an agent that has any of its six RBAC objects, whoever
	// made them, for a pull-mode Cluster whose agent has none, and for a removed agent.
	Rights *Rights `json:"rights,omitempty"`
	// Cluster is absent both before the agent first runs and after it is unregistered.
	Cluster *Cluster `json:"cluster,omitempty"`
	// Heartbeat is when the agent last renewed its Lease, by the member's clock.
	Heartbeat *time.Time `json:"heartbeat,omitempty"`
	// Invitation is the name's latest.
	Invitation  *Invitation  `json:"invitation,omitempty"`
	Certificate *Certificate `json:"certificate,omitempty"`
	// Agent is read with [CertificatePart].
	Agent *Agent `json:"agent,omitempty"`
}

// Agent is how an agent was set up when it was last seen: by [Enroll], or by
// an approver in the CSR with which it joined or was renewed.
type Agent struct {
	// Image is empty if the agent was not deployed by the command that joined.
	Image string `json:"image,omitempty"`
	// Endpoint is where it reaches the control plane. OwnEndpoint is true if it does not follow the published one.
	Endpoint    string `json:"endpoint"`
	OwnEndpoint bool   `json:"ownEndpoint,omitempty"`
	// CAs has, for each CA that it trusts, the first 16 hex digits of the certificate's SHA-256.
	CAs []string `json:"cas"`
}

// Cluster is the part of a Cluster that tells whether its agent can run, and does.
type Cluster struct {
	ID string `json:"id"`
	// SyncMode is "Pull" for a cluster that has an agent.
	SyncMode              string                  `json:"syncMode"`
	APIEndpoint           string                  `json:"apiEndpoint,omitempty"`
	SecretRef             *corev1.SecretReference `json:"secretRef,omitempty"`
	ImpersonatorSecretRef *corev1.SecretReference `json:"impersonatorSecretRef,omitempty"`
	Created               time.Time               `json:"created"`
	Deleting              bool                    `json:"deleting,omitempty"`
	// Ready has the status Unknown until the agent has reported.
	Ready metav1.Condition `json:"ready"`
}

// Invitation describes a stored invitation, without its secret.
type Invitation struct {
	TokenID string    `json:"tokenID"`
	State   State     `json:"state"`
	Expires time.Time `json:"expires,omitzero"`
	Rejoin  bool      `json:"rejoin,omitempty"`
}

// State says whether an invitation can still admit its cluster.
type State string

// The states of an invitation.
const (
	Open    State = invitation.Open
	Used    State = invitation.Used
	Expired State = invitation.Expired // or damaged, so that the server rejects its token
)

// Certificate describes the latest certificate that an approver saw issued to an
// agent, or that [Enroll] found on its member. Kubernetes itself keeps a CSR for only an hour.
type Certificate struct {
	// User is the user name in it. It is empty in a record of an earlier release, whose agents all had rbac.AgentUser.
	User string `json:"user,omitempty"`
	// NotBefore is when it was issued, less the five minutes that the signer allows for slow clocks.
	NotBefore time.Time `json:"notBefore"`
	NotAfter  time.Time `json:"notAfter"`
	// Issuer is the subject of the CA that signed it.
	Issuer string `json:"issuer"`
	// IssuerKeyID is its authority key identifier in hex, if it has one. It tells apart CAs of one name.
	IssuerKeyID string `json:"issuerKeyID,omitempty"`
	// Requester is the user who asked for it: a token, or for a renewal the agent. It is empty if [Enroll] recorded it.
	Requester string `json:"requester"`
}

// Part is a field of [Member] that [List] can read.
type Part string

// The rights take four paged lists and a get, and each other part takes one paged list.
const (
	RightsPart      Part = "rights"
	ClusterPart     Part = "cluster"
	HeartbeatPart   Part = "heartbeat"
	InvitationPart  Part = "invitation"
	CertificatePart Part = "certificate"
)

func orAll(parts []Part) []Part {
	if len(parts) == 0 {
		return []Part{RightsPart, ClusterPart, HeartbeatPart, InvitationPart, CertificatePart}
	}
	return parts
}

// Unread is the error of [List]. It has the failure of each part that could not be read.
type Unread map[Part]error //nolint:errname // Callers index it as a map, which the name should suggest.

// Error has a line for each failure.
func (u Unread) Error() string { return fmt.Sprint(errors.Join(u.Unwrap()...)) }

// Unwrap returns the failures in the order of their parts' names.
func (u Unread) Unwrap() []error {
	var failures []error
	for _, part := range slices.Sorted(maps.Keys(u)) {
		failures = append(failures, u[part])
	}
	return failures
}

// List returns, sorted, every name that has rights, a Cluster, an invitation or a recorded
// certificate. It reads the given parts, or all of them if none is given. If some
// parts fail, it returns what the others gave, and an error of type [Unread].
func List(ctx context.Context, client kubernetes.Interface, parts ...Part) ([]Member, error) {
	var found listing
	parts = orAll(parts)
	failures := make([]error, len(parts))
	var lists sync.WaitGroup
	for i, part := range parts {
		if slices.Index(parts, part) == i {
			lists.Go(func() { failures[i] = found.read(ctx, client, part) })
		}
	}
	lists.Wait()
	unread := Unread{}
	for i, err := range failures {
		if err != nil {
			unread[parts[i]] = err
		}
	}
	if len(unread) > 0 {
		return found.members(), unread
	}
	return found.members(), nil
}

// listing has a field for each part.
type listing struct {
	agents      *agents
	clusters    map[string]clusters.Cluster
	heartbeats  map[string]*time.Time
	invitations []invitation.Stored
	records     map[string]invitation.Record
}

func (l *listing) read(ctx context.Context, client kubernetes.Interface, part Part) (err error) {
	switch part {
	case RightsPart:
		l.agents, err = readAgents(ctx, client)
	case ClusterPart:
		l.clusters, err = clusters.List(ctx, client)
		if errors.Is(err, clusters.ErrNotServed) {
			err = &workflow.Error{Verb: "list", Ref: clusters.Ref(""), Err: err}
		}
	case HeartbeatPart:
		l.heartbeats = map[string]*time.Time{}
		err = api.List(ctx, client, karmada.ClusterNamespace, metav1.ListOptions{}, func(lease *coordinationv1.Lease) {
			if lease.Spec.RenewTime != nil {
				l.heartbeats[lease.Name] = &lease.Spec.RenewTime.Time
			}
		})
	case InvitationPart:
		l.invitations, err = invitation.List(ctx, client, invitation.ClusterLabel)
	case CertificatePart:
		l.records, err = invitation.Records(ctx, client)
	default:
		err = fmt.Errorf("%w: a member has no part %q", workflow.ErrInvalid, part)
	}
	return err
}

func (l *listing) members() []Member {
	byName := map[string]*Member{}
	member := func(name string) *Member {
		if byName[name] == nil {
			byName[name] = &Member{Name: name, Heartbeat: l.heartbeats[name]}
		}
		return byName[name]
	}
	for name, c := range l.clusters {
		member(name).Cluster = &Cluster{
			ID: c.Spec.ID, SyncMode: c.Spec.SyncMode, APIEndpoint: c.Spec.APIEndpoint, SecretRef: c.Spec.SecretRef, ImpersonatorSecretRef: c.Spec.ImpersonatorSecretRef,
			Created: c.CreationTimestamp.Time, Deleting: c.DeletionTimestamp != nil, Ready: c.Ready(),
		}
	}
	if l.agents != nil {
		for name, namespaces := range l.agents.names(l.clusters) {
			m := member(name)
			m.Rights = l.agents.rights(name, namespaces, m.Cluster != nil)
		}
	}
	for _, s := range l.invitations {
		member(s.Cluster).Invitation = &Invitation{TokenID: s.ID, State: State(s.State()), Expires: ptr.Deref(s.Expires, time.Time{}), Rejoin: s.Rejoin}
	}
	for name, record := range l.records {
		m := member(name)
		m.Certificate, m.Agent = (*Certificate)(&record.Certificate), (*Agent)(record.Agent)
	}
	members := make([]Member, 0, len(byName))
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		members = append(members, *byName[name])
	}
	return members
}

// ListPermissions returns what [List] asks of the server for the same parts.
func ListPermissions(parts ...Part) []workflow.Permission {
	byPart := map[Part][]workflow.Permission{
		RightsPart:      append(roles.Needs("list", rbacv1.GroupName, roles.AllKinds), choices.ReadPermission),
		ClusterPart:     roles.Needs("list", karmada.ClusterGroup, "clusters"),
		HeartbeatPart:   api.Needs[*coordinationv1.Lease](karmada.ClusterNamespace, "", "list"),
		InvitationPart:  api.Needs[*corev1.Secret](metav1.NamespaceSystem, "", "list"),
		CertificatePart: api.Needs[*corev1.ConfigMap]("", invitation.RecordName, "list"),
	}
	var needs []workflow.Permission
	for _, part := range orAll(parts) {
		needs = append(needs, byPart[part]...)
	}
	return needs
}
