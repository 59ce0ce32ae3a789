package agentcsr

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	certutil "k8s.io/client-go/util/cert"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/reach"
)

// AgentAnnotation holds an [Agent] as JSON. A CSR carries it so that the approver
// can record how a member that is out of the control plane's reach is set up.
const AgentAnnotation = "karmada-bootstrap/agent"

// Unrecorded is the value of [AgentAnnotation] for a certificate that may never be used. Its sender records it once it is.
const Unrecorded = "unrecorded"

// Agent is how an agent is set up. It converts to fleet.Agent, which describes the fields.
type Agent struct {
	Image       string   `json:"image,omitempty"`
	Endpoint    string   `json:"endpoint"`
	OwnEndpoint bool     `json:"ownEndpoint,omitempty"`
	CAs         []string `json:"cas"`
}

// String is the reverse of [ParseAgent].
func (a Agent) String() string {
	// Strings always encode.
	text, _ := json.Marshal(a)
	return string(text)
}

// ParseAgent returns nil for text that is absent or damaged, or too long to be true.
func ParseAgent(text string) *Agent {
	var a Agent
	if len(text) > 32<<10 || json.Unmarshal([]byte(text), &a) != nil || a.Endpoint == "" {
		return nil
	}
	return &a
}

// Fingerprints returns a sorted hash of each certificate. Unlike a pin, it changes when a CA is reissued with the same key.
func Fingerprints(bundle []byte) []string {
	certs, _ := certutil.ParseCertsPEM(bundle)
	var sums []string
	for _, cert := range certs {
		sums = append(sums, fmt.Sprintf("%.8x", sha256.Sum256(cert.Raw)))
	}
	return slices.Compact(slices.Sorted(slices.Values(sums)))
}

// LacksCA reports whether the published bundle has a CA that the agent does not trust.
func (a Agent) LacksCA(published []byte) bool {
	return slices.ContainsFunc(Fingerprints(published), func(sum string) bool { return !slices.Contains(a.CAs, sum) })
}

// ShouldMove reports whether the agent belongs at the published endpoint, and is at another.
// An outside address never gives way to a loopback or in-cluster one, which Karmada's chart publishes at each upgrade.
func (a Agent) ShouldMove(published string) bool {
	return !a.OwnEndpoint && published != "" && !SameEndpoint(a.Endpoint, published) && reach.Of(published) >= reach.Of(a.Endpoint)
}

// SameEndpoint takes a missing port for 443.
func SameEndpoint(a, b string) bool {
	first, err := clusterinfo.Info{Server: a}.HostPort()
	second, _ := clusterinfo.Info{Server: b}.HostPort()
	return a == b || err == nil && first == second
}
