package request

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

// By default the delays add up to between 7 and 10 seconds, which outlasts a
// restart of the API server. defaultLimit bounds attempts that are slow themselves.
const (
	defaultAttempts = 11
	defaultLimit    = 30 * time.Second
	firstDelay      = 10 * time.Millisecond
	maxDelay        = 2 * time.Second
)

type (
	limitKey     struct{}
	throttledKey struct{}
)

// WithRetryLimit makes [Retry] start no attempt later than limit after the first.
func WithRetryLimit(ctx context.Context, limit time.Duration) context.Context {
	return context.WithValue(ctx, limitKey{}, limit)
}

// HasRetryLimit reports whether the caller chose a limit.
func HasRetryLimit(ctx context.Context) bool { return ctx.Value(limitKey{}) != nil }

// CountThrottled makes [Retry] count each retry that the server's throttling causes.
func CountThrottled(ctx context.Context, count *atomic.Int64) context.Context {
	return context.WithValue(ctx, throttledKey{}, count)
}

// Retry calls fn again after a transient error, within a limit. It is not
// client-go's retry.OnError, which takes no context and can return nil for a
// cancelled request.
func Retry(ctx context.Context, fn func() error) error {
	// Fake clientsets never look at the context.
	if err := ctx.Err(); err != nil {
		return err
	}
	start := time.Now()
	for attempt, delay := 1, firstDelay; ; attempt, delay = attempt+1, min(2*delay, maxDelay) {
		err := fn()
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return interrupted(ctx, err)
		case !Transient(err):
			return err
		}
		pause := wait.Jitter(delay, 0.5)
		if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
			pause = max(pause, time.Duration(seconds)*time.Second)
		}
		limit, chosen := ctx.Value(limitKey{}).(time.Duration)
		if !chosen {
			limit = defaultLimit
		}
		if elapsed := time.Since(start); pause > limit-elapsed || !chosen && attempt == defaultAttempts {
			if attempt == 1 {
				return err
			}
			return exhausted{err, elapsed}
		}
		if count, ok := ctx.Value(throttledKey{}).(*atomic.Int64); ok && throttled(err) {
			count.Add(1)
		}
		klog.FromContext(ctx).V(4).Info("Retrying a request", "err", err, "attempt", attempt, "pause", pause)
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return interrupted(ctx, err)
		}
	}
}

// exhausted is the last error of a request that was retried for as long as allowed.
type exhausted struct {
	error
	after time.Duration
}

func (e exhausted) Unwrap() error { return e.error }

func interrupted(ctx context.Context, last error) error {
	if errors.Is(last, ctx.Err()) {
		return last
	}
	return fmt.Errorf("%w, after: %w", ctx.Err(), last)
}
