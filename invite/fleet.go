package invite

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Member is what the control plane knows of one name, beside its agent's rights,
// which rbac.ListAgents gives. A nil field means that there is no such thing.
type Member struct {
	Name    string         `json:"name"`
	Cluster *ClusterStatus `json:"cluster,omitempty"`
	// Heartbeat is when the agent last renewed its Lease, by the member's clock.
	Heartbeat *time.Time `json:"heartbeat,omitempty"`
	// Invitation is the name's latest.
	Invitation  *Status      `json:"invitation,omitempty"`
	Certificate *Certificate `json:"certificate,omitempty"`
}

// ClusterStatus is the part of a Cluster that tells whether its agent can run, and does.
type ClusterStatus struct {
	ID string `json:"id"`
	// SyncMode is "Pull" for a cluster that has an agent.
	SyncMode              string                  `json:"syncMode"`
	SecretRef             *corev1.SecretReference `json:"secretRef,omitempty"`
	ImpersonatorSecretRef *corev1.SecretReference `json:"impersonatorSecretRef,omitempty"`
	Created               time.Time               `json:"created"`
	Deleting              bool                    `json:"deleting,omitempty"`
	// Ready has the status Unknown until the agent has reported.
	Ready metav1.Condition `json:"ready"`
}

// Status describes a stored invitation, without its secret.
type Status struct {
	TokenID string    `json:"tokenID"`
	State   State     `json:"state"`
	Expires time.Time `json:"expires,omitzero"`
	Rejoin  bool      `json:"rejoin,omitempty"`
}

// Fleet returns, by name, every Cluster, and every name that has an invitation
// or a recorded certificate. It makes four paged lists, whatever their number.
//
// If a list fails, Fleet returns what the others gave, with an error that joins
// the failures. Each is a *workflow.Error whose Ref has the resource "clusters",
// "leases", "secrets" or "configmaps".
func Fleet(ctx context.Context, client kubernetes.Interface) ([]Member, error) {
	var (
		registered  map[string]clusters.Cluster
		heartbeats  map[string]*time.Time
		invitations []stored
		records     map[string]Certificate
		failures    [4]error
		lists       sync.WaitGroup
	)
	lists.Go(func() { registered, failures[0] = clusters.List(ctx, client) })
	lists.Go(func() { heartbeats, failures[1] = listHeartbeats(ctx, client) })
	lists.Go(func() { invitations, failures[2] = listTokens(ctx, client, onlyInvitations) })
	lists.Go(func() { records, failures[3] = Certificates(ctx, client) })
	lists.Wait()
	if errors.Is(failures[0], clusters.ErrNotServed) {
		failures[0] = &workflow.Error{Verb: "list", Ref: clusters.Ref(""), Err: failures[0]}
	}

	byName := map[string]*Member{}
	member := func(name string) *Member {
		if byName[name] == nil {
			byName[name] = &Member{Name: name, Heartbeat: heartbeats[name]}
		}
		return byName[name]
	}
	for name, c := range registered {
		member(name).Cluster = &ClusterStatus{
			ID: c.Spec.ID, SyncMode: c.Spec.SyncMode, SecretRef: c.Spec.SecretRef, ImpersonatorSecretRef: c.Spec.ImpersonatorSecretRef,
			Created: c.CreationTimestamp.Time, Deleting: c.DeletionTimestamp != nil, Ready: c.Ready(),
		}
	}
	for _, s := range invitations {
		status := &Status{TokenID: s.ID, State: s.state(), Rejoin: s.rejoin}
		if s.Expires != nil {
			status.Expires = *s.Expires
		}
		member(s.cluster).Invitation = status
	}
	for name, certificate := range records {
		member(name).Certificate = &certificate
	}

	members := make([]Member, 0, len(byName))
	for m := range maps.Values(byName) {
		members = append(members, *m)
	}
	slices.SortFunc(members, func(a, b Member) int { return strings.Compare(a.Name, b.Name) })
	return members, errors.Join(failures[:]...)
}

func leaseRef(namespace, name string) workflow.Ref {
	return workflow.Ref{Group: coordinationv1.GroupName, Resource: "leases", Kind: "Lease", Namespace: namespace, Name: name}
}

func listHeartbeats(ctx context.Context, client kubernetes.Interface) (map[string]*time.Time, error) {
	heartbeats := map[string]*time.Time{}
	err := workflow.Do(ctx, "list", leaseRef(karmada.ClusterNamespace, ""), func() error {
		return request.EachItem(ctx, request.Once(client).CoordinationV1().Leases(karmada.ClusterNamespace).List, func(item runtime.Object) {
			if lease := item.(*coordinationv1.Lease); lease.Spec.RenewTime != nil {
				heartbeats[lease.Name] = &lease.Spec.RenewTime.Time
			}
		})
	})
	return heartbeats, err
}
