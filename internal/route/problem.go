package route

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
)

// The kinds of [Problem].
var (
	ErrUnreachable         = errors.New("the endpoint is unreachable")
	ErrProxy               = errors.New("the proxy does not connect")
	ErrGateway             = errors.New("no working API server answers")
	ErrNoClientCertificate = errors.New("the server asks for no client certificate")
	ErrName                = errors.New("the server's certificate lacks the name")
	ErrUntrusted           = errors.New("the CA does not verify the server")
	ErrExpired             = errors.New("a certificate of the server is not valid now")
	ErrRejected            = errors.New("the server rejects the client certificate")
	ErrNotPassedOn         = errors.New("the client certificate does not reach the API server")
)

const (
	passThrough = "have the ingress or load balancer pass TLS through to the API server"
	trustAdvice = "members must be given the CA that signed the API server's certificate, and the server must send any intermediate certificates"
)

// Problem is one thing that would stop a member. It matches its Kind.
type Problem struct { //nolint:errname // It is a finding first, and an error second.
	Kind error
	// Cause and Advice are one line each, with no control characters.
	Cause, Advice string
}

func (p *Problem) Error() string { return p.Cause + "; " + p.Advice }
func (p *Problem) Unwrap() error { return p.Kind }

func problem(kind error, advice, format string, args ...any) *Problem {
	// A cause quotes certificates and answers that nobody has vouched for.
	words := strings.Fields(fmt.Sprintf(format, args...))
	return &Problem{Kind: kind, Cause: redact.Line(strings.Join(words, " ")), Advice: advice}
}

// summarize takes the problems of each connection, and returns each once. One
// that only some connections have is a backend's, and says so.
func summarize(connections [][]*Problem) []*Problem {
	var distinct []*Problem
	count := map[string]int{}
	for _, p := range slices.Concat(connections...) {
		count[p.Cause]++
		if count[p.Cause] == 1 {
			distinct = append(distinct, &Problem{p.Kind, p.Cause, p.Advice})
		}
	}
	for _, p := range distinct {
		if n := count[p.Cause]; n < len(connections) {
			p.Cause += fmt.Sprintf(" (on %d of %d connections, so the backends differ)", n, len(connections))
			p.Advice += ", on every backend"
		}
	}
	return distinct
}

func join(problems []*Problem) error {
	errs := make([]error, len(problems))
	for i, p := range problems {
		errs[i] = p
	}
	return errors.Join(errs...)
}

// status leaves out the server's own words for the code.
func status(response *http.Response) string {
	return strings.TrimSpace(strconv.Itoa(response.StatusCode) + " " + http.StatusText(response.StatusCode))
}
