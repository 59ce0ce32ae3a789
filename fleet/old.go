// Package fleet lists, removes and prunes members, from the control plane.
package fleet

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// OLD: everything here stands on the code that it is about to replace.

type Part string

const (
	RightsPart      Part = "rights"
	ClusterPart     Part = "Clusters"
	HeartbeatPart   Part = "heartbeats"
	InvitationPart  Part = "invitations"
	CertificatePart Part = "certificates"
)

type Unread map[Part]error

func (u Unread) Error() string   { return errors.Join(u.Unwrap()...).Error() }
func (u Unread) Unwrap() []error { return slices.Collect(maps.Values(u)) }

type (
	Cluster       = invite.ClusterStatus
	Invitation    = invite.Status
	Certificate   = invite.Certificate
	State         = invite.State
	RemoveOptions = invite.RemoveOptions
)

const (
	Open, Used, Expired   = invite.Open, invite.Used, invite.Expired
	RemoveTask, PruneTask = invite.RemoveTask, invite.PruneTask
)

var (
	Remove, Prune                           = invite.Remove, invite.Prune
	ErrUnknown, ErrStillReady, ErrWorkloads = invite.ErrUnknown, invite.ErrStillReady, invite.ErrWorkloads
)

type Rights struct {
	User             string   `json:"user,omitempty"`
	Removed          bool     `json:"removed,omitempty"`
	ClusterNamespace string   `json:"clusterNamespace"`
	UpdateCluster    bool     `json:"updateCluster,omitempty"`
	Lacks            []string `json:"lacks,omitempty"`
	Excess           []string `json:"excess,omitempty"`
}

type Member struct {
	Name        string
	Rights      *Rights
	Cluster     *Cluster
	Heartbeat   *time.Time
	Invitation  *Invitation
	Certificate *Certificate
}

func List(ctx context.Context, client kubernetes.Interface, parts ...Part) ([]Member, error) {
	byName, unread := map[string]Member{}, Unread{}
	if len(parts) == 1 {
		records, err := invite.Certificates(ctx, client)
		if err != nil {
			unread[CertificatePart] = err
		}
		for name, c := range records {
			byName[name] = Member{Name: name, Certificate: &c}
		}
	} else {
		members, err := invite.Fleet(ctx, client)
		if joined, ok := err.(interface{ Unwrap() []error }); ok {
			for _, err := range joined.Unwrap() {
				var failed *workflow.Error
				errors.As(err, &failed)
				unread[map[string]Part{"clusters": ClusterPart, "leases": HeartbeatPart, "secrets": InvitationPart, "configmaps": CertificatePart}[failed.Ref.Resource]] = err
			}
		}
		for _, m := range members {
			byName[m.Name] = Member{m.Name, nil, m.Cluster, m.Heartbeat, m.Invitation, m.Certificate}
		}
		agents, err := rbac.ListAgents(ctx, client)
		if err != nil {
			unread[RightsPart] = err
		}
		for _, a := range agents {
			m := byName[a.Name]
			m.Name, m.Rights = a.Name, &Rights{a.User, a.Removed, a.ClusterNamespace, a.UpdateCluster, a.Lacks, a.Excess}
			byName[a.Name] = m
		}
	}
	members := slices.SortedFunc(maps.Values(byName), func(a, b Member) int { return strings.Compare(a.Name, b.Name) })
	if len(unread) > 0 {
		return members, unread
	}
	return members, nil
}

func ListPermissions(parts ...Part) []workflow.Permission {
	if len(parts) == 1 {
		return invite.FleetPermissions()[3:]
	}
	needs := append(invite.FleetPermissions(), choices.ReadPermission)
	for _, resource := range []string{"clusterroles", "clusterrolebindings", "roles", "rolebindings"} {
		needs = append(needs, workflow.Permission{Verb: "list", Group: rbacv1.GroupName, Resource: resource})
	}
	return needs
}
