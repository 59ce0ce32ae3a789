package doctor

import (
	"context"
	"time"
)

const (
	// The signer backdates certificates by five minutes, which is all the skew that they survive.
	fatalSkew   = 5 * time.Minute
	notableSkew = 30 * time.Second
)

func (e *exam) checkClock(ctx context.Context, f *findings) error {
	c, _ := e.contact(ctx)
	if c.skew == nil {
		return skipped("the endpoint gave no time")
	}
	if skew := c.skew.Abs(); skew > notableSkew {
		status := Warn
		if skew > fatalSkew {
			status = Fail
		}
		f.add(status, "set both clocks by NTP", "the clocks here and at the server are %s apart, so tokens and certificates seem expired or not yet valid", skew)
	}
	f.okIfNone("the clocks agree")
	return nil
}
