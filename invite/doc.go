// Package invite admits members by name.
//
// An invitation is a bootstrap token that is good for one named cluster, once.
// [Create] and [CreateAll] make invitations, with the agents' rights. Their tokens
// are in tokens.InvitedGroup, which may post CSRs and which Karmada does not
// approve, so an [Approver] must run for them to be of use. An invitation's name
// and its claims are a label and annotations on its Secret. The Approver can also
// decide the CSRs of plain tokens, in Karmada's place.
//
// The fleet package lists members, and takes them out again.
package invite
