// Package replies bounds the memory that a server's replies can take. client-go reads each
// reply whole, so one that never ends would end a process that also serves other servers.
package replies

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
)

const (
	// maxReply is client-go's own limit for one event of a watch in protobuf.
	maxReply = 16 << 20
	// maxInFlight is for all the replies that one transport is reading.
	maxInFlight = 2 * maxReply
)

var errTooLarge = fmt.Errorf("%w: the limit is %d MiB, and %d MiB for all at once", request.ErrTooLarge, maxReply>>20, maxInFlight>>20)

// Limit returns a transport on which a reply, or an event of a watch, fails with request.ErrTooLarge past the limit.
func Limit(next http.RoundTripper) http.RoundTripper { return &transport{next: next} }

type transport struct {
	next     http.RoundTripper
	inFlight atomic.Int64
}

// WrappedRoundTripper lets client-go reach the transport below.
func (t *transport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	limited := &body{ReadCloser: response.Body, inFlight: &t.inFlight}
	switch {
	case response.StatusCode != http.StatusOK || r.URL.Query().Get("watch") != "true":
		response.Body = limited
	case !strings.HasPrefix(response.Header.Get("Content-Type"), runtime.ContentTypeProtobuf):
		response.Body = &events{body: limited, decoder: json.NewDecoder(limited)}
	}
	return response, nil
}

type body struct {
	io.ReadCloser
	held     atomic.Int64
	inFlight *atomic.Int64
}

func (b *body) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	held, inFlight := b.held.Add(int64(n)), b.inFlight.Add(int64(n))
	if held > maxReply || inFlight > maxInFlight {
		n, err = 0, errTooLarge
	}
	if err != nil {
		// A watch is closed by another goroutine, perhaps before its last read.
		b.release()
	}
	return n, err
}

func (b *body) release() { b.inFlight.Add(-b.held.Swap(0)) }

func (b *body) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}

// events is a watch in JSON, for which the count starts anew with each event.
type events struct {
	*body
	decoder *json.Decoder
	current bytes.Reader
}

func (e *events) Read(p []byte) (int, error) {
	if e.current.Len() == 0 {
		var event json.RawMessage
		err := e.decoder.Decode(&event)
		e.release()
		if err != nil {
			return 0, err
		}
		e.current.Reset(event)
	}
	return e.current.Read(p)
}
