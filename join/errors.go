package join

import (
	"errors"
	"fmt"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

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
