package join

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

// obtainAs asks for a certificate as the holder of config, and puts it into c.
func (c *Credentials) obtainAs(ctx context.Context, config *rest.Config, opts Options) error {
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	csr, key, err := c.post(ctx, client, opts)
	switch withToken := !opts.Token.IsZero(); {
	case apierrors.IsUnauthorized(err) && withToken:
		return explain(err, "token "+opts.Token.ID()+" has expired, was deleted or is mistyped, or the server has bootstrap tokens off")
	case apierrors.IsForbidden(err) && withToken:
		return mark(ErrMayNotAsk, explain(err, "the token is in the wrong group, or the control plane lacks its bootstrap objects"))
	case apierrors.IsForbidden(err):
		return mark(ErrMayNotAsk, explain(err, "the agent's rights were removed"))
	case err != nil:
		return err
	}
	return c.collect(ctx, client, csr, key, opts.Progress)
}

// collect waits for a CSR's certificate, and puts it into c.
func (c *Credentials) collect(ctx context.Context, client kubernetes.Interface, csr *certificatesv1.CertificateSigningRequest, key []byte, progress func(string)) error {
	progress("waiting for CSR " + csr.Name + " to be approved and signed")
	csr, err := follow(ctx, client, csr, progress)
	if err == nil {
		err = c.setKeyPair(csr.Status.Certificate, key)
	}
	if err != nil {
		return fmt.Errorf("CSR %s: %w", csr.Name, err)
	}
	return nil
}

// post sends the CSR. An invitation gets a user name of its own, so that no earlier certificate of the cluster shares its rights.
func (c *Credentials) post(ctx context.Context, client kubernetes.Interface, opts Options) (csr *certificatesv1.CertificateSigningRequest, key []byte, err error) {
	user := cmp.Or(c.User, agentuser.Standard(c.ClusterName))
	if !opts.Token.IsZero() {
		groups, err := agentcsr.Groups(ctx, client)
		if err != nil {
			return nil, nil, err
		}
		if slices.Contains(groups, tokens.InvitedGroup) {
			user = agentuser.Invited(c.ClusterName, opts.Token.ID())
		}
	}
	deadline, _ := ctx.Deadline()
	csr, key, err = agentcsr.New(user, opts.Validity, time.Until(deadline).Truncate(time.Second))
	if err != nil {
		return nil, nil, err
	}
	if opts.Cluster.ID != "" {
		agentcsr.SetCluster(csr, agentcsr.Cluster(opts.Cluster))
	}
	agent := agentcsr.Agent{Image: opts.AgentImage, Endpoint: c.Server, OwnEndpoint: c.OwnEndpoint, CAs: agentcsr.Fingerprints(c.CA)}
	csr.Annotations[agentcsr.AgentAnnotation] = agent.String()
	csr, err = agentcsr.Post(ctx, client, csr)
	return csr, key, err
}

// Issue returns c with a new key, and a certificate for c.User that it has not yet proven. The admin
// of the control plane posts the CSR and approves it, so it needs no token, approver or earlier
// certificate. The user gets no rights by it, and no approver records it. A validity of zero is the default of [Options].
func (c Credentials) Issue(ctx context.Context, admin kubernetes.Interface, validity time.Duration) (Credentials, error) {
	opts, err := Options{Validity: validity}.withDefaults()
	if err != nil {
		return Credentials{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, opts.Timeout)
	defer cancel()
	csr, key, err := agentcsr.New(c.User, opts.Validity, opts.Timeout)
	if err == nil {
		csr.Annotations[agentcsr.AgentAnnotation] = agentcsr.Unrecorded
		csr, err = agentcsr.Post(ctx, admin, csr)
	}
	if err == nil {
		csr, err = agentcsr.Approve(ctx, admin, csr)
	}
	if err == nil {
		err = c.collect(ctx, admin, csr, key, opts.Progress)
	}
	if err != nil {
		return Credentials{}, err
	}
	return c, nil
}

// follow waits for the certificate, and if none comes, says who is likely to blame.
func follow(ctx context.Context, client kubernetes.Interface, csr *certificatesv1.CertificateSigningRequest, progress func(string)) (*certificatesv1.CertificateSigningRequest, error) {
	var (
		down    bool
		monitor sync.WaitGroup
	)
	monitorCtx, stop := context.WithCancel(ctx)
	monitor.Go(func() { down = monitorClusterAPI(monitorCtx, client, progress) })
	csr, err := agentcsr.Follow(ctx, client, csr)
	stop()
	monitor.Wait()

	switch pending := errors.Is(err, agentcsr.ErrPending); {
	case errors.Is(err, context.Canceled):
	case pending && down:
		err = mark(ErrNotIssued, fmt.Errorf("%w: %s", err, clusterAPIDown))
	case pending && slices.Contains(csr.Spec.Groups, tokens.InvitedGroup):
		err = mark(ErrNotIssued, mark(ErrNoApprover, fmt.Errorf("%w; an invitation needs its approver running on the control plane", err)))
	case pending, errors.Is(err, agentcsr.ErrUnsigned):
		err = mark(ErrNotIssued, err)
	}
	return csr, err
}

const clusterAPIDown = "karmada-aggregated-apiserver does not answer, and the approvers need its Clusters"

// monitorClusterAPI reports whether the Cluster API was down when it last looked
// before ctx ended. Any user may read that API's discovery document. A CSR that
// is signed at once costs no request here.
func monitorClusterAPI(ctx context.Context, client kubernetes.Interface, progress func(string)) (down bool) {
	for delay := 500 * time.Millisecond; ; delay = min(2*delay, 10*time.Second) {
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return down
		}
		err := client.Discovery().RESTClient().Get().AbsPath("/apis", karmada.ClusterGroup, "v1alpha1").MaxRetries(0).Do(ctx).Error()
		if ctx.Err() != nil {
			return down
		}
		unavailable := apierrors.IsServiceUnavailable(err)
		if unavailable && !down {
			progress(clusterAPIDown)
		}
		down = unavailable
	}
}

