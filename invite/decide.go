package invite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certificatesclient "k8s.io/client-go/kubernetes/typed/certificates/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

type csr = certificatesv1.CertificateSigningRequest

// awaitsUs goes by the requester's identity, which the server fills in and nobody can set.
func awaitsUs(request *csr) bool {
	return strings.HasPrefix(request.Spec.Username, bootstrapapi.BootstrapUserPrefix) &&
		(isPlain(request) || slices.Contains(request.Spec.Groups, tokens.InvitedGroup)) &&
		errors.Is(agentcsr.State(request), agentcsr.ErrPending)
}

func isPlain(request *csr) bool { return slices.Contains(request.Spec.Groups, tokens.Group) }

func tokenOf(request *csr) workflow.Ref {
	return api.Ref(invitation.Secret(strings.TrimPrefix(request.Spec.Username, bootstrapapi.BootstrapUserPrefix)))
}

// judge is an Approver with what it remembers from one CSR to the next.
type judge struct {
	Approver
	// dryRunSecrets holds the invitations as a dry run would have left them.
	dryRunSecrets map[string]*corev1.Secret
	// auditFailed is when the generator was last found not to be confined.
	auditFailed atomic.Pointer[time.Time]
}

// denial is a reason to deny a CSR, as opposed to a failure to judge it.
type denial string

func (d denial) Error() string { return string(d) }

// decide approves or denies the CSR. After an error it is still pending.
func (j *judge) decide(ctx context.Context, step *workflow.Step, request *csr) error {
	decision := Decision{CSR: request.Name, Plain: isPlain(request), Approved: true}
	c := claim{judge: j, step: step, request: request}
	judge := c.make
	if decision.Plain {
		judge = c.asPlainToken
	}
	message, err := judge(ctx)
	if errors.Is(err, errNotOurs) {
		return nil
	}
	if denied := denial(""); errors.As(err, &denied) {
		decision.Approved, message, err = false, string(denied), nil
	}
	decision.Cluster, decision.Message = c.cluster, message
	if err == nil {
		err = j.publish(ctx, step, request, decision)
	}
	if err != nil {
		return fmt.Errorf("CSR %.300q: %w", request.Name, err)
	}
	return nil
}

func (j *judge) publish(ctx context.Context, step *workflow.Step, request *csr, decision Decision) error {
	verdict := certificatesv1.CertificateSigningRequestCondition{Type: certificatesv1.CertificateDenied, Status: corev1.ConditionTrue, Reason: "Invitation", Message: decision.Message}
	if decision.Plain {
		verdict.Reason = "PlainToken"
	}
	if decision.Approved {
		verdict.Type = certificatesv1.CertificateApproved
	}
	csrs, ref := csrClient(step), api.Ref(request)
	approval := ref
	approval.Resource += "/approval"
	// The copy has the version that was judged, so the first attempt needs no read.
	next, decided := request.DeepCopy(), step.DryRun
	err := workflow.Do(ctx, "update", approval, func() (err error) {
		if step.DryRun {
			return nil
		}
		live := next
		next = nil
		if live == nil {
			live, err = csrs.Get(ctx, request.Name, metav1.GetOptions{})
		}
		// Another approver may have been first, or the name may now belong to a CSR that we have not judged.
		if err == nil && live.UID == request.UID && awaitsUs(live) {
			live.Status.Conditions = append(live.Status.Conditions, verdict)
			_, err = csrs.UpdateApproval(ctx, live.Name, live, metav1.UpdateOptions{})
			decided = err == nil
		}
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
	if decided {
		step.Record(workflow.Entry{Ref: ref, Action: workflow.Updated, Note: strings.ToLower(string(verdict.Type)) + ": " + verdict.Message})
	}
	if decided && !step.DryRun && j.OnDecision != nil {
		j.OnDecision(decision)
	}
	return err
}

func csrClient(step *workflow.Step) certificatesclient.CertificateSigningRequestInterface {
	return request.Once(step.Client).CertificatesV1().CertificateSigningRequests()
}

// checkValidity can only deny, since the life that a CSR asks for is immutable.
func (a Approver) checkValidity(request *csr) error {
	seconds := request.Spec.ExpirationSeconds
	if a.MaxValidity == 0 || seconds != nil && time.Duration(*seconds)*time.Second <= a.MaxValidity {
		return nil
	}
	return denial(fmt.Sprintf("a certificate may be valid for at most %s here; the token is still good, so ask again for that long or less", a.MaxValidity))
}
