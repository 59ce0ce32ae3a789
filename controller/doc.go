// Package controller keeps Karmada control planes ready for pull-mode members.
//
// For each control plane it repairs the objects of bootstrap.Tasks as soon as
// they change, approves invitations, records the certificates that it sees
// issued, and deletes expired tokens. It follows the choices that the control
// plane has recorded, except for those that it is itself given. While nothing
// changes, it only keeps its watches open between one resync and the next.
// With [Controller.Members] it also keeps the clusters that Member resources declare enrolled.
//
// A program with a controller-runtime manager adds it in one call:
//
//	err := controller.Controller{Operator: true}.SetupWithManager(mgr)
//
// Any other calls [Controller.Run], which brings its own manager.
package controller
