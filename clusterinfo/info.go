// Package clusterinfo publishes and reads the ConfigMap kube-public/cluster-info,
// from which a member learns the control plane's address and CA.
//
// Anyone can read that ConfigMap, so only the address and certificates ever go
// into it, whatever else the kubeconfig or PEM file that they came from holds.
package clusterinfo

import (
	"crypto/x509"
	"errors"
)

// The names of this package's tasks, none of which does anything until it is run.
const (
	PublishTask          = "cluster-info"
	WaitForSignatureTask = "wait-signature"
)

// These errors mean that there is nothing to publish.
var (
	ErrNoEndpoint = errors.New("endpoint: missing: give the address at which members reach the API server")
	ErrNoCA       = errors.New("CA: missing: members need the certificate that signed the API server's")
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
	normal, err := i.normalizeSet()
	if err := errors.Join(err, i.missing()); err != nil {
		return Info{}, err
	}
	return normal, nil
}

// missing returns an error for each field that is empty.
func (i Info) missing() error {
	var serverErr, caErr error
	if i.Server == "" {
		serverErr = ErrNoEndpoint
	}
	if len(i.CA) == 0 {
		caErr = ErrNoCA
	}
	return errors.Join(serverErr, caErr)
}

// normalizeSet is Normalize for an Info in which either field may be empty.
func (i Info) normalizeSet() (Info, error) {
	var (
		certs            []*x509.Certificate
		serverErr, caErr error
	)
	if i.Server != "" {
		i.Server, serverErr = ParseEndpoint(i.Server)
	}
	if len(i.CA) > 0 {
		certs, caErr = parseCA(i.CA)
	}
	return Info{Server: i.Server, CA: encodeCA(certs)}, errors.Join(serverErr, caErr)
}
