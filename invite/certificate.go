package invite

import (
	"context"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	certutil "k8s.io/client-go/util/cert"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// recordName names the ConfigMap that records an agent's certificate. It lives in
// the cluster's execution namespace, where the agent cannot write it and where it
// goes when the Cluster does.
const recordName = "karmada-bootstrap-certificate"

// Certificate describes the latest certificate that an approver saw issued to an
// agent. Kubernetes itself keeps a CSR for only an hour.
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
	// Requester is the user who asked for it: a token, or for a renewal the agent.
	Requester string `json:"requester"`
}

// issuedTo returns the cluster whose agent got a certificate by this CSR, or "" if none did.
func issuedTo(request *csr) (string, Certificate) {
	if len(request.Status.Certificate) == 0 || request.Spec.SignerName != certificatesv1.KubeAPIServerClientSignerName {
		return "", Certificate{}
	}
	chain, err := certutil.ParseCertsPEM(request.Status.Certificate)
	if err != nil {
		return "", Certificate{}
	}
	leaf := chain[0]
	cluster, isAgent := agentuser.Cluster(leaf.Subject.CommonName)
	if !isAgent || !slices.Contains(leaf.Subject.Organization, karmada.AgentGroup) || rbac.ValidateClusterName(cluster) != nil {
		return "", Certificate{}
	}
	return cluster, Certificate{
		User: leaf.Subject.CommonName, NotBefore: leaf.NotBefore, NotAfter: leaf.NotAfter, Requester: request.Spec.Username,
		Issuer: leaf.Issuer.String(), IssuerKeyID: hex.EncodeToString(leaf.AuthorityKeyId),
	}
}

// supersedes gives every approver the same order, so that none undoes another's record.
func (c Certificate) supersedes(other Certificate) bool {
	return c.NotBefore.After(other.NotBefore) || c.NotBefore.Equal(other.NotBefore) && c.NotAfter.After(other.NotAfter)
}

func (c Certificate) data() map[string]string {
	return map[string]string{
		"notBefore": c.NotBefore.UTC().Format(time.RFC3339), "notAfter": c.NotAfter.UTC().Format(time.RFC3339),
		"issuer": c.Issuer, "issuerKeyID": c.IssuerKeyID, "requester": c.Requester, "user": c.User,
	}
}

// parseRecord returns false, and the zero value, for a record that is damaged.
func parseRecord(data map[string]string) (Certificate, bool) {
	notBefore, startErr := time.Parse(time.RFC3339, data["notBefore"])
	notAfter, endErr := time.Parse(time.RFC3339, data["notAfter"])
	if startErr != nil || endErr != nil {
		return Certificate{}, false
	}
	return Certificate{User: data["user"], NotBefore: notBefore, NotAfter: notAfter, Issuer: data["issuer"], IssuerKeyID: data["issuerKeyID"], Requester: data["requester"]}, true
}

func recordRef(namespace string) workflow.Ref {
	return workflow.Ref{Resource: "configmaps", Kind: "ConfigMap", Namespace: namespace, Name: recordName}
}

// Certificates returns the recorded certificates by cluster. It is the part of
// [Fleet] that needs only to list the ConfigMaps named karmada-bootstrap-certificate.
func Certificates(ctx context.Context, client kubernetes.Interface) (map[string]Certificate, error) {
	records := map[string]Certificate{}
	opts := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, recordName).String()}
	err := workflow.Do(ctx, "list", recordRef(metav1.NamespaceAll), func() error {
		return request.EachPage(ctx, request.Once(client).CoreV1().ConfigMaps(metav1.NamespaceAll).List, opts, func(page *corev1.ConfigMapList) bool {
			for _, record := range page.Items {
				cluster, ours := strings.CutPrefix(record.Namespace, karmada.ExecutionPrefix)
				if certificate, whole := parseRecord(record.Data); ours && whole && record.Name == recordName {
					records[cluster] = certificate
				}
			}
			return true
		})
	})
	return records, err
}
