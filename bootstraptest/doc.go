// Package bootstraptest is an in-memory Karmada control plane for unit tests.
//
// [New] returns one that is a client, and opens no socket. [NewServer] also serves
// it over HTTPS on loopback, for code that dials an endpoint, such as join and
// doctor. Each starts in about a millisecond.
//
// Unlike client-go's fake clientsets, it behaves as an API server does. It checks
// contexts, resource versions, preconditions, names, namespaces and immutable
// fields. It honours dry runs, finalizers, selectors, paging, watches, patches and
// server-side apply. It authenticates bootstrap tokens and client certificates,
// authorizes from the stored RBAC, and answers reviews from both.
//
// It also signs cluster-info, approves CSRs by Karmada's rule, and issues their
// certificates. Those controllers finish within the request that calls for them,
// so a wait for one ends at its first look.
//
// # What it does not do
//
// It evaluates no CEL. While a ValidatingAdmissionPolicy and its binding are
// stored, it refuses the ClusterRole <policy>-probe with the policy's first
// message, which is how this library learns that a policy is in force. So
// rbac.Confined can be set up, but confines nothing: test what a policy refuses on
// a real server.
//
// Beyond metadata, it validates no object's content but a CSR's. It sets defaults
// only on Secrets, Namespaces and bindings, and reads no CRD's schema. It runs no pod,
// webhook, garbage collector or role aggregation, and makes no Cluster: a test creates
// the one that an agent would. Its caches never lag, so it cannot show a race with them.
// docs/testing.md lists each difference.
package bootstraptest
