package agentcsr

import (
	certificatesv1 "k8s.io/api/certificates/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Ref names a CSR.
func Ref(name string) workflow.Ref {
	return workflow.Ref{Group: certificatesv1.GroupName, Resource: "certificatesigningrequests", Kind: "CertificateSigningRequest", Name: name}
}
