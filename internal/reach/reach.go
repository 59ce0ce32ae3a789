// Package reach tells from an endpoint's text, without resolving or dialling it, who can connect to it.
package reach

import (
	"net/netip"
	"net/url"
	"strings"
)

// Reach is ordered by how well an endpoint serves members outside the host cluster.
type Reach int

// The values of Reach.
const (
	InCluster Reach = iota
	Loopback
	Outside
)

// Of returns the reach of an endpoint of the form https://host[:port].
func Of(endpoint string) Reach {
	u, err := url.Parse(endpoint)
	if err != nil {
		return Outside
	}
	host := strings.TrimSuffix(u.Hostname(), ".")
	addr, _ := netip.ParseAddr(host)
	labels := strings.Split(host, ".")
	switch {
	case addr.IsLoopback(), addr.IsUnspecified(), labels[len(labels)-1] == "localhost":
		return Loopback
	// A Service is name.namespace.svc, and then any cluster domain.
	case len(labels) >= 3 && labels[2] == "svc", strings.HasSuffix("."+host, ".cluster.local"):
		return InCluster
	}
	return Outside
}
