// Package apply is the engine behind the workflow package. It turns objects into
// declarations, works out what should change on the server, and writes it.
//
// Planning needs no server: plan.go decides on one object and owner.go on its
// removal. run.go, survey.go, write.go and delete.go make the requests.
//
// There are three sorts of kind. The ten in typed.go are compared by what they
// mean. Every other built-in kind (builtin.go) and every custom kind (custom.go)
// is compared field by field (merge.go).
package apply
