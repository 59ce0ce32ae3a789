package request

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"
)

type notYetError struct{ error }

func (n notYetError) Unwrap() error { return n.error }

// NotYet marks err as transient, and keeps its text and type.
func NotYet(err error) error { return notYetError{err} }

// Transient reports whether the same request may succeed a moment later.
func Transient(err error) bool {
	var status apierrors.APIStatus
	if errors.As(err, &status) {
		if code := status.Status().Code; code >= 500 && code != 501 && !Undecodable(err) {
			return true
		}
	}
	return errors.As(err, new(notYetError)) || apierrors.IsConflict(err) || throttled(err) || unreachable(err)
}

// Undecodable reports whether err is the 500 with which server-side apply
// answers an object that does not fit its schema.
func Undecodable(err error) bool {
	return mentions(err, "failed to create typed patch object", "failed to convert new object")
}

// MayHaveSucceeded reports whether the server may have carried out a write that returned err.
func MayHaveSucceeded(err error) bool {
	var status apierrors.APIStatus
	return !errors.As(err, &status) || status.Status().Code >= 500
}

// MissingResource returns the resource of the object that a 404 is about. It is
// empty if the 404 is about the URL itself.
func MissingResource(err error) string {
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

func throttled(err error) bool {
	return apierrors.IsTooManyRequests(err) || errors.Is(err, errRetryAfter)
}

func unreachable(err error) bool {
	if errors.Is(err, context.Canceled) {
		return false
	}
	if dns := (*net.DNSError)(nil); errors.As(err, &dns) {
		return true
	}
	// A TLS alert from the peer is an OpError too, but it is permanent.
	if op := (*net.OpError)(nil); errors.As(err, &op) {
		return op.Op != "remote error"
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		utilnet.IsConnectionReset(err) || utilnet.IsConnectionRefused(err) ||
		// net/http exports no values for these. The first begins all its words for a connection that has ended.
		mentions(err, "http2: client conn", "http2: no cached connection", "http2: Transport: cannot retry", "GOAWAY", "stream error:",
			"server closed idle connection", "TLS handshake timeout", "Client.Timeout")
}

func mentions(err error, phrases ...string) bool {
	for _, phrase := range phrases {
		if err != nil && strings.Contains(err.Error(), phrase) {
			return true
		}
	}
	return false
}
