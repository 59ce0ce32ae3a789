package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

const (
	// Karmada approves a CSR whose requester may create one of these.
	approvalSubresource, renewalSubresource = "clusteragent", "selfclusteragent"

	// A younger CSR may simply be on its way.
	csrGrace = 3 * time.Second
	// `karmadactl register` gives up after this long, so nobody waits for an older one.
	csrAbandoned = 5 * time.Minute
)

func createCSR(subresource string) *authorizationv1.ResourceAttributes {
	return &authorizationv1.ResourceAttributes{Verb: "create", Group: certificatesv1.GroupName, Resource: "certificatesigningrequests", Subresource: subresource}
}

// checkCSRs fails only for a CSR that someone may be waiting on and that no
// later success has overtaken. Others linger for a day after their cause is cured.
func (e *exam) checkCSRs(ctx context.Context, f *findings) error {
	csrs, err := agentcsr.List(ctx, e.admin, func(csr *certificatesv1.CertificateSigningRequest) bool {
		user, _ := agentcsr.Inspect(csr)
		return strings.HasPrefix(user, rbac.AgentUser(""))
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
		if refused || overtaken || age > csrAbandoned {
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
		return "stays pending: " + shapeErr.Error(), "register with a karmadactl of 1.12 or later, or with karmada-bootstrap join", nil
	case errors.Is(state, agentcsr.ErrUnsigned):
		return "is approved but never signed", "run kube-controller-manager with csrsigning among its --controllers, and with --cluster-signing-cert-file and --cluster-signing-key-file", nil
	case slices.Contains(csr.Spec.Groups, tokens.InvitedGroup):
		return "stays pending: it is an invitation's, and no approver has decided it", "karmada-bootstrap approve --watch", nil
	}

	subresource := approvalSubresource
	if user == csr.Spec.Username {
		subresource = renewalSubresource
	}
	ask := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: csr.Spec.Username, Groups: csr.Spec.Groups, ResourceAttributes: createCSR(subresource)}}
	review, err := e.admin.AuthorizationV1().SubjectAccessReviews().Create(ctx, ask, metav1.CreateOptions{})
	if err != nil {
		return "", "", err
	}
	if !review.Status.Allowed {
		return fmt.Sprintf("stays pending: its review is denied, since %s may not create certificatesigningrequests/%s", csr.Spec.Username, subresource),
			runInit + ", and register again: Karmada does not look at a CSR twice", nil
	}
	return "stays pending: no approver is running, or it came before its permissions did",
		"run karmada-controller-manager with agentcsrapproving among its --controllers, and register again", nil
}
