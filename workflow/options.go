package workflow

// defaultConcurrency keeps an API server busy without crowding out its other clients.
const defaultConcurrency = 16

// Option changes how a workflow is run.
type Option func(*options)

type options struct {
	dryRun, all bool
	skip        []string
	progress    func(Progress)
	concurrency int
}

// DryRun reads, and reports what would change, but writes nothing.
func DryRun() Option { return func(o *options) { o.dryRun = true } }

// All makes [Remove] take the declared objects whoever made them. Namespaces still stay.
func All() Option { return func(o *options) { o.all = true } }

// Skip leaves out the tasks with these names. A name that no task has is an error.
func Skip(names ...string) Option {
	return func(o *options) { o.skip = append(o.skip, names...) }
}

// Concurrency bounds the requests in flight within one task; the default is 16.
// Tasks always run one after another.
func Concurrency(n int) Option { return func(o *options) { o.concurrency = n } }

// OnProgress has fn called as each task starts and as each object is done.
// Calls never overlap, and the run waits for them.
func OnProgress(fn func(Progress)) Option { return func(o *options) { o.progress = fn } }

// Progress is one event of a run.
type Progress struct {
	Task string
	// Entry is the object just done, or nil when the task starts.
	Entry *Entry
	// Done and Total count the task's objects. For a [Func], Total grows as it goes.
	Done, Total int
}
