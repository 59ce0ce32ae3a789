package doctor

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	certutil "k8s.io/client-go/util/cert"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// fleet is what the control plane knows of its members.
type fleet struct {
	members    map[string]*fleetMember
	namespaces map[string]corev1.NamespacePhase
	// partial says why only the agents' rights are known.
	partial error
}

type fleetMember struct {
	invite.Member
	// rights has no name for a cluster that has no agent.
	rights rbac.AgentStatus
	// issued is the latest CSR that gave the agent a certificate, if the server
	// still has it. stuck is a later one of its own that cannot.
	issued, stuck *certificatesv1.CertificateSigningRequest
}

// readFleet makes the same lists for any number of members.
func (c *checker) readFleet(ctx context.Context) (fleet, error) {
	down := c.clusterAPIDown(ctx)
	if down {
		// Retries would use up the time in which the rights can still be read.
		ctx = workflow.WithRetryFor(ctx, 0)
	}
	var (
		all                               = fleet{members: map[string]*fleetMember{}, namespaces: map[string]corev1.NamespacePhase{}}
		agents                            []rbac.AgentStatus
		members                           []invite.Member
		agentsErr, membersErr, namespaces error
		lists                             sync.WaitGroup
	)
	lists.Go(func() { agents, agentsErr = rbac.ListAgents(ctx, c.admin) })
	lists.Go(func() { members, membersErr = invite.Fleet(ctx, c.admin) })
	lists.Go(func() {
		namespaces = workflow.Do(ctx, "list", workflow.Ref{Resource: "namespaces", Kind: "Namespace"}, func() error {
			return request.EachItem(ctx, c.admin.CoreV1().Namespaces().List, func(item runtime.Object) {
				namespace := item.(*corev1.Namespace)
				all.namespaces[namespace.Name] = cmp.Or(namespace.Status.Phase, corev1.NamespaceActive)
			})
		})
	})
	lists.Wait()
	if all.partial = errors.Join(membersErr, namespaces); down {
		all.partial = skipped("which members are down cannot be told while the Cluster API is unavailable")
	}

	for _, m := range members {
		all.members[m.Name] = &fleetMember{Member: m}
	}
	for _, agent := range agents {
		if all.members[agent.Name] == nil {
			all.members[agent.Name] = &fleetMember{Member: invite.Member{Name: agent.Name}}
		}
		all.members[agent.Name].rights = agent
	}
	// They only add detail, and the check "csr" reports a failure to list them.
	csrs, _ := c.csrs(ctx)
	for _, csr := range csrs {
		user, _ := agentcsr.Inspect(csr)
		if name, ok := clusterOf(user); ok && all.members[name] != nil {
			all.members[name].add(csr)
		}
	}
	return all, agentsErr
}

// add takes the member's CSRs, oldest first.
func (m *fleetMember) add(csr *certificatesv1.CertificateSigningRequest) {
	certs, err := certutil.ParseCertsPEM(csr.Status.Certificate)
	if err != nil {
		if asksKubeletSigner(csr) {
			m.stuck = csr
		}
		return
	}
	m.issued, m.stuck = csr, nil
	// Nothing records a certificate while our approver is not running.
	if m.Certificate == nil || certs[0].NotBefore.After(m.Certificate.NotBefore) {
		m.Certificate = &invite.Certificate{User: certs[0].Subject.CommonName, NotBefore: certs[0].NotBefore, NotAfter: certs[0].NotAfter}
	}
}

func (all fleet) sorted() []*fleetMember {
	var members []*fleetMember
	for _, name := range slices.Sorted(maps.Keys(all.members)) {
		members = append(members, all.members[name])
	}
	return members
}

func (m *fleetMember) pulls() bool { return m.Cluster != nil && m.Cluster.SyncMode == karmada.PullMode }
