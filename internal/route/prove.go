package route

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
)

const (
	whoAmIPath = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
	whoAmI     = `{"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}`

	// SignerAdvice cures a signer whose certificates the API server does not accept.
	SignerAdvice = "add the CA of kube-controller-manager's --cluster-signing-cert-file to kube-apiserver's --client-ca-file, or sign with a CA that is in that file"
)

// Prove authenticates with a client certificate, over several connections that
// ca verifies, and returns nil if the server took each for the certificate's
// user. Its error joins values of [Problem], unless the key pair does not load.
func (r Route) Prove(ctx context.Context, ca, certPEM, keyPEM []byte) error {
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return fmt.Errorf("client certificate: %w", err)
	}
	// With no CA, a kubeconfig trusts the system's.
	var roots *x509.CertPool
	if len(ca) > 0 {
		roots = x509.NewCertPool()
		roots.AppendCertsFromPEM(ca)
	}
	return join(summarize(each(ctx, r, func(transport *http.Transport) []*Problem {
		transport.TLSClientConfig = &tls.Config{
			RootCAs: roots, ServerName: r.ServerName,
			// Like client-go, send it even if the server does not list its issuer.
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil },
		}
		if p := r.authenticate(ctx, transport, pair.Leaf); p != nil {
			return []*Problem{p}
		}
		return nil
	})))
}

func (r Route) authenticate(ctx context.Context, transport *http.Transport, cert *x509.Certificate) *Problem {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, strings.TrimSuffix(r.Endpoint, "/")+whoAmIPath, strings.NewReader(whoAmI))
	if err != nil {
		return problem(ErrUnreachable, "give it as https://host:port", "the endpoint is not a URL")
	}
	request.Header.Set("Content-Type", "application/json")
	response, failure := r.roundTrip(transport, request)
	if failure != nil {
		return failure
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	address, user := request.URL.Host, cert.Subject.CommonName
	if p := checkAnswer(address, response, body, `"userInfo"`); p != nil {
		return p
	}

	var review authenticationv1.SelfSubjectReview
	_ = json.Unmarshal(body, &review)
	switch code := response.StatusCode; {
	case review.Status.UserInfo.Username == user,
		// A site may forbid the review, and the refusal still names the user.
		code == http.StatusForbidden && strings.Contains(string(body), `User \"`+user+`\"`),
		// A server before 1.28 has no such review, and lets no anonymous caller find that out.
		code == http.StatusNotFound:
		return nil
	case code == http.StatusUnauthorized && time.Now().After(cert.NotAfter):
		return problem(ErrRejected, "get a new certificate", "the certificate of %s expired on %s", user, Date(cert.NotAfter))
	case code == http.StatusUnauthorized:
		return problem(ErrRejected, SignerAdvice+"; otherwise "+passThrough+", and check the clocks",
			"%s rejects a certificate from %q: the API server does not accept that CA for clients, or a gateway ends TLS, or the server's clock is wrong", address, cert.Issuer.CommonName)
	case code == http.StatusTooManyRequests:
		return problem(ErrGateway, "try again", "%s answers %s", address, status(response))
	}
	return problem(ErrNotPassedOn, passThrough, "%s does not take the certificate's holder for %s: a gateway ends TLS, so the certificate never reaches the API server", address, user)
}
