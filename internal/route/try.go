package route

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	clusterInfoPath = "/api/v1/namespaces/kube-public/configmaps/cluster-info"
	// maxAnswer holds any Status or review, and enough of a ConfigMap to know it by.
	maxAnswer = 16 << 10
)

// Result is what [Route.Try] saw.
type Result struct {
	// Anonymous is the API server's HTTP status for an anonymous read of
	// cluster-info, from the backend that was least willing. It is 0 if none answered.
	Anonymous int
	// Skew is how far the server's clock is ahead, or nil if it sent no date.
	Skew *time.Duration

	connections []connection
}

type connection struct {
	// address is the host and port, and name is what the certificate must hold.
	address, name string
	chain         []*x509.Certificate
	// asked is the server's request for a client certificate, or nil.
	asked   *tls.CertificateRequestInfo
	status  int
	skew    *time.Duration
	problem *Problem
}

// Try reads cluster-info over several connections, with no credentials and no
// retry. It accepts any certificate, so that [Result.Problems] can say what
// exactly is wrong with it. Only ctx limits its time.
func (r Route) Try(ctx context.Context) Result {
	result := Result{connections: each(ctx, r, func(transport *http.Transport) connection { return r.connect(ctx, transport) })}
	for _, c := range result.connections {
		result.Anonymous, result.Skew = max(result.Anonymous, c.status), cmp.Or(result.Skew, c.skew)
	}
	return result
}

func (r Route) connect(ctx context.Context, transport *http.Transport) connection {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(r.Endpoint, "/")+clusterInfoPath, nil)
	if err != nil || request.URL.Scheme != "https" {
		return connection{problem: problem(ErrUnreachable, "give it as https://host:port", "the endpoint is not an https URL")}
	}
	// The handshake may outlive a request that is cancelled.
	asked := make(chan *tls.CertificateRequestInfo, 1)
	transport.TLSClientConfig = &tls.Config{
		InsecureSkipVerify: true, ServerName: r.ServerName,
		GetClientCertificate: func(info *tls.CertificateRequestInfo) (*tls.Certificate, error) {
			select {
			case asked <- info:
			default:
			}
			return &tls.Certificate{}, nil
		},
	}
	c := connection{address: request.URL.Host, name: cmp.Or(r.ServerName, request.URL.Hostname())}
	response, failure := r.roundTrip(transport, request)
	c.problem = failure
	if failure != nil {
		return c
	}
	defer response.Body.Close()
	c.chain = response.TLS.PeerCertificates
	if len(asked) > 0 {
		c.asked = <-asked
	}
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		skew := time.Until(date).Round(time.Second)
		c.skew = &skew
	}
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	c.problem = checkAnswer(c.address, response, body, `"ConfigMap"`)
	if c.problem == nil {
		c.status = response.StatusCode
	}
	return c
}

// checkAnswer returns a problem unless a working API server gave the answer, be it a refusal.
func checkAnswer(address string, response *http.Response, body []byte, kind string) *Problem {
	var failure metav1.Status
	isStatus := json.Unmarshal(body, &failure) == nil && failure.Kind == "Status"
	switch code := response.StatusCode; {
	case code < http.StatusMultipleChoices && bytes.Contains(body, []byte(kind)),
		isStatus && slices.Contains([]int{http.StatusUnauthorized, http.StatusNotFound}, code),
		isStatus && code == http.StatusForbidden && strings.Contains(failure.Message, `User "`),
		// The API server's flow control answers in plain text, with this header.
		code == http.StatusTooManyRequests && (isStatus || response.Header.Get("Audit-Id") != ""):
		return nil
	case isStatus && code >= http.StatusInternalServerError:
		return problem(ErrGateway, "check the API server and its etcd, and then any gateway before it", "%s answers %s: %s", address, status(response), failure.Message)
	case code >= http.StatusInternalServerError:
		return problem(ErrGateway, "point the gateway at a running API server, and "+passThrough, "a gateway at %s answers %s in place of the API server", address, status(response))
	}
	return problem(ErrGateway, "let members past the gateway's rules, check that it leads to the API server, and "+passThrough, "a gateway at %s answers %s in place of the API server", address, status(response))
}

// Problems returns all that would stop a member that trusts ca, each once. With
// no ca, it does not ask who signed the server's certificate.
func (r Result) Problems(ca []byte) []*Problem {
	found := make([][]*Problem, len(r.connections))
	judged := map[string][]*Problem{}
	for i, c := range r.connections {
		if c.problem != nil {
			found[i] = append(found[i], c.problem)
		}
		if c.chain == nil {
			continue
		}
		if c.asked == nil && c.problem == nil {
			found[i] = append(found[i], problem(ErrNoClientCertificate, passThrough+"; if there is none, run kube-apiserver with --client-ca-file",
				"%s asks for no client certificate, so an agent would be anonymous: an ingress or load balancer ends TLS, or the API server has no client CA", c.address))
		}
		key := fingerprint(c.chain)
		if _, done := judged[key]; !done {
			judged[key] = c.checkCertificate(ca)
		}
		found[i] = append(found[i], judged[key]...)
	}
	return summarize(found)
}

// Err joins the [Result.Problems].
func (r Result) Err(ca []byte) error { return join(r.Problems(ca)) }
