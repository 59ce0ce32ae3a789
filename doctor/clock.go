package doctor

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/route"
)

const (
	// The signer backdates certificates by five minutes, which is all the skew that they survive.
	fatalSkew   = 5 * time.Minute
	notableSkew = 30 * time.Second
)

func (c *checker) checkClock(ctx context.Context, f *findings) error {
	t, _ := c.route(ctx)
	if t.Skew == nil {
		return skipped("the endpoint gave no time")
	}
	if skew := t.Skew.Abs(); skew > notableSkew {
		status := Warn
		if skew > fatalSkew {
			status = Fail
		}
		f.add(status, "set both clocks by NTP", "the clocks here and at the server are %s apart, so tokens and certificates seem expired or not yet valid", skew)
	}
	f.okIfNone("the clocks agree")
	return nil
}

// serverClock follows the Date header of the admin's responses, so that a wrong
// clock on this machine makes no Lease look stale.
type serverClock struct{ skew atomic.Int64 }

func (s *serverClock) since(t time.Time) time.Duration {
	// The header counts whole seconds, and a response may have waited.
	if skew := time.Duration(s.skew.Load()); skew.Abs() > 5*time.Second {
		return time.Since(t) + skew
	}
	return time.Since(t)
}

func (s *serverClock) wrap(next http.RoundTripper) http.RoundTripper { return dateReader{s, next} }

type dateReader struct {
	clock *serverClock
	next  http.RoundTripper
}

func (d dateReader) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := d.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		d.clock.skew.Store(int64(time.Until(date)))
	}
	return response, nil
}

// WrappedRoundTripper lets client-go reach the transport below.
func (d dateReader) WrappedRoundTripper() http.RoundTripper { return d.next }

func ago(d time.Duration) string { return duration.HumanDuration(max(d, 0)) + " ago" }

func endsSoon(notAfter time.Time) bool {
	left := time.Until(notAfter)
	return left >= 0 && left < expiryNotice
}

// ending completes a sentence about a certificate.
func ending(notAfter time.Time) string {
	if left := time.Until(notAfter); left >= 0 {
		return "expires in " + duration.HumanDuration(left) + ", on " + route.Date(notAfter)
	}
	return "expired on " + route.Date(notAfter)
}
