// Package workflow runs tasks against a Kubernetes API server. It knows nothing
// of Karmada.
//
// A [Task] is an immutable value with a name, and a workflow is a slice of them.
// Making a task does nothing on any server. [Objects] declares objects of any
// kind, once: [Run] applies them, [Remove] deletes them, [Render] prints them and
// [Permissions] says what a caller needs to do so. [Func] makes a task of a
// check, a wait or a step of your own, and [Computed] of objects that depend on
// what the server holds.
//
// # What a run does to an object
//
// It writes only where the meaning differs. The server's defaults, and other
// writers' labels, annotations, owners and fields, are no difference and stay.
//
// Namespaces, ConfigMaps, Secrets, ServiceAccounts, roles, validating admission
// policies and their bindings are stored with nothing but the labels below. Their
// rules, subjects and policy specs become exactly the declared ones, and keys of
// data are only ever added or changed. An object of any other kind is written with
// server-side apply, so a field that is taken out of the declaration is taken
// off the object.
//
// # Whose an object is
//
// An object that a run creates gets [ManagedLabel], and [OwnerLabel] if the run
// has an [Owner]. One that it finds or repairs gets neither, so [Remove] leaves it.
// An RBAC object annotated rbac.authorization.kubernetes.io/autoupdate: "false"
// belongs to an admin, and is reported as [Kept]. To take back only what one run
// created, give it a [Journal].
//
// # Requests
//
// The engine works on client-go's and controller-runtime's fake clients too.
// It retries conflicts, throttling and transient errors within the
// limit of [RetryFor], returns a 403 at once, and never waits for a workload.
package workflow
