// Package join is the member's side of registration: from a bootstrap token to
// the agent's kubeconfig. Package member goes on to deploy the agent.
//
// Unlike `karmadactl register`, it never asks for the generator's certificate, so
// it works in every generator mode. The agent's rights come from rbac.Agents
// or from an invitation.
package join

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/pins"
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
	// Endpoint is dialled, and goes into the kubeconfig. If another
	// is published, the member keeps this one as its own.
	Endpoint    string
	Token       tokens.Token
	ClusterName string
	// Pins are the sha256: hashes of --discovery-token-ca-cert-hash.
	Pins []string
	// CA, in PEM, takes the place of discovery, so anonymous access may be off.
	CA []byte
	// ProxyURL is used in place of $HTTPS_PROXY, and goes into the kubeconfig.
	ProxyURL string

	// Cluster is optional. Only with its ID can an invitation to rejoin admit a rebuilt cluster.
	Cluster Cluster
	// AgentImage is optional. The control plane records it, for fleet.List.
	AgentImage string
	// ClusterNamespace is where to look for the agent's rights; see rbac.AgentOptions.
	ClusterNamespace string
	// Validity defaults to 365 days. The signer may grant less.
	Validity time.Duration
	// Timeout bounds the whole of Run, and defaults to two minutes.
	Timeout time.Duration
	// Progress, if set, is told what Run is waiting for.
	Progress func(message string)
}

// Cluster is what the agent will write into its Cluster on the control plane.
// member.Describe finds it out.
type Cluster struct {
	// ID is the UID of the member's kube-system namespace.
	ID string
	// APIEndpoint is the member's API server, and ProxyURL is the control plane's proxy to it.
	APIEndpoint, ProxyURL string
	Provider, Region      string
	Zones                 []string
	// Deploys is true if the caller goes on to start an agent with these values.
	// Otherwise a rejoin changes the Cluster only if its ID is another.
	Deploys bool
}

