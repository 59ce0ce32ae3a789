// Package invite admits members by name, and takes them out again.
//
// An invitation is a bootstrap token that is good for one named cluster, once.
// [Create] and [CreateAll] make invitations, with the agents' rights. Their tokens
// are in tokens.InvitedGroup, which may post CSRs and which Karmada does not
// approve, so an [Approver] must run for them to be of use. An invitation's name
// and its claims are a label and annotations on its Secret. The Approver can also
// decide the CSRs of plain tokens, in Karmada's place.
//
// [Fleet] says how each member is doing. [Remove] shuts members out, and [Prune] clears up after those that have left.
package invite
