package workflow

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

// The delays add up to between 7 and 10 seconds, which outlasts a restart of
// the API server. maxRetryTime bounds attempts that are slow themselves.
const (
	maxAttempts  = 11
	firstDelay   = 10 * time.Millisecond
	maxDelay     = 2 * time.Second
	maxRetryTime = 30 * time.Second
)

// errNotYet marks a state of the server that is expected to pass.
var errNotYet = errors.New("not yet")

// Do makes a request as the engine does: it calls fn again after a conflict,
// throttling or a passing fault, for about ten seconds, and returns a failure
// as an [*Error]. To get past a conflict, fn must read before it writes.
func Do(ctx context.Context, verb string, ref Ref, fn func() error) error {
	err := retry(ctx, fn)
	if request := (*Error)(nil); err == nil || errors.As(err, &request) {
		return err
	}
	return &Error{Verb: verb, Ref: ref, Err: err}
}

// retry is not client-go's retry.OnError, which knows no context and can return
// nil for a cancelled request.
func retry(ctx context.Context, fn func() error) error {
	// Fake clientsets never look at the context.
	if err := ctx.Err(); err != nil {
		return err
	}
	deadline := time.Now().Add(maxRetryTime)
	for attempt, delay := 1, firstDelay; ; attempt, delay = attempt+1, min(2*delay, maxDelay) {
		err := fn()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return interrupted(ctx, err)
		}
		pause := wait.Jitter(delay, 0.5)
		if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
			pause = max(pause, time.Duration(seconds)*time.Second)
		}
		if !transient(err) || attempt == maxAttempts || time.Until(deadline) < pause {
			return err
		}
		klog.FromContext(ctx).V(4).Info("Retrying a request", "err", err, "attempt", attempt, "pause", pause)
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return interrupted(ctx, err)
		}
	}
}

func interrupted(ctx context.Context, last error) error {
	if errors.Is(last, ctx.Err()) {
		return last
	}
	return fmt.Errorf("%w, after: %w", ctx.Err(), last)
}

func transient(err error) bool {
	var status apierrors.APIStatus
	if errors.As(err, &status) {
		code := status.Status().Code
		// Server-side apply answers a field that is not in the schema with a 500.
		if code >= 500 && code != 501 && !mentions(err, "failed to create typed patch object") {
			return true
		}
	}
	return errors.Is(err, errNotYet) || apierrors.IsConflict(err) || apierrors.IsTooManyRequests(err) || unreachable(err)
}

func unreachable(err error) bool {
	if errors.Is(err, context.Canceled) {
		return false
	}
	if dns := (*net.DNSError)(nil); errors.As(err, &dns) {
		return true
	}
	// A TLS alert from the peer is an OpError too, but will not pass.
	if op := (*net.OpError)(nil); errors.As(err, &op) {
		return op.Op != "remote error"
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		utilnet.IsConnectionReset(err) || utilnet.IsConnectionRefused(err) ||
		// net/http exports no values for these.
		mentions(err, "http2: client connection lost", "GOAWAY", "TLS handshake timeout", "server closed idle connection", "stream error:", "Client.Timeout")
}

// notYet keeps the text and the type of err, and has it retried.
func notYet(err error) error {
	return reworded{err.Error(), errors.Join(errNotYet, err)}
}