// Run finds and verifies the control plane, and obtains the agent's certificate.
// It stops at once if the CSR is denied. Rights that the agent lacks are no error:
// the certificate is good, and [Credentials.Lacks] lists them.
//
// The token is sent only over TLS that a pinned CA, or the given one, verifies,
// and only to a server that asks for client certificates. Run then proves the
// certificate. If that fails, it returns the credentials with an error that
// matches [ErrUnproven], since they may have cost an invitation.
func Run(ctx context.Context, opts Options) (Credentials, error) {
	opts, err := opts.normalize()
	if err != nil {
		return Credentials{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, opts.Timeout)
	defer cancel()

	creds := Credentials{
		ClusterName: opts.ClusterName, ClusterNamespace: opts.ClusterNamespace, APIEndpoint: opts.Cluster.APIEndpoint,
		Server: opts.Endpoint, CA: opts.CA, ProxyURL: opts.ProxyURL,
	}
	trusted := opts.CA
	if len(opts.CA) == 0 {
		opts.Progress("reading cluster-info from " + opts.Endpoint)
		trusted, creds.Published, err = creds.discover(ctx, opts)
		if err != nil {
			return Credentials{}, fmt.Errorf("discovery: %w", err)
		}
		creds.CA = creds.Published.CA
		creds.choose(opts.Endpoint, opts.Progress)
	}
	if err := creds.tryRoute(ctx, trusted); err != nil {
		return Credentials{}, fmt.Errorf("the token was not used: %w", err)
	}
	config := creds.anonymous(trusted)
	config.BearerToken = opts.Token.Reveal()
	if err := creds.obtainAs(ctx, config, opts); err != nil {
		return Credentials{}, err
	}
	creds, err = creds.Verify(ctx)
	if len(opts.CA) > 0 {
		// With no discovery, what is published is known only now.
		creds.choose(opts.Endpoint, opts.Progress)
	}
	return creds, err
}

// Validate returns every problem with o. The error matches workflow.ErrInvalid.
func (o Options) Validate() error {
	_, err := o.normalize()
	return err
}

func (o Options) normalize() (Options, error) {
	var endpointErr, pinsErr error
	o.Endpoint, endpointErr = clusterinfo.ParseEndpoint(o.Endpoint)
	o.Pins, pinsErr = pins.Parse(o.Pins...)
	problems := []error{
		endpointErr, pinsErr, rbac.ValidateClusterName(o.ClusterName), dnslabel.CheckOptional("cluster namespace", o.ClusterNamespace),
		agentcsr.CheckProxy("proxy URL", o.ProxyURL), agentcsr.Cluster(o.Cluster).Check(),
	}
	if o.Token.IsZero() {
		problems = append(problems, errors.New("token: missing"))
	}
	switch {
	case len(o.CA) > 0 && endpointErr == nil:
		info, err := clusterinfo.Info{Server: o.Endpoint, CA: o.CA}.Normalize()
		o.CA = info.CA
		if err == nil && len(o.Pins) > 0 {
			o.CA, err = pins.Match(info.CA, o.Pins)
			if err != nil {
				err = errors.New("pins: none matches the CA that was given")
			}
		}
		problems = append(problems, err)
	case len(o.CA) == 0 && len(o.Pins) == 0 && pinsErr == nil:
		problems = append(problems, errors.New("pins: missing: give the CA's pins or the CA itself, or the token could go to an impostor"))
	}
	return o.withDefaults(problems...)
}

// withDefaults fills in and checks the options that a renewal has too.
func (o Options) withDefaults(problems ...error) (Options, error) {
	o.Validity, o.Timeout = cmp.Or(o.Validity, defaultValidity), cmp.Or(o.Timeout, defaultTimeout)
	if o.Validity < minValidity || o.Validity > maxValidity {
		problems = append(problems, fmt.Errorf("validity: %s is not from 10 minutes to 68 years", o.Validity))
	}
	if o.Timeout < 0 {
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

// An error from this package may match these, so that a program can name its own cure.
var (
	// ErrNoDiscovery means that the control plane did not let us read cluster-info.
	ErrNoDiscovery = errors.New("cluster-info cannot be read")
	// ErrMayNotAsk means that the control plane knows the caller, and does not let it create a CSR.
	ErrMayNotAsk = errors.New("the caller may not ask for a certificate")
	// ErrNotIssued means that the CSR was not approved, or not signed, in time.
	ErrNotIssued = errors.New("the certificate was not issued")
	// ErrNoApprover is ErrNotIssued for an invitation that nobody has decided, on a control plane that seems well.
	ErrNoApprover = errors.New("no approver of invitations answered")
	// ErrUnproven means that the certificate does not work, or could not be tried.
	ErrUnproven = errors.New("the agent's certificate could not be proven")
	// ErrRejected is ErrUnproven where the server answered, and did not take the caller for the agent.
	ErrRejected = errors.New("the agent's certificate is rejected")
	// ErrExists means that a file or Secret is in the way.
	ErrExists = errors.New("it exists")
	// ErrForeignSecret means that the Secret with the agent's name is someone else's. Nothing overwrites it.
	ErrForeignSecret = errors.New("the Secret is not the agent's own")
	// ErrNotMember means that a client that should be the member's leads to a control plane.
	ErrNotMember = errors.New("this needs the member cluster's kubeconfig, and the one given is for a Karmada control plane")
	// ErrAlreadyMember means that the cluster is a member under another name, or in Push mode.
	ErrAlreadyMember = clusters.ErrAlreadyMember
)

// markedError has the text of its cause, and matches a sentinel too.
type markedError struct{ sentinel, cause error }

func (m markedError) Error() string   { return m.cause.Error() }
func (m markedError) Unwrap() []error { return []error{m.sentinel, m.cause} }

func mark(sentinel, err error) error { return markedError{sentinel, err} }

// explain replaces the engine's advice, which is for admins, with a member's.
func explain(err error, advice string) error {
	if request := (*workflow.Error)(nil); errors.As(err, &request) {
		return fmt.Errorf("%s %s: %w; %s", request.Verb, request.Ref.Resource, request.Err, advice)
	}
	return fmt.Errorf("%w; %s", err, advice)
}
