package invitation

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
)

// CertificateRecord names the ConfigMap that records an agent's certificate. It lives in
// the cluster's execution namespace, where the agent cannot write it and where it
// goes when the Cluster does.
const CertificateRecord = "karmada-bootstrap-certificate"

// Certificate is what that ConfigMap holds. It converts to fleet.Certificate, which describes the fields.
type Certificate struct {
	User                           string
	NotBefore, NotAfter            time.Time
	Issuer, IssuerKeyID, Requester string
}

// Supersedes gives every approver the same order, so that none undoes another's record.
func (c Certificate) Supersedes(other Certificate) bool {
	return c.NotBefore.After(other.NotBefore) || c.NotBefore.Equal(other.NotBefore) && c.NotAfter.After(other.NotAfter)
}

// Data is the reverse of [ParseCertificate].
func (c Certificate) Data() map[string]string {
	return map[string]string{
		"notBefore": c.NotBefore.UTC().Format(time.RFC3339), "notAfter": c.NotAfter.UTC().Format(time.RFC3339),
		"issuer": c.Issuer, "issuerKeyID": c.IssuerKeyID, "requester": c.Requester, "user": c.User,
	}
}

// ParseCertificate returns false, and the zero value, for a record that is damaged.
func ParseCertificate(data map[string]string) (Certificate, bool) {
	notBefore, startErr := time.Parse(time.RFC3339, data["notBefore"])
	notAfter, endErr := time.Parse(time.RFC3339, data["notAfter"])
	if startErr != nil || endErr != nil {
		return Certificate{}, false
	}
	return Certificate{User: data["user"], NotBefore: notBefore, NotAfter: notAfter, Issuer: data["issuer"], IssuerKeyID: data["issuerKeyID"], Requester: data["requester"]}, true
}

// Certificates returns the recorded certificates by cluster.
func Certificates(ctx context.Context, client kubernetes.Interface) (map[string]Certificate, error) {
	records := map[string]Certificate{}
	opts := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, CertificateRecord).String()}
	return records, api.List(ctx, client, metav1.NamespaceAll, opts, func(record *corev1.ConfigMap) {
		cluster, ours := strings.CutPrefix(record.Namespace, karmada.ExecutionPrefix)
		certificate, whole := ParseCertificate(record.Data)
		if ours && whole && record.Name == CertificateRecord {
			records[cluster] = certificate
		}
	})
}
