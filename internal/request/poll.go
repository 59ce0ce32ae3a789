package request

import (
	"context"
	"errors"
	"fmt"
	"time"
)

type final struct{ error }

func (f final) Unwrap() error { return f.error }

// Stop marks err as one that more waiting will not cure.
func Stop(err error) error {
	if err == nil {
		return nil
	}
	return final{err}
}

// Poll calls check until it returns nil or an error marked by Stop. When the
// timeout passes or ctx ends first, the error wraps both that and the last
// answer of check, which apimachinery's wait package would drop.
func Poll(ctx context.Context, timeout time.Duration, check func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	var last error
	// Most waits here are for a cache that is milliseconds behind.
	for delay := 10 * time.Millisecond; ; delay = min(2*delay, 500*time.Millisecond) {
		err := check(bounded)
		if err == nil {
			return nil
		}
		// A request that the deadline cut short says less than the answer before it.
		if bounded.Err() == nil || last == nil {
			last = err
		}
		if stop := (final{}); bounded.Err() == nil && errors.As(err, &stop) {
			return stop.error
		}
		select {
		case <-time.After(delay):
		case <-bounded.Done():
			if ctx.Err() != nil {
				return fmt.Errorf("stopped waiting (%w): %w", ctx.Err(), last)
			}
			return fmt.Errorf("gave up after %s (%w): %w", timeout, bounded.Err(), last)
		}
	}
}
