package memserver

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"slices"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
)

const (
	// These are kube-apiserver's least lifetime, and kube-controller-manager's default for the greatest.
	minValidity = 10 * time.Minute
	maxValidity = 365 * 24 * time.Hour
	// kube-controller-manager sets back the end of a certificate too, unless its life is shorter than this.
	shortValidity = 8 * time.Hour
)

type csr = certificatesv1.CertificateSigningRequest

func parseRequest(c *csr) (*x509.CertificateRequest, error) {
	block, _ := pem.Decode(c.Spec.Request)
	if block == nil || block.Type != "CERTIFICATE REQUEST" {
		return nil, errors.New("PEM block type must be CERTIFICATE REQUEST")
	}
	request, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, err
	}
	return request, request.CheckSignature()
}

func has(c *csr, kind certificatesv1.RequestConditionType) bool {
	return c != nil && slices.ContainsFunc(c.Status.Conditions, func(condition certificatesv1.CertificateSigningRequestCondition) bool { return condition.Type == kind })
}

// validateCSR takes a nil old for a create.
func validateCSR(subresource string, c, old *csr) field.ErrorList {
	var problems field.ErrorList
	spec, conditions := field.NewPath("spec"), field.NewPath("status", "conditions")
	if !strings.Contains(c.Spec.SignerName, "/") || len(c.Spec.Usages) == 0 {
		problems = append(problems, field.Required(spec, "usages, and a signerName such as example.com/signer"))
	}
	if seconds := c.Spec.ExpirationSeconds; seconds != nil && time.Duration(*seconds)*time.Second < minValidity {
		problems = append(problems, field.Invalid(spec.Child("expirationSeconds"), *seconds, "may not be less than 600 seconds"))
	}
	if has(c, certificatesv1.CertificateApproved) && has(c, certificatesv1.CertificateDenied) {
		problems = append(problems, field.Forbidden(conditions, "Approved and Denied are mutually exclusive"))
	}
	for _, verdict := range []certificatesv1.RequestConditionType{certificatesv1.CertificateApproved, certificatesv1.CertificateDenied} {
		if was, is := has(old, verdict), has(c, verdict); was && !is || is && !was && subresource != "approval" {
			problems = append(problems, field.Forbidden(conditions, "only an approval may add "+string(verdict)+", and nothing may remove it"))
		}
	}
	return problems
}

// handleCSR does the work of Karmada's agentcsrapproving and of kube-controller-manager's csrsigning.
func (s *Server) handleCSR(e event) {
	c := e.object.(*csr)
	if e.kind == watch.Deleted || len(c.Status.Certificate) > 0 || c.Spec.SignerName != certificatesv1.KubeAPIServerClientSignerName ||
		has(c, certificatesv1.CertificateDenied) || has(c, certificatesv1.CertificateFailed) {
		return
	}
	request, next := must(parseRequest(c)), c.DeepCopy()
	switch approved := has(c, certificatesv1.CertificateApproved); {
	case approved && !s.opts.NoCSRSigner:
		validity := maxValidity
		if c.Spec.ExpirationSeconds != nil {
			validity = min(validity, time.Duration(*c.Spec.ExpirationSeconds)*time.Second)
		}
		if validity >= shortValidity {
			validity -= backdate
		}
		var err error
		next.Status.Certificate, err = s.ca().issue(&x509.Certificate{RawSubject: request.RawSubject}, request.PublicKey, x509.ExtKeyUsageClientAuth, validity)
		if err != nil {
			addCondition(next, certificatesv1.CertificateFailed, "SignerValidationFailure", err.Error())
		}
	case !approved && !s.opts.NoApprover && !s.opts.NotKarmada && s.karmadaApproves(c, request):
		addCondition(next, certificatesv1.CertificateApproved, "AutoApproved", "approved by Karmada's rule")
	default:
		return
	}
	s.store(csrs, next)
}

func addCondition(c *csr, kind certificatesv1.RequestConditionType, reason, message string) {
	c.Status.Conditions = append(c.Status.Conditions, certificatesv1.CertificateSigningRequestCondition{
		Type: kind, Status: corev1.ConditionTrue, Reason: reason, Message: message, LastUpdateTime: now(), LastTransitionTime: now(),
	})
}

func (s *Server) karmadaApproves(c *csr, request *x509.CertificateRequest) bool {
	usages := sets.New(c.Spec.Usages...).Delete(certificatesv1.UsageKeyEncipherment)
	if !slices.Equal(request.Subject.Organization, []string{karmada.AgentGroup}) || !strings.HasPrefix(request.Subject.CommonName, karmada.AgentUserPrefix) ||
		len(request.DNSNames)+len(request.IPAddresses)+len(request.EmailAddresses)+len(request.URIs) > 0 ||
		!usages.Equal(sets.New(certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth)) {
		return false
	}
	mayCreate := func(subresource string) bool {
		return s.allows(user{Username: c.Spec.Username, Groups: c.Spec.Groups},
			authorizationv1.ResourceAttributes{Verb: "create", Group: csrs.Group, Resource: csrs.Resource, Subresource: subresource})
	}
	return mayCreate(karmada.ApprovalSubresource) || c.Spec.Username == request.Subject.CommonName && mayCreate(karmada.RenewalSubresource)
}
