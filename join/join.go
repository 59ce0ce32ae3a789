// Package join is the member's side of registration: from a bootstrap token to
// the agent's kubeconfig. Deploying the agent is then up to you.
//
// Unlike `karmadactl register`, it never asks for the generator's certificate, so
// it works in every generator mode. The agent's rights come from rbac.Agents
// (`karmada-bootstrap agent add`) or from an invitation.
package join

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	defaultValidity = 365 * 24 * time.Hour
	defaultTimeout  = 2 * time.Minute
	// The server refuses less, and a CSR cannot say more.
	minValidity, maxValidity = 10 * time.Minute, (1<<31 - 1) * time.Second
)

// Options say where to join, and as whom. Pins or CA is required.
type Options struct {
	// Endpoint is dialled, and goes into the kubeconfig, whatever cluster-info says.
	Endpoint    string
	Token       tokens.Token
	ClusterName string
	// Pins are the sha256: hashes of --discovery-token-ca-cert-hash.
	Pins []string
	// CA, in PEM, takes the place of discovery, so anonymous access may be off.
	CA []byte

	// ClusterNamespace is where to look for the agent's rights; see rbac.AgentOptions.
	ClusterNamespace string
	// Validity defaults to 365 days. The signer may grant less.
	Validity time.Duration
	// Timeout bounds the whole of Run, and defaults to two minutes.
	Timeout time.Duration
	// Progress, if set, is told what Run is waiting for.
	Progress func(message string)
}

// Run finds and verifies the control plane, and obtains the agent's certificate.
// It stops at once if the CSR is denied. Rights that the agent lacks are no error:
// the certificate is good, and [Credentials.Lacks] lists them.
//
// The token is sent only over TLS that a pinned CA, or the given one, verifies.
// $HTTPS_PROXY is honoured.
func Run(ctx context.Context, opts Options) (Credentials, error) {
	opts, err := opts.normalize()
	if err != nil {
		return Credentials{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, opts.Timeout)
	defer cancel()

	trusted, bundle := opts.CA, opts.CA
	if len(opts.CA) == 0 {
		opts.Progress("reading cluster-info from " + opts.Endpoint)
		if trusted, bundle, err = discover(ctx, opts); err != nil {
			return Credentials{}, fmt.Errorf("discovery: %w", err)
		}
	}
	creds := Credentials{ClusterName: opts.ClusterName, Server: opts.Endpoint, CA: bundle}
	if err := creds.obtain(ctx, opts, trusted); err != nil {
		return Credentials{}, err
	}
	// The certificate may have cost an invitation, so nothing from here on may lose it.
	creds.review(ctx, opts)
	return creds, nil
}

// Validate returns every problem with o. The error matches workflow.ErrInvalid.
func (o Options) Validate() error {
	_, err := o.normalize()
	return err
}

func (o Options) normalize() (Options, error) {
	var endpointErr, pinsErr error
	o.Endpoint, endpointErr = clusterinfo.ParseEndpoint(o.Endpoint)
	o.Pins, pinsErr = clusterinfo.ParsePins(o.Pins...)
	_, agentErr := o.agent().Objects()
	problems := []error{endpointErr, pinsErr, agentErr}
	if o.Token.IsZero() {
		problems = append(problems, errors.New("token: missing"))
	}
	switch {
	case len(o.CA) > 0 && endpointErr == nil:
		info, err := clusterinfo.Info{Server: o.Endpoint, CA: o.CA}.Normalize()
		if o.CA = info.CA; err == nil && len(o.Pins) > 0 {
			if o.CA, err = info.PinnedCA(o.Pins); err != nil {
				err = errors.New("pins: none matches the CA that was given")
			}
		}
		problems = append(problems, err)
	case len(o.CA) == 0 && len(o.Pins) == 0 && pinsErr == nil:
		problems = append(problems, errors.New("pins: missing: give the CA's pins or the CA itself, or the token could go to an impostor"))
	}
	if o.Validity = cmp.Or(o.Validity, defaultValidity); o.Validity < minValidity || o.Validity > maxValidity {
		problems = append(problems, fmt.Errorf("validity: %s is not from 10 minutes to 68 years", o.Validity))
	}
	if o.Timeout = cmp.Or(o.Timeout, defaultTimeout); o.Timeout < 0 {
		problems = append(problems, fmt.Errorf("timeout: %s is negative", o.Timeout))
	}
	if o.Progress == nil {
		o.Progress = func(string) {}
	}
	if err := errors.Join(problems...); err != nil {
		return o, fmt.Errorf("%w: %w", workflow.ErrInvalid, err)
	}
	return o, nil
}

func (o Options) agent() workflow.Task {
	return rbac.Agents(rbac.AgentOptions{ClusterNamespace: o.ClusterNamespace}, o.ClusterName)
}

func connect(endpoint, token string, tlsConfig rest.TLSClientConfig) (kubernetes.Interface, error) {
	return kubernetes.NewForConfig(&rest.Config{Host: endpoint, BearerToken: token, TLSClientConfig: tlsConfig, QPS: -1})
}

const wrongCertificate = "the CA that is pinned or given must have signed the server's certificate, and for this address"

// explain replaces the engine's advice, which is for admins, with a member's.
func explain(err error, advice string) error {
	if request := (*workflow.Error)(nil); errors.As(err, &request) {
		return fmt.Errorf("%s %s: %w; %s", request.Verb, request.Ref.Resource, request.Err, advice)
	}
	return fmt.Errorf("%w; %s", err, advice)
}
