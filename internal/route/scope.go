package route

import (
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/reach"
)

// Scope says from where an address can be reached, as far as its text tells.
type Scope string

// The values but Anywhere fit the sentence "it is ... address".
const (
	Anywhere  Scope = ""
	Loopback  Scope = "a loopback"
	InCluster Scope = "an in-cluster"
	// Reserved is for the names and addresses that RFC 2606, 3849 and 5737 keep for documentation.
	Reserved Scope = "an example"
)

var (
	reservedDomains  = []string{"example", "invalid", "example.com", "example.net", "example.org"}
	reservedNetworks = []string{"192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "2001:db8::/32"}
)

// Scope neither resolves nor dials the endpoint.
func (r Route) Scope() Scope {
	u, err := url.Parse(r.Endpoint)
	if err != nil {
		return Anywhere
	}
	host := strings.TrimSuffix(u.Hostname(), ".")
	addr, _ := netip.ParseAddr(host)
	under := func(domain string) bool { return strings.HasSuffix("."+host, "."+domain) }
	switch reaches := reach.Of(r.Endpoint); {
	case reaches == reach.Loopback:
		return Loopback
	case reaches == reach.InCluster:
		return InCluster
	case slices.ContainsFunc(reservedDomains, under),
		slices.ContainsFunc(reservedNetworks, func(network string) bool { return netip.MustParsePrefix(network).Contains(addr) }):
		return Reserved
	}
	return Anywhere
}
