package route

import (
	"net/http"
	"sync/atomic"
	"time"
)

// Clock follows a server's clock, so that a wrong one on this machine makes no Lease look stale.
type Clock struct {
	next http.RoundTripper
	skew atomic.Int64
}

// Since is time.Since by the server's clock.
func (c *Clock) Since(t time.Time) time.Duration {
	// The header counts whole seconds, and a response may have waited.
	if skew := time.Duration(c.skew.Load()); skew.Abs() > 5*time.Second {
		return time.Since(t) + skew
	}
	return time.Since(t)
}

// Wrap is for rest.Config.Wrap, of one client.
func (c *Clock) Wrap(next http.RoundTripper) http.RoundTripper {
	c.next = next
	return c
}

// RoundTrip reads the Date header of each response.
func (c *Clock) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := c.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		c.skew.Store(int64(time.Until(date)))
	}
	return response, nil
}

// WrappedRoundTripper lets client-go reach the transport below.
func (c *Clock) WrappedRoundTripper() http.RoundTripper { return c.next }
