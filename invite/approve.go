package invite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

type csr = certificatesv1.CertificateSigningRequest

// Approve returns the task "approve-invitations", which decides each pending CSR
// of an invitation, and leaves all others alone. Any number may run at once.
//
// It approves the invited agent's certificate once. Until then, under
// rbac.Confined and if rbac.AuditGenerator finds nothing, it approves up to three
// for the generator. It denies the rest, with the reason.
func Approve() workflow.Task {
	return workflow.Func("approve-invitations", func(ctx context.Context, step *workflow.Step) error {
		pending, err := agentcsr.List(ctx, step.Client, awaitsUs)
		if err != nil {
			return err
		}
		// One CSR that cannot be decided must not hold up the others.
		pass := pass{Step: step, pretended: map[string]*corev1.Secret{}}
		var failures []error
		// Newest first: a member that tries again has given up on its earlier CSR.
		for _, request := range slices.Backward(pending) {
			if err := pass.decide(ctx, request); err != nil {
				failures = append(failures, fmt.Errorf("CSR %s: %w", request.Name, err))
			}
			if ctx.Err() != nil {
				break
			}
		}
		return errors.Join(failures...)
	}).WithPermissions(approverPermissions()...)
}

// awaitsUs goes by the requester's identity, which the server fills in and nobody can set.
func awaitsUs(request *csr) bool {
	return strings.HasPrefix(request.Spec.Username, bootstrapapi.BootstrapUserPrefix) &&
		slices.Contains(request.Spec.Groups, tokens.InvitedGroup) && !slices.Contains(request.Spec.Groups, tokens.Group) &&
		errors.Is(agentcsr.State(request), agentcsr.ErrPending)
}

// pass is one run of the approver.
type pass struct {
	*workflow.Step
	// pretended holds the Secrets as a dry run would have left them.
	pretended map[string]*corev1.Secret
}

func (p pass) decide(ctx context.Context, request *csr) error {
	verdict := certificatesv1.CertificateSigningRequestCondition{Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue, Reason: "Invitation"}
	var (
		denied denial
		err    error
	)
	if verdict.Message, err = p.claim(ctx, request); errors.As(err, &denied) {
		verdict.Type, verdict.Message = certificatesv1.CertificateDenied, string(denied)
	} else if err != nil {
		return err
	}

	csrs, ref, decided := p.Client.CertificatesV1().CertificateSigningRequests(), agentcsr.Ref(request.Name), p.DryRun
	approval := ref
	approval.Resource += "/approval"
	err = workflow.Do(ctx, "update", approval, func() error {
		if p.DryRun {
			return nil
		}
		live, err := csrs.Get(ctx, request.Name, metav1.GetOptions{})
		// Another approver was first, or the name now belongs to a CSR that we have not judged.
		if apierrors.IsNotFound(err) || err == nil && (live.UID != request.UID || !awaitsUs(live)) {
			return nil
		}
		if err != nil {
			return err
		}
		live.Status.Conditions = append(live.Status.Conditions, verdict)
		_, err = csrs.UpdateApproval(ctx, live.Name, live, metav1.UpdateOptions{})
		decided = err == nil
		return err
	})
	if decided {
		p.Record(workflow.Entry{Ref: ref, Action: workflow.Updated, Note: strings.ToLower(string(verdict.Type)) + ": " + verdict.Message})
	}
	return err
}

func approverPermissions() []workflow.Permission {
	var all []workflow.Permission
	add := func(group, namespace, resources, verbs string) {
		for resource := range strings.FieldsSeq(resources) {
			for verb := range strings.FieldsSeq(verbs) {
				all = append(all, workflow.Permission{Verb: verb, Group: group, Resource: resource, Namespace: namespace})
			}
		}
	}
	add(certificatesv1.GroupName, "", "certificatesigningrequests", "get list watch")
	add(certificatesv1.GroupName, "", "certificatesigningrequests/approval", "update")
	// Denying a CSR needs this too, whatever signer it names.
	add(certificatesv1.GroupName, "", "signers", "approve")
	add("", metav1.NamespaceSystem, "secrets", "get update")
	add(karmada.ClusterGroup, "", "clusters", "get")
	// The rest is for the audit of the generator; its probe is a dry-run create.
	add("", metav1.NamespaceSystem, "configmaps", "get")
	add(rbacv1.GroupName, "", "clusterroles clusterrolebindings", "get list")
	add(rbacv1.GroupName, "", "roles rolebindings", "list")
	add(rbacv1.GroupName, "", "clusterroles", "create")
	add(admissionv1.GroupName, "", "validatingadmissionpolicies validatingadmissionpolicybindings", "get")
	return all
}
