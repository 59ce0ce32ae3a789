package doctor_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/doctor"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func (p patient) post(csr tu.CSR) *certificatesv1.CertificateSigningRequest {
	csrs := tu.Client(p.t, p.WithToken(p.token.Reveal())).CertificatesV1().CertificateSigningRequests()
	return tu.Must(csrs.Create(p.t.Context(), csr.CertificateSigningRequest, metav1.CreateOptions{}))(p.t)
}

func TestStuckCSRs(t *testing.T) {
	p := prepare(t, tu.Shared(t))
	agent := rbac.AgentUser("a")
	pending, wrongSigner := p.post(tu.NewCSR(t, agent)), tu.NewCSR(t, "system:node:a")
	wrongSigner.Spec.SignerName = certificatesv1.KubeAPIServerClientKubeletSignerName
	p.post(wrongSigner)
	p.Decide(t.Context(), p.post(tu.NewCSR(t, agent)), certificatesv1.CertificateDenied, "not today")
	p.expect(p.asAdmin(), "csr", doctor.Fail, pending.Name, "no approver", "agentcsrapproving")
	p.expect(p.asAdmin(), "csr", doctor.Fail, wrongSigner.Name, "its signer is")
	p.expect(p.asAdmin(), "csr", doctor.Warn, "Denied", "not today")

	tu.Must(workflow.Remove(t.Context(), p.Client, []workflow.Task{rbac.AutoApprove()}))(t)
	p.expect(p.asAdmin(), "csr", doctor.Fail, "its review is denied")

	p.StartControllers(t, "bootstrapsigner")
	p.Decide(t.Context(), pending, certificatesv1.CertificateApproved, "")
	p.expect(p.asAdmin(), "csr", doctor.Fail, "approved but never signed", "csrsigning")

	// A later success shows that the cause is cured.
	p.ResumeControllers(t)
	p.Decide(t.Context(), p.post(tu.NewCSR(t, agent)), certificatesv1.CertificateApproved, "")
	p.expect(p.asAdmin(), "csr", doctor.Warn, wrongSigner.Name)
}

func TestTheProbeCleansUpWhateverHappens(t *testing.T) {
	p := prepare(t, tu.Shared(t))
	objects := func() []string { return slices.Sorted(maps.Keys(p.Snapshot(t))) }
	before, opts := objects(), p.asAdmin()
	opts.Probe, opts.Timeout = true, 2*time.Second
	p.expect(opts, "probe", doctor.Fail, "no approver")
	tu.Equal(t, objects(), before)

	t.Run("interrupted", func(t *testing.T) {
		ctx, interrupt := context.WithCancel(t.Context())
		defer interrupt()
		p.OnCSR(t, func(context.Context, *certificatesv1.CertificateSigningRequest) { interrupt() })
		opts := p.asAdmin()
		opts.Probe = true
		_, err := doctor.Run(ctx, opts)
		tu.Equal(t, errors.Is(err, context.Canceled), true)
		tu.Equal(t, objects(), before)
	})

	p.StartApprover(t)
	p.expect(opts, "probe", doctor.OK, "approved and signed")
	p.StopControllers()
	defer p.ResumeControllers(t)
	tu.Contains(t, p.expect(opts, "probe", doctor.Fail, "never signed").String(), "signature is missing for a new token")
	tu.Equal(t, objects(), before)
}
