// Package clusterinfo publishes and reads the ConfigMap kube-public/cluster-info,
// from which a member learns the control plane's address and CA.
//
// Anyone can read that ConfigMap, so only the address and certificates ever go
// into it, whatever else the kubeconfig or PEM file that they came from holds.
package clusterinfo

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"
)

// Info is what a member needs to reach the control plane and to trust it.
type Info struct {
	// Server is the API server's address as members reach it: host or host:port,
	// with or without https://.
	Server string `json:"server"`
	// CA holds one or more PEM certificates, in at most 1 MiB. All else in it is ignored.
	CA []byte `json:"ca"`
}

// Normalize returns i as it would be published: Server as https://host[:port],
// and CA as bare certificates. Its error has every problem, a line each.
func (i Info) Normalize() (Info, error) {
	server, serverErr := ParseEndpoint(i.Server)
	certs, caErr := parseCA(i.CA)
	if err := errors.Join(serverErr, caErr); err != nil {
		return Info{}, err
	}
	return Info{Server: server, CA: encodeCA(certs)}, nil
}

// Pins returns the pin of each public key in CA, for
// --discovery-token-ca-cert-hash. A member needs one of them to match.
func (i Info) Pins() ([]string, error) {
	certs, err := parseCA(i.CA)
	if err != nil {
		return nil, err
	}
	var pins []string
	for _, cert := range certs {
		sum := sha256.Sum256(cert.RawSubjectPublicKeyInfo)
		if pin := "sha256:" + hex.EncodeToString(sum[:]); !slices.Contains(pins, pin) {
			pins = append(pins, pin)
		}
	}
	return pins, nil
}
