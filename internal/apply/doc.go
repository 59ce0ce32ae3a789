// Package apply is the engine behind the workflow package. It turns objects into
// declarations, works out what should change on the server, and writes it.
//
// There are two sorts of kind. The ten that a bootstrap is made of are compared by
// what they mean (meaning.go), and written with create and update. Every other kind
// is written with server-side apply (serverside.go).
package apply
