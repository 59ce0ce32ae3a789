package request

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Advice says what to do about a failed request, or returns "" if it cannot tell.
func Advice(err error, namespaced bool) string {
	advice := remedy(err, namespaced)
	var retried exhausted
	if !errors.As(err, &retried) {
		return advice
	}
	precision := time.Second
	if retried.after < time.Second {
		precision = time.Millisecond
	}
	return fmt.Sprintf("still failing after %s; %s", retried.after.Round(precision), advice)
}

func remedy(err error, namespaced bool) string {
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
		return "this is not an RBAC problem: the resource does not take this verb, or a namespaced object was sent with no namespace"
	case apierrors.IsInvalid(err) && mentions(err, "field is immutable", "may not change", "updates to statefulset spec"):
		return "an update cannot change that field: delete the object and run again, or declare the value that it has"
	case Undecodable(err):
		return "correct that field or value in the object"
	case MissingResource(err) == "namespaces" && namespaced:
		return "create the namespace, or wait for the API server to finish starting"
	case apierrors.IsNotFound(err) && MissingResource(err) == "":
		return "the server does not serve this resource"
	case mentions(err, "x509:"):
		return "check the kubeconfig's server address and CA"
	case throttled(err):
		asked := ""
		if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
			asked = fmt.Sprintf(" (Retry-After: %d)", seconds)
		}
		return "the API server is throttling requests" + asked + ": run again later, or check its API Priority and Fairness settings"
	case unreachable(err), errors.Is(err, context.DeadlineExceeded) && errors.As(err, new(*url.Error)):
		return "check that the API server is running and can be reached from here"
	case Transient(err):
		return "this error is usually transient: run again"
	}
	return ""
}
