package clusterinfo

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// ParseEndpoint returns an API server's address as https://host[:port]. It takes
// a name or an address of either family, with or without the scheme and a
// trailing slash.
func ParseEndpoint(text string) (string, error) {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	if text == "" {
		return "", ErrNoEndpoint
	}
	endpoint, err := parseEndpoint(text)
	if err != nil {
		return "", fmt.Errorf("endpoint: %w", err)
	}
	return endpoint, nil
}

func parseEndpoint(text string) (string, error) {
	// Until these two are ruled out, the text may hold a secret and is not quoted.
	switch {
	case strings.Contains(text, "@"):
		return "", errors.New("it holds credentials, and anyone can read cluster-info; remove everything up to the @")
	case strings.ContainsAny(text, "?#"):
		return "", errors.New("it has a query or a fragment; give only the host and port")
	}
	scheme, rest, hasScheme := strings.Cut(text, "://")
	if !hasScheme {
		rest = text
	} else if !strings.EqualFold(scheme, "https") {
		return "", fmt.Errorf("%q is not https", text)
	}
	rest = strings.TrimRight(rest, "/")
	if strings.Contains(rest, "/") {
		return "", fmt.Errorf("%q has a path; give only the host and port", text)
	}

	if addr, err := netip.ParseAddr(rest); err == nil && addr.Is6() {
		last := strings.LastIndex(rest, ":")
		if _, err := netip.ParseAddr(rest[:last]); err == nil && isPort(rest[last+1:]) {
			return "", fmt.Errorf("%q is ambiguous; put the address in brackets, as in [%s]%s", text, rest[:last], rest[last:])
		}
		rest = "[" + rest + "]"
	}
	u, err := url.Parse("https://" + rest)
	if err != nil {
		return "", fmt.Errorf("%q is not a host and port: %w", text, errors.Unwrap(err))
	}
	host := strings.ToLower(u.Hostname())
	if addr, err := netip.ParseAddr(host); err == nil && addr.Zone() == "" {
		host = addr.String()
		if addr.Is6() {
			host = "[" + host + "]"
		}
	} else if len(validation.IsDNS1123Subdomain(strings.TrimSuffix(host, "."))) > 0 || strings.Trim(host, "0123456789.") == "" {
		return "", fmt.Errorf("%q has neither a DNS name nor an IP address as its host", text)
	}
	if u.Port() == "" && !strings.HasSuffix(rest, ":") {
		return "https://" + host, nil
	}
	if !isPort(u.Port()) {
		return "", fmt.Errorf("%q has a port that is not from 1 to 65535", text)
	}
	return "https://" + host + ":" + strings.TrimLeft(u.Port(), "0"), nil
}

func isPort(text string) bool {
	port, err := strconv.ParseUint(text, 10, 16)
	return err == nil && port > 0
}

// HostPort returns Server as `karmadactl register` takes it: with a port and no scheme.
func (i Info) HostPort() (string, error) {
	endpoint, err := ParseEndpoint(i.Server)
	if err != nil {
		return "", err
	}
	u, err := url.Parse(endpoint)
	if err != nil {
		return "", fmt.Errorf("endpoint: %w", err)
	}
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443")), nil
}
