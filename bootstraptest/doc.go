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
// Test these on a real API server too:
//
//   - Validation: it checks metadata, immutable fields and CSRs, and no other content. An
//     invalid Deployment, or a Secret over 1 MiB, is stored and passes a dry run.
//   - Defaults: it sets them only on Secrets, Namespaces and bindings.
//   - Admission: it calls no webhook, and enforces no quota or pod security level.
//   - Custom resources: it reads no schema and converts no versions. Server-side apply
//     replaces each list whole.
//   - Subresources: it serves only status, and a CSR's approval.
//   - Controllers: it runs no pod, garbage collector or role aggregation, deletes no expired
//     token or CSR, and makes no Cluster. A test creates the one that an agent would.
//   - Identities: it knows no service account tokens, nor the roles admin, edit and view.
//   - Timing: no cache lags, and the pages of a list are not one snapshot.
//   - Discovery: it has no OpenAPI documents, and no alpha or beta versions of built-in kinds.
//
// # client-go's fakes
//
// The core also works on fake.NewClientset and fake.NewSimpleClientset, where it skips the
// check of the server and the proof that a policy is in force. Fakes sign and review nothing,
// so leave out the Wait tasks. To have a failing reactor fail a test at once, pass workflow.RetryFor(0).
package bootstraptest
