package bootstraptest

import (
	"slices"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	k8stesting "k8s.io/client-go/testing"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/memserver"
)

// Option leaves a part of the control plane out, to test what happens without it.
type Option int

const (
	// NotKarmada leaves out Karmada's API groups and its approver, as on a host or a member cluster.
	NotKarmada Option = iota + 1
	// NoBootstrapSigner leaves cluster-info unsigned.
	NoBootstrapSigner
	// NoApprover leaves out Karmada's approval of CSRs.
	NoApprover
	// NoCSRSigner leaves approved CSRs without a certificate.
	NoCSRSigner
	// NoAnonymous refuses requests with no credentials, as --anonymous-auth=false does.
	NoAnonymous
)

// ControlPlane is an in-memory control plane, and an admin's client for it with
// no rate limiter. It is safe for concurrent use, and needs no closing.
type ControlPlane struct {
	kubernetes.Interface
	// Info is ready for bootstrap.Config. Its CA is the one that signs certificates.
	// From [New], its Server is https://karmada.example:5443, where nothing listens.
	Info clusterinfo.Info

	server  *memserver.Server
	dynamic dynamic.Interface
}

// New returns a control plane as karmada-operator leaves it, with none of the bootstrap objects.
func New(opts ...Option) *ControlPlane {
	without := func(part Option) bool { return slices.Contains(opts, part) }
	server := memserver.New(memserver.Options{
		NotKarmada: without(NotKarmada), NoBootstrapSigner: without(NoBootstrapSigner), NoApprover: without(NoApprover),
		NoCSRSigner: without(NoCSRSigner), NoAnonymous: without(NoAnonymous),
	})
	config := &rest.Config{Host: "https://karmada.example:5443", Transport: server, QPS: -1}
	return &ControlPlane{
		Interface: kubernetes.NewForConfigOrDie(config), Info: clusterinfo.Info{Server: config.Host, CA: server.CA()},
		server: server, dynamic: dynamic.NewForConfigOrDie(config),
	}
}

// Dynamic returns an admin's dynamic client, for Clusters, Works and the kinds of any stored CRD.
func (cp *ControlPlane) Dynamic() dynamic.Interface { return cp.dynamic }

// PrependReactor lets a test answer or fail requests, as on a fake clientset. The
// verb and the resource may be "*". A reaction sees every client's requests once
// they are authorized, may be called concurrently, and may itself use the control
// plane. It can fail a watch, but not supply its events.
func (cp *ControlPlane) PrependReactor(verb, resource string, reaction k8stesting.ReactionFunc) {
	cp.server.PrependReactor(verb, resource, reaction)
}

// Actions returns every client's authorized requests for resources, oldest first.
// The control plane's own controllers make none.
func (cp *ControlPlane) Actions() []k8stesting.Action { return cp.server.Actions() }

// ClearActions empties [ControlPlane.Actions].
func (cp *ControlPlane) ClearActions() { cp.server.ClearActions() }
