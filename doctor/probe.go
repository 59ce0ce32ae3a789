package doctor

import (
	"cmp"
	"context"
	"errors"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	// probeSteps are the token, its acceptance, its signature, the CSR and its diagnosis.
	probeSteps = 5
	// probeLife is the least that a certificate can be asked for, and bounds what a killed probe leaves.
	probeLife      = 10 * time.Minute
	cleanupTimeout = 15 * time.Second
)

// probe registers as far as the certificate, under a name that has no rights.
func (e *exam) probe(ctx context.Context, f *findings) error {
	token, err := tokens.Generate()
	if err != nil {
		return err
	}
	csr, _, err := agentcsr.New("doctor-probe-"+token.ID(), probeLife, e.Timeout)
	if err != nil {
		return err
	}
	spec := tokens.Spec{Token: token, TTL: probeLife, Description: "karmada-bootstrap doctor --probe"}
	storing, cancel := e.uninterrupted(ctx)
	defer cancel()
	if _, err = workflow.Run(storing, e.admin, []workflow.Task{tokens.Ensure(spec)}); !isRefusal(err) {
		defer e.cleanUp(ctx, f, token, csr.Name)
	}
	if err != nil {
		return err
	}
	_, err = workflow.Run(ctx, e.admin, []workflow.Task{tokens.WaitAccepted(token, e.Timeout)})
	accepted := err == nil
	if errors.Is(err, tokens.ErrNotAccepted) && ctx.Err() == nil {
		f.add(Fail, enableAuth, "bootstrap token authentication is off: the server rejects a new token")
	} else if err != nil {
		return err
	}

	if _, missing := e.published(ctx); missing == nil {
		_, err = workflow.Run(ctx, e.admin, []workflow.Task{clusterinfo.WaitForSignature(token, e.Timeout)})
		if errors.Is(err, clusterinfo.ErrUnsigned) && ctx.Err() == nil {
			f.add(Fail, runSigner, "cluster-info's signature is missing for a new token: no signer is running, or the ConfigMap is immutable")
		} else if err != nil {
			return err
		}
	}
	if !accepted {
		return nil
	}
	return e.probeCSR(ctx, f, token, csr)
}

func (e *exam) probeCSR(ctx context.Context, f *findings, token tokens.Token, csr *certificatesv1.CertificateSigningRequest) error {
	config := e.anonymousConfig()
	config.BearerToken = token.Reveal()
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	posting, cancel := e.uninterrupted(ctx)
	defer cancel()
	if csr, err = agentcsr.Post(posting, client, csr); apierrors.IsForbidden(err) {
		f.add(Fail, runInit, "a new token may not create certificatesigningrequests")
		return nil
	} else if err != nil {
		return err
	}

	following, cancel := context.WithTimeout(ctx, e.Timeout)
	defer cancel()
	if csr, err = agentcsr.Follow(following, client, csr); err == nil {
		f.okIfNone("a new token was accepted, and its CSR was approved and signed")
		return nil
	}
	cause, fix, err := e.diagnose(ctx, csr)
	if err = cmp.Or(ctx.Err(), err); err == nil {
		f.add(Fail, fix, "a new CSR %s", cause)
	}
	return err
}

// uninterrupted is for a create. One that is cut off may still land, after the clean-up has looked for it.
func (e *exam) uninterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), e.Timeout)
}

func (e *exam) cleanUp(ctx context.Context, f *findings, token tokens.Token, csr string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	if _, err := workflow.Run(ctx, e.admin, []workflow.Task{tokens.Delete(token.ID())}); err != nil {
		f.add(Warn, "karmada-bootstrap token delete "+token.ID(), "the probe's token may be left, for %s: %v", probeLife, err)
	}
	err := workflow.Do(ctx, "delete", agentcsr.Ref(csr), func() error {
		return e.admin.CertificatesV1().CertificateSigningRequests().Delete(ctx, csr, metav1.DeleteOptions{})
	})
	if err != nil && !apierrors.IsNotFound(err) {
		f.add(Warn, "kubectl delete csr "+csr, "the probe's CSR may be left: %v", err)
	}
}
