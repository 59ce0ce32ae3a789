package invitation

import (
	"encoding/hex"
	"slices"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
)

// Certificate is an agent's. It converts to fleet.Certificate, which describes the fields.
type Certificate struct {
	User                           string
	NotBefore, NotAfter            time.Time
	Issuer, IssuerKeyID, Requester string
}

// Describe returns the cluster whose agent has this certificate, or "" if it is no agent's.
func Describe(certPEM []byte) (string, Certificate) {
	chain, err := certutil.ParseCertsPEM(certPEM)
	if err != nil {
		return "", Certificate{}
	}
	leaf := chain[0]
	cluster, isAgent := agentuser.Cluster(leaf.Subject.CommonName)
	if !isAgent || !slices.Contains(leaf.Subject.Organization, karmada.AgentGroup) || rbac.ValidateClusterName(cluster) != nil {
		return "", Certificate{}
	}
	return cluster, Certificate{
		User: leaf.Subject.CommonName, NotBefore: leaf.NotBefore, NotAfter: leaf.NotAfter,
		Issuer: leaf.Issuer.String(), IssuerKeyID: hex.EncodeToString(leaf.AuthorityKeyId),
	}
}

// Supersedes gives every approver the same order, so that none undoes another's record.
func (c Certificate) Supersedes(other Certificate) bool {
	return c.NotBefore.After(other.NotBefore) || c.NotBefore.Equal(other.NotBefore) && c.NotAfter.After(other.NotAfter)
}
