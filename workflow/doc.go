// Package workflow runs tasks against a Kubernetes API server. It knows nothing
// of Karmada.
//
// A [Task] is an immutable value with a name, and a workflow is a slice of
// them. [Objects] declares objects, once: [Run] applies them, [Remove] deletes
// them, [Render] prints them and [Permissions] says what a caller needs to do
// so. [Func] makes a task of a check, a wait or a step of your own.
//
// # What a run does to an object
//
// It writes only where the meaning differs. Rules and subjects become exactly
// the declared ones, in any order. Other people's labels, annotations, owners
// and data keys stay. An object that it creates gets [ManagedLabel]; one that
// it finds or repairs does not, so [Remove] leaves that one to its owner. An
// RBAC object annotated rbac.authorization.kubernetes.io/autoupdate: "false"
// belongs to an admin, and is reported as [Kept].
//
// The engine uses typed get, list, create, update and delete, so it works the
// same on client-go's fake clientsets. It retries conflicts, throttling and
// passing server faults for some seconds, returns a 403 at once, and never
// waits for a controller.
package workflow
