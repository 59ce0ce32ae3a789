package invite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// ApproveTask is the name of the task of an [Approver].
const ApproveTask = "approve-invitations"

// minValidity is the shortest life that a CSR can ask for.
const minValidity = 10 * time.Minute

// Approver decides the pending CSRs of invitations and, where the control plane has
// recorded rbac.ControllerApprover, of plain tokens. It leaves all others alone.
// The zero value is ready to use, and any number may run at once.
//
// It approves the invited agent's certificate once. Until then, under
// rbac.Confined and if the generator's confinement is intact, it approves up to three
// for the generator. It denies the rest, with the reason. For an invitation to
// rejoin, it first hands the Cluster over to the member that sent the CSR.
// Before it approves an agent, it binds the cluster's roles to that user alone.
//
// For a plain token it approves the generator, under rbac.Confined after the same audit, and
// any agent whose name is free and was never removed. Under rbac.None it denies every plain token.
//
// It also records each agent's latest certificate, whoever approved it, for fleet.List.
type Approver struct {
	// MaxValidity, if set, denies a CSR that asks for a longer life, or for none in
	// particular. The token stays good. Renewals are Karmada's to approve, and are not capped.
	MaxValidity time.Duration

	// Config gives its owner and labels to the objects that the approver creates. Nothing else of it is used.
	Config bootstrap.Config
	// OnDecision, if set, is told of each CSR that this approver decides.
	OnDecision func(Decision)
	// OnReport, if set, is told by [Approver.Run] of each write, warning and failure.
	// An empty report with no error says that it has begun to watch.
	// Calls of the two functions never overlap.
	OnReport func(workflow.Report, error)
}

// Decision is an approval or a denial.
type Decision struct {
	// CSR is the CSR's name. Its sender chose that, so it can hold control characters.
	CSR string
	// Cluster is the name that the token is good for. It is empty if the invitation is gone, and for a plain token's generator.
	Cluster string
	// Plain is true for a plain token, and false for an invitation.
	Plain    bool
	Approved bool
	Message  string
}

// Validate returns every problem with a. The error matches workflow.ErrInvalid.
func (a Approver) Validate() error { return workflow.Validate([]workflow.Task{a.Task()}) }

// Task returns the task [ApproveTask], which handles the CSRs that are on the
// server, once. It does nothing until it is run.
func (a Approver) Task() workflow.Task {
	if a.MaxValidity != 0 && a.MaxValidity < minValidity {
		return workflow.Invalid(ApproveTask, fmt.Errorf("maximum validity: %s is less than the %s that a CSR must ask for", a.MaxValidity, minValidity))
	}
	return workflow.Func(ApproveTask, a.once).WithLabels(a.Config.ObjectLabels()).WithPermissions(ApproverPermissions("")...)
}

func (a Approver) once(ctx context.Context, step *workflow.Step) error {
	issued := map[string]invitation.Record{}
	pending, err := agentcsr.List(ctx, step.Client, func(request *csr) bool {
		if cluster, record := invitation.IssuedBy(request); cluster != "" {
			issued[cluster] = issued[cluster].Renewed(record)
		}
		return awaitsUs(request)
	})
	if err != nil {
		return err
	}
	// One CSR that cannot be decided must not hold up the others.
	j := &judge{Approver: a, dryRunSecrets: map[string]*corev1.Secret{}}
	var failures []error
	// The newest goes first, since a member that tries again has given up on its earlier CSR.
	for _, request := range slices.Backward(pending) {
		failures = append(failures, j.decide(ctx, step, request))
		if ctx.Err() != nil {
			return errors.Join(failures...)
		}
	}
	return errors.Join(append(failures, invitation.RecordIssues(ctx, step, issued))...)
}
