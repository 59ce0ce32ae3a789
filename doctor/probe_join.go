package doctor

import (
	"cmp"
	"context"
	"errors"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/route"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

// usableRoute returns the members' route and CA, or adds why a member would not get as far as its token.
func (p probe) usableRoute(ctx context.Context, f *findings) (trial, []byte, error) {
	t, err := p.route(ctx)
	if err != nil {
		return t, nil, err
	}
	problems, err := p.routeProblems(ctx, t)
	if len(problems) > 0 {
		f.add(Fail, problems[0].Advice, "no member can use a new %s: %s", p.kind, problems[0].Cause)
		return t, nil, nil
	}
	// No other check stands in for the probe, so a wait must not pass without it.
	if errors.As(err, new(skipped)) {
		err = errors.New(err.Error())
	}
	info, _ := p.published(ctx)
	return t, info.CA, err
}

// join does what a member does, by its route. Only a diagnosis uses the admin's client.
func (p probe) join(ctx context.Context, f *findings, t trial, ca []byte, csr *certificatesv1.CertificateSigningRequest, key []byte) error {
	if len(p.CA) == 0 && !p.noDiscovery(ctx) {
		if err := p.awaitSignature(ctx, f, t, ca); err != nil {
			return err
		}
	}
	client, err := t.client(ca, p.token)
	if err != nil {
		return err
	}
	if csr, err = p.post(ctx, f, client, csr); csr == nil {
		return err
	}

	following, cancel := context.WithTimeout(ctx, p.Timeout)
	defer cancel()
	if csr, err = agentcsr.Follow(following, client, csr); err != nil {
		if !errors.Is(err, agentcsr.ErrPending) && !errors.Is(err, agentcsr.ErrUnsigned) && !errors.Is(err, agentcsr.ErrRefused) {
			f.add(Fail, runInit+"; if that changes nothing, check the load balancer", "a new %s cannot follow its CSR: %v", p.kind, err)
			return nil
		}
		cause, fix, err := p.diagnose(ctx, csr)
		if err = cmp.Or(ctx.Err(), err); err == nil {
			f.add(Fail, fix, "a new %s's CSR %s", p.kind, cause)
		}
		return err
	}

	proving, cancel := context.WithTimeout(ctx, p.Timeout)
	defer cancel()
	if err := t.Prove(proving, ca, csr.Status.Certificate, key); ctx.Err() != nil {
		return ctx.Err()
	} else if problem := (*route.Problem)(nil); errors.As(err, &problem) {
		f.add(Fail, problem.Advice, "a new %s's certificate does not work: %s", p.kind, problem.Cause)
	} else if err != nil {
		f.add(Fail, "check what signs CSRs for "+csr.Spec.SignerName, "a new %s's certificate does not work: %v", p.kind, err)
	}
	f.okIfNone("a new %s was accepted at %s, its CSR was approved and signed, and the certificate authenticates there", p.kind, t.address())
	return nil
}

func (p probe) awaitSignature(ctx context.Context, f *findings, t trial, ca []byte) error {
	anonymous, err := t.client(ca, tokens.Token{})
	if err != nil {
		return err
	}
	err = request.Poll(ctx, p.Timeout, func(ctx context.Context) error {
		configMap, err := clusterinfo.Get(ctx, anonymous)
		if err != nil {
			return request.Stop(err)
		}
		return clusterinfo.VerifySignature(configMap, p.token)
	})
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, clusterinfo.ErrUnsigned), errors.Is(err, clusterinfo.ErrWrongSignature):
		cause, fix := p.whyUnsigned(ctx)
		f.add(Fail, fix, "cluster-info's signature is missing for a new %s: %s", p.kind, cause)
	case isRefusal(err):
		f.add(Fail, "see the check anonymous", "a member with a new %s cannot read cluster-info", p.kind)
	default:
		return err
	}
	return nil
}

// post returns no CSR if the server does not take it.
func (p probe) post(ctx context.Context, f *findings, client kubernetes.Interface, csr *certificatesv1.CertificateSigningRequest) (live *certificatesv1.CertificateSigningRequest, err error) {
	// The token and its binding take a moment to reach the server's caches.
	err = request.Poll(ctx, p.Timeout, func(context.Context) error {
		posting, cancel := p.uninterrupted(ctx)
		defer cancel()
		created, err := agentcsr.Post(posting, client, csr)
		if isRefusal(err) {
			return err
		}
		if err == nil {
			live = created
		}
		return request.Stop(err)
	})
	var refusal *apierrors.StatusError
	errors.As(err, &refusal)
	switch {
	case err == nil, ctx.Err() != nil:
		return live, ctx.Err()
	case apierrors.IsUnauthorized(err):
		f.add(Fail, enableAuth, "bootstrap token authentication is off: the server rejects a new %s", p.kind)
	case apierrors.IsForbidden(err) && p.invited:
		f.add(Fail, inviteAgain, "a new invitation may not create certificatesigningrequests: %v", refusal)
	case apierrors.IsForbidden(err):
		f.add(Fail, runInit, "a new token may not create certificatesigningrequests: %v", refusal)
	default:
		f.add(Fail, "check the API server's log, and any admission webhook for CSRs", "a new %s cannot create its CSR: %v", p.kind, err)
	}
	return nil, nil
}
