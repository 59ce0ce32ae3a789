package workflow

import (
	"errors"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
)

// Error is a request that failed. It unwraps to the cause, so
// apierrors.IsForbidden and errors.Is see through it.
type Error struct {
	// Task is empty for a request made outside a run. The error that a run
	// returns wraps this one, and names the task in its text.
	Task string
	Verb string
	Ref  Ref
	Err  error
}

// Error names the request, the cause and, where it can tell, what to do.
func (e *Error) Error() string {
	request := Permission{Verb: e.Verb, Group: e.Ref.Group, Resource: e.Ref.Resource, Namespace: e.Ref.Namespace, Name: e.Ref.Name}
	text := fmt.Sprintf("%s: %v", request, e.Err)
	if advice := e.advice(); advice != "" {
		text += "; " + advice
	}
	return text
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

func (e *Error) advice() string {
	err := e.Err
	switch {
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return "the namespace is being deleted: run again once it is gone"
	case apierrors.IsForbidden(err) && mentions(err, "ValidatingAdmissionPolicy", "admission webhook"):
		return "admission control refused this, not RBAC"
	case apierrors.IsForbidden(err) && mentions(err, "not currently held"):
		return "the caller needs the verbs escalate and bind on roles, or the rights that it grants"
	case apierrors.IsForbidden(err):
		return "grant the caller this verb on this resource, or use an admin's kubeconfig"
	case apierrors.IsUnauthorized(err):
		return "the server did not accept the credentials: check that they are for this server and have not expired"
	case apierrors.IsMethodNotSupported(err):
		return "this is no RBAC fault: the resource does not take this verb, or a namespaced object was sent with no namespace"
	case missingKind(err) == "namespaces" && e.Ref.Namespace != "":
		return "create the namespace, or wait for the API server to finish starting"
	case apierrors.IsNotFound(err) && missingKind(err) == "":
		return "the server does not serve this resource"
	case mentions(err, "x509:"):
		return "check the kubeconfig's server address and CA"
	case unreachable(err):
		return "check that the API server is running and can be reached from here"
	case transient(err):
		return "this did not pass in time: run again"
	}
	return ""
}

func mentions(err error, phrases ...string) bool {
	for _, phrase := range phrases {
		if err != nil && strings.Contains(err.Error(), phrase) {
			return true
		}
	}
	return false
}

// missingKind returns the resource of the object that a 404 is about. It is
// empty if the 404 is about the URL itself.
func missingKind(err error) string {
	var status apierrors.APIStatus
	if !apierrors.IsNotFound(err) || !errors.As(err, &status) {
		return ""
	}
	details := status.Status().Details
	if details == nil || details.Name == "" || mentions(err, "could not find the requested resource") {
		return ""
	}
	return details.Kind
}

// taskError names the task on each line of err, which may be several problems joined.
func taskError(task string, err error) error {
	if request := (*Error)(nil); errors.As(err, &request) && request.Task == "" {
		request.Task = task
	}
	prefix := fmt.Sprintf("task %q: ", task)
	return reworded{prefix + strings.ReplaceAll(err.Error(), "\n", "\n"+prefix), err}
}

func hideSecret(err error, obj Object) error {
	if secret, ok := obj.(*corev1.Secret); ok {
		return redact.Error(err, maps.Values(secret.Data))
	}
	return err
}

type reworded struct {
	text  string
	cause error
}

func (r reworded) Error() string { return r.text }
func (r reworded) Unwrap() error { return r.cause }
