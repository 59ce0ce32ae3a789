package clusterinfo

import (
	"context"
	"errors"
	"time"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/route"
)

const probeTimeout = 3 * time.Second

// probe connects to an endpoint as a member would, with no credentials. A nil probe sees nothing.
type probe func(endpoint string) route.Result

// newProbe connects to each endpoint once, however often it is asked.
func newProbe(ctx context.Context) probe {
	results := map[string]route.Result{}
	return func(endpoint string) route.Result {
		r := route.Route{Endpoint: endpoint, Connections: 1}
		if _, done := results[endpoint]; !done && r.Scope() != route.Reserved {
			ctx, cancel := context.WithTimeout(ctx, probeTimeout)
			defer cancel()
			results[endpoint] = r.Try(ctx)
		}
		return results[endpoint]
	}
}

// verifiesIf reports whether ca verifies the endpoint's certificate, and whether one
// was seen at all. It connects only if that is needed.
func (p probe) verifiesIf(needed bool, endpoint string, ca []byte) (works, seen bool) {
	if p == nil || !needed {
		return false, false
	}
	result := p(endpoint)
	seen = len(result.Certificates()) > 0
	return seen && len(ca) > 0 && !errors.Is(result.Err(ca), route.ErrUntrusted), seen
}
