package memserver

import (
	"crypto/x509"
	"net/http"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	tokenutil "k8s.io/cluster-bootstrap/token/util"
	secretutil "k8s.io/cluster-bootstrap/util/secrets"
)

const (
	mastersGroup         = "system:masters"
	authenticatedGroup   = "system:authenticated"
	unauthenticatedGroup = "system:unauthenticated"
)

var (
	admin     = user{Username: "admin", Groups: []string{mastersGroup, authenticatedGroup}}
	anonymous = user{Username: "system:anonymous", Groups: []string{unauthenticatedGroup}}
)

// authenticate tries the client certificate and then the token. Credentials that
// fail are refused, and do not make the request anonymous.
func (s *Server) authenticate(req *http.Request) (user, error) {
	hasCertificate := req.TLS != nil && len(req.TLS.PeerCertificates) > 0
	if hasCertificate {
		leaf := req.TLS.PeerCertificates[0]
		if _, err := leaf.Verify(x509.VerifyOptions{Roots: s.ca().pool, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}); err == nil {
			return user{Username: leaf.Subject.CommonName, Groups: append(slices.Clone(leaf.Subject.Organization), authenticatedGroup)}, nil
		}
	}
	token, hasToken := strings.CutPrefix(req.Header.Get("Authorization"), "Bearer ")
	if holder, ok := s.tokenHolder(token); hasToken && ok {
		return holder, nil
	}
	if hasCertificate || hasToken || s.opts.NoAnonymous {
		return user{}, apierrors.NewUnauthorized("Unauthorized")
	}
	return anonymous, nil
}

// impersonate returns the user that the request acts as.
func (s *Server) impersonate(req *http.Request, caller user) (user, error) {
	name, groups := req.Header.Get(authenticationv1.ImpersonateUserHeader), req.Header.Values(authenticationv1.ImpersonateGroupHeader)
	if name == "" {
		return caller, nil
	}
	wanted := []authorizationv1.ResourceAttributes{{Verb: "impersonate", Resource: "users", Name: name}}
	for _, group := range groups {
		wanted = append(wanted, authorizationv1.ResourceAttributes{Verb: "impersonate", Resource: "groups", Name: group})
	}
	for _, attributes := range wanted {
		if err := s.require(caller, attributes); err != nil {
			return user{}, err
		}
	}
	implied := authenticatedGroup
	if name == anonymous.Username {
		implied = unauthenticatedGroup
	}
	return user{Username: name, Groups: append(slices.Clone(groups), implied)}, nil
}

// tokenHolder knows only bootstrap tokens.
func (s *Server) tokenHolder(token string) (user, bool) {
	id, _, _ := strings.Cut(token, ".")
	secret := s.objects[secrets][key{metav1.NamespaceSystem, tokenutil.BootstrapTokenSecretName(id)}]
	if secret == nil || token == "" || usableToken(secret, bootstrapapi.BootstrapTokenUsageAuthentication) != token {
		return user{}, false
	}
	groups, err := secretutil.GetGroups(secret.(*corev1.Secret))
	return user{Username: bootstrapapi.BootstrapUserPrefix + id, Groups: append(groups, authenticatedGroup)}, err == nil
}

// usableToken returns the token in a Secret if it is live and has the usage, and otherwise "".
func usableToken(obj object, usage string) string {
	secret := obj.(*corev1.Secret)
	id := secretutil.GetData(secret, bootstrapapi.BootstrapTokenIDKey)
	token := id + "." + secretutil.GetData(secret, bootstrapapi.BootstrapTokenSecretKey)
	if secret.Type != bootstrapapi.SecretTypeBootstrapToken || secret.Namespace != metav1.NamespaceSystem || secret.DeletionTimestamp != nil ||
		secret.Name != tokenutil.BootstrapTokenSecretName(id) || !tokenutil.IsValidBootstrapToken(token) ||
		secretutil.GetData(secret, usage) != "true" || secretutil.HasExpired(secret, time.Now()) {
		return ""
	}
	return token
}
