package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

// csrGrace is for a CSR that may simply be on its way.
const csrGrace = 3 * time.Second

// checkCSRs fails only for a CSR that someone may be waiting on and that no
// later success has overtaken. Others linger for a day after their cause is cured.
func (e *exam) checkCSRs(ctx context.Context, f *findings) error {
	csrs, err := agentcsr.List(ctx, e.admin, func(csr *certificatesv1.CertificateSigningRequest) bool {
		user, _ := agentcsr.Inspect(csr)
		// karmadactl 1.11 asks for a node's name, so only its token gives it away.
		return strings.HasPrefix(user, rbac.AgentUser("")) || forKarmada(csr.Spec.Groups)
	})
	if err != nil {
		return err
	}
	// One finding a cause, from the newest few: a day of failures repeats itself.
	const most = 20
	seen, overtaken, examined := map[string]bool{}, false, 0
	for _, csr := range slices.Backward(csrs) {
		state, age := agentcsr.State(csr), time.Since(csr.CreationTimestamp.Time)
		refused := errors.Is(state, agentcsr.ErrRefused)
		if overtaken = overtaken || state == nil; state == nil || age < csrGrace && !refused || examined == most {
			continue
		}
		examined++
		cause, fix, err := e.diagnose(ctx, csr)
		if err != nil {
			return err
		}
		status := Fail
		if refused || overtaken || agentcsr.Abandoned(csr) {
			status = Warn
		}
		if !seen[fix] {
			seen[fix] = true
			f.add(status, fix, "CSR %s %s", csr.Name, cause)
		}
	}
	f.okIfNone("no agent's CSR is stuck")
	return nil
}

// diagnose says why a CSR has no certificate.
func (e *exam) diagnose(ctx context.Context, csr *certificatesv1.CertificateSigningRequest) (cause, fix string, err error) {
	user, shapeErr := agentcsr.Inspect(csr)
	switch state := agentcsr.State(csr); {
	case errors.Is(state, agentcsr.ErrRefused):
		return "was " + state.Error(), "deal with that reason, and register again", nil
	case shapeErr != nil:
		return fmt.Sprint("stays pending: ", shapeErr), "register with a karmadactl of 1.12 or later, or with karmada-bootstrap join", nil
	case errors.Is(state, agentcsr.ErrUnsigned):
		return "is approved but never signed", "run kube-controller-manager with csrsigning among its --controllers, and with --cluster-signing-cert-file and --cluster-signing-key-file", nil
	case slices.Contains(csr.Spec.Groups, tokens.InvitedGroup):
		return "stays pending: it is an invitation's, and no approver has decided it", "karmada-bootstrap approve --watch", nil
	}

	subresource := agentcsr.Approval
	if user == csr.Spec.Username {
		subresource = agentcsr.Renewal
	}
	allowed, err := agentcsr.MayCreate(ctx, e.admin, csr.Spec.Username, csr.Spec.Groups, subresource)
	if err != nil {
		return "", "", err
	}
	if !allowed {
		return fmt.Sprintf("stays pending: its review is denied, since %s may not create certificatesigningrequests/%s", csr.Spec.Username, subresource),
			runInit + ", and register again: Karmada does not look at a CSR twice", nil
	}
	return "stays pending: no approver is running, or it came before its permissions did",
		"run karmada-controller-manager with agentcsrapproving among its --controllers, and register again", nil
}
