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
// Of the first group, a key, label or annotation that is taken out of the declaration
// stays; delete it in an [ObjectWithRule]. Another roleRef, or another type of Secret,
// recreates the object. An aggregated role's rules are left to its controller.
//
// # Server-side apply
//
// It takes over the declared fields, and a field goes only if no other writer has set it too.
//
//   - Go cannot tell a zero value from an unset field. So false, 0 and "" in a built-in
//     kind are not declared, unless the field is a pointer.
//   - Leave out a field that a controller owns, such as replicas under an autoscaler,
//     or every run puts it back. The status is never written.
//   - An immutable field, or one that a CRD's schema lacks, fails the run. So does another
//     writer's field that excludes yours, as a variable's valueFrom excludes its value.
//   - A dry run has the server validate each write. For a caller that may only read, and on
//     a fake, the diff is an estimate. A diff shows only numbers, booleans and images.
//   - fake.NewSimpleClientset and the dynamic fake do not track who wrote a field, so it
//     stays there. fake.NewClientset and controller-runtime's fake do.
//
// A custom resource is retried until a CRD that the workflow declares is served.
//
// # Whose an object is
//
// An object that a run creates gets [ManagedLabel], and [OwnerLabel] if the run
// has an [Owner]. One that it finds or repairs gets neither, so [Remove] leaves it.
// An RBAC object annotated rbac.authorization.kubernetes.io/autoupdate: "false"
// belongs to an admin, and is reported as [Kept]. To take back only what one run
// created, give it a [Journal].
//
// An installer that starts to name an owner no longer owns what it made before; label
// those objects to hand them over. A finalizer on a kind of the first group fails a
// removal, since a binding or a token goes on granting until it is gone.
//
// # Requests
//
// The engine works on client-go's and controller-runtime's fake clients too.
// It retries conflicts, throttling and transient errors within the
// limit of [RetryFor], returns a 403 at once, and never waits for a workload.
//
// With nothing to change, an object costs one read at most. A dynamic or controller-runtime
// client waits out one Retry-After before the engine can stop it. A panic in a rule, a step
// or a progress callback reaches the goroutine that called [Run].
package workflow