// RenewOptions are the choices in a renewal. The zero value will do.
type RenewOptions struct {
	// Endpoint moves the agent to this address. Unless it is the published one, the member keeps it as its own.
	Endpoint string
	// CA, in PEM, takes the place of the CAs that cluster-info publishes.
	CA []byte
	// Validity, Timeout and Progress are as in [Options].
	Validity, Timeout time.Duration
	Progress          func(message string)
}

// Renew returns new, proven credentials: another key and certificate, and the
// CAs that the control plane publishes now. It needs no token, since it asks as
// the agent, over TLS that c's CAs verify. c stays good until it expires.
func (c Credentials) Renew(ctx context.Context, renew RenewOptions) (Credentials, error) {
	var endpointErr, caErr error
	if renew.Endpoint != "" {
		c.ServerName = ""
		c.Server, endpointErr = clusterinfo.ParseEndpoint(renew.Endpoint)
	}
	if len(renew.CA) > 0 {
		var info clusterinfo.Info
		// Only the CA is in question; the address is the kubeconfig's, whatever its form.
		info, caErr = clusterinfo.Info{Server: "karmada.example", CA: renew.CA}.Normalize()
		c.CA = info.CA
	}
	opts, err := Options{Validity: renew.Validity, Timeout: renew.Timeout, Progress: renew.Progress}.withDefaults(endpointErr, caErr)
	if err != nil {
		return Credentials{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, opts.Timeout)
	defer cancel()

	c, err = c.Verify(ctx)
	if err != nil {
		return Credentials{}, err
	}
	if !c.MayRenew && c.Unreviewed == "" {
		return Credentials{}, mark(ErrMayNotAsk, errors.New("the control plane does not approve renewals: it lacks its bootstrap objects"))
	}
	if renew.Endpoint != "" {
		c.choose(c.Server, opts.Progress)
	}
	config, err := c.RESTConfig()
	if err != nil {
		return Credentials{}, err
	}
	if len(renew.CA) == 0 {
		configMap, err := c.published(ctx)
		if err != nil {
			return Credentials{}, err
		}
		info, err := clusterinfo.FromConfigMap(configMap)
		if len(info.CA) == 0 {
			return Credentials{}, err
		}
		c.CA = info.CA
		if err := c.tryRoute(ctx, c.CA); err != nil {
			return Credentials{}, fmt.Errorf("the CAs in cluster-info would cut the agent off: %w", err)
		}
	}
	if err := c.obtainAs(ctx, config, opts); err != nil {
		return Credentials{}, err
	}
	c, err = c.Verify(ctx)
	if err != nil {
		// The text is kept and ErrRejected is not, since the old certificate still works.
		return Credentials{}, mark(ErrUnproven, errors.New("the new certificate does not work: "+c.Unreviewed))
	}
	return c, nil
}

// published reads cluster-info anonymously, as Karmada's own objects allow, or else as the agent.
func (c Credentials) published(ctx context.Context) (*corev1.ConfigMap, error) {
	configMap, err := c.readInfo(ctx, c.anonymous(c.CA))
	if errors.Is(err, ErrNoDiscovery) {
		// Verify has seen that there is a key.
		config, _ := c.RESTConfig()
		configMap, err = c.readInfo(ctx, config)
		if errors.Is(err, ErrNoDiscovery) {
			err = mark(ErrNoDiscovery, errors.New("neither the agent nor anonymous users may read cluster-info, so give the CAs themselves"))
		}
	}
	return configMap, err
}
