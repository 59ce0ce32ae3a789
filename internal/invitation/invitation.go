// Package invitation is what admitting an agent stores: its invitation, its bindings and the record
// of its certificate. The packages invite and fleet write that, and doctor reads it. It uses workflow.
package invitation

import (
	"context"
	"errors"

	"k8s.io/client-go/kubernetes"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

// The labels and annotations of an invitation's Secret.
const (
	// ClusterLabel holds the cluster's name.
	ClusterLabel = "karmada-bootstrap/invitation"
	// RejoinLabel, set to "true", allows a name that is taken.
	RejoinLabel = "karmada-bootstrap/rejoin"
	// SpentAnnotation names the one CSR that gets the agent's certificate.
	SpentAnnotation = "karmada-bootstrap/spent-on"
	// GeneratorAnnotation names, with commas between, the CSRs that get the generator's.
	GeneratorAnnotation = "karmada-bootstrap/generator-csrs"
	// SerialAnnotation orders the invitations of one name: as text, the later one's is greater.
	SerialAnnotation = "karmada-bootstrap/serial"
	// NamespaceAnnotation, on an invitation to rejoin, holds the agent's cluster namespace.
	NamespaceAnnotation = "karmada-bootstrap/cluster-namespace"
	// ReplacesAnnotation, on an invitation to rejoin, lists as name/UID, with commas
	// between, the Secrets in that namespace that hold the old cluster's credentials.
	ReplacesAnnotation = "karmada-bootstrap/replaces"
	// HandoverAnnotation is "true" once an approver has set out to change the Cluster for the CSR that spent the invitation.
	HandoverAnnotation = "karmada-bootstrap/handover"
)

// ErrAutoApproved means that invitations restrict nothing on this control plane.
var ErrAutoApproved = errors.New("a binding lets invitations create certificatesigningrequests/" + karmada.ApprovalSubresource +
	", so Karmada would approve them for any name")

// CheckNotAutoApproved asks with every group that an invitation's token has.
func CheckNotAutoApproved(ctx context.Context, client kubernetes.Interface) error {
	allowed, err := agentcsr.MayCreate(ctx, client, "", []string{tokens.InvitedGroup, bootstrapapi.BootstrapDefaultGroup, "system:authenticated"}, karmada.ApprovalSubresource)
	if allowed {
		return ErrAutoApproved
	}
	// A fake clientset has no authorizer. It stores reviews as objects, and fails on the second.
	if request.IsFake(client) {
		return ctx.Err()
	}
	return err
}
