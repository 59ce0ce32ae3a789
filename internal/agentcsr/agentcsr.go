// Package agentcsr makes, recognises and follows the CSRs of Karmada's agents. It uses workflow.
package agentcsr

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
)

// New returns a CSR in the shape that `karmadactl register` sends, and its PEM key. name is
// a cluster's, or an agent's user name. timeout is how long the caller will wait for it.
func New(name string, validity, timeout time.Duration) (*certificatesv1.CertificateSigningRequest, []byte, error) {
	cluster, user := agentuser.Split(name)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	request, requestErr := certutil.MakeCSR(key, &pkix.Name{CommonName: cmp.Or(user, rbac.AgentUser(cluster)), Organization: []string{rbac.AgentGroup}}, nil, nil)
	keyPEM, keyErr := keyutil.MarshalPrivateKeyToPEM(key)
	seconds := int32(validity / time.Second)
	return &certificatesv1.CertificateSigningRequest{
		// A name of our own, unlike generateName, makes the create safe to repeat.
		ObjectMeta: metav1.ObjectMeta{
			Name:   cluster + "-" + strings.ToLower(rand.Text()[:10]),
			Labels: map[string]string{karmada.SystemLabel: "true"}, Annotations: map[string]string{timeoutAnnotation: timeout.String()},
		},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: request, SignerName: certificatesv1.KubeAPIServerClientSignerName, ExpirationSeconds: &seconds,
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageKeyEncipherment, certificatesv1.UsageClientAuth},
		},
	}, keyPEM, errors.Join(requestErr, keyErr)
}

const (
	// timeoutAnnotation is a duration and not a time, so that the member's clock plays no part.
	timeoutAnnotation = "karmada-bootstrap/waits-for"
	// registerTimeout is the default timeout of `karmadactl register`.
	registerTimeout = 5 * time.Minute
)

// Abandoned reports whether the CSR's sender has stopped waiting, and so has thrown its key away.
func Abandoned(csr *certificatesv1.CertificateSigningRequest) bool {
	timeout, err := time.ParseDuration(csr.Annotations[timeoutAnnotation])
	if err != nil {
		timeout = registerTimeout
	}
	// A fake clientset sets no timestamp.
	return !csr.CreationTimestamp.IsZero() && time.Since(csr.CreationTimestamp.Time) > timeout
}

// Inspect returns the user that a CSR asks to be, and an error unless it has exactly Karmada's shape.
func Inspect(csr *certificatesv1.CertificateSigningRequest) (user string, err error) {
	block, _ := pem.Decode(csr.Spec.Request)
	if block == nil {
		return "", errors.New("its request is not PEM")
	}
	request, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return "", errors.New("its request does not parse")
	}
	usages := sets.New(csr.Spec.Usages...).Delete(certificatesv1.UsageKeyEncipherment)
	user = request.Subject.CommonName
	switch {
	case csr.Spec.SignerName != certificatesv1.KubeAPIServerClientSignerName:
		err = fmt.Errorf("its signer is %s, not %s", csr.Spec.SignerName, certificatesv1.KubeAPIServerClientSignerName)
	case !strings.HasPrefix(user, rbac.AgentUser("")):
		err = fmt.Errorf("its common name does not start with %s", rbac.AgentUser(""))
	case !slices.Equal(request.Subject.Organization, []string{rbac.AgentGroup}) || len(request.Subject.Names) != 2:
		err = fmt.Errorf("its subject is not exactly a common name and the organisation %s", rbac.AgentGroup)
	case len(request.Extensions) > 0:
		err = errors.New("it has subject alternative names or other extensions")
	case !usages.Equal(sets.New(certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth)):
		err = errors.New("its usages are not digital signature, client auth and, optionally, key encipherment")
	}
	return user, err
}

// The states of a CSR that has no certificate.
var (
	ErrPending  = errors.New("nobody has approved it")
	ErrUnsigned = errors.New("it is approved, but nothing has signed it")
	ErrRefused  = errors.New("refused")
)

// State returns nil for a CSR that has its certificate, and otherwise why it has none.
func State(csr *certificatesv1.CertificateSigningRequest) error {
	state := ErrPending
	for _, c := range csr.Status.Conditions {
		switch c.Type {
		case certificatesv1.CertificateDenied, certificatesv1.CertificateFailed:
			return fmt.Errorf("%w (%s, %s): %s", ErrRefused, c.Type, redact.Line(c.Reason), redact.Line(c.Message))
		case certificatesv1.CertificateApproved:
			state = ErrUnsigned
		}
	}
	if len(csr.Status.Certificate) > 0 {
		return nil
	}
	return state
}

// List returns the CSRs that keep accepts, oldest first.
func List(ctx context.Context, client kubernetes.Interface, keep func(*certificatesv1.CertificateSigningRequest) bool) ([]*certificatesv1.CertificateSigningRequest, error) {
	byName := map[string]*certificatesv1.CertificateSigningRequest{}
	err := api.List(ctx, client, "", metav1.ListOptions{}, func(csr *certificatesv1.CertificateSigningRequest) {
		if keep(csr) {
			byName[csr.Name] = csr
		}
	})
	return slices.SortedFunc(maps.Values(byName), func(a, b *certificatesv1.CertificateSigningRequest) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), strings.Compare(a.Name, b.Name))
	}), err
}

// Creating describes the creation of a CSR, or of a subresource, to an authorizer.
func Creating(subresource string) *authorizationv1.ResourceAttributes {
	return &authorizationv1.ResourceAttributes{Verb: "create", Group: certificatesv1.GroupName, Resource: "certificatesigningrequests", Subresource: subresource}
}

// MayCreate makes the review that Karmada's approver does.
func MayCreate(ctx context.Context, client kubernetes.Interface, user string, groups []string, subresource string) (bool, error) {
	ask := authorizationv1.SubjectAccessReviewSpec{User: user, Groups: groups, ResourceAttributes: Creating(subresource)}
	review, err := api.Create(ctx, client, &authorizationv1.SubjectAccessReview{Spec: ask})
	return err == nil && review.Status.Allowed, err
}
