package workflow

import (
	"context"
	"time"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
)

// defaultConcurrency keeps an API server busy without crowding out its other clients.
const defaultConcurrency = 16

// Option changes how a workflow is run.
type Option func(*options)

type options struct {
	dryRun, all bool
	// preview is true for a nested run that stays out of its parent's report.
	preview     bool
	skip        []string
	progress    func(Progress)
	concurrency int
	// owner and retryFor are nil unless they were chosen.
	owner    *string
	retryFor *time.Duration
	// journal counts only if tracks is true, and may be nil even then.
	journal *apply.Journal
	tracks  bool
}

func newOptions(opts []Option) options { return options{concurrency: defaultConcurrency}.with(opts) }

func (o options) with(opts []Option) options {
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	return o
}

// context returns ctx with the options that must also hold for a Func's own calls.
func (o options) context(ctx context.Context) context.Context {
	if o.retryFor != nil {
		ctx = WithRetryFor(ctx, *o.retryFor)
	}
	if o.tracks {
		ctx = apply.WithJournal(ctx, o.journal)
	}
	return ctx
}

// DryRun reads, and reports what would change, but writes nothing.
func DryRun() Option { return func(o *options) { o.dryRun = true } }

// All makes [Remove] take the declared objects whoever made them. Namespaces still stay.
// In a run, it only reaches each [Func] as Step.All.
func All() Option { return func(o *options) { o.all = true } }

// Skip leaves out the tasks with these names. A name that no task has is an error.
func Skip(names ...string) Option {
	return func(o *options) { o.skip = append(o.skip, names...) }
}

// Owner names the installer, with a DNS label. The objects that the run creates
// get [OwnerLabel], and only those with the same name count as its own: it keeps
// its labels on no others, and [Remove] leaves them. Their declared content is
// still repaired. Runs with no name share one owner, which is also named "".
func Owner(name string) Option { return func(o *options) { o.owner = &name } }

// RetryFor bounds how long each request is retried after a conflict, throttling
// or a transient error. Zero switches retries off, as a unit test with a failing
// reactor wants. The default is about ten seconds, and up to 30 if the server is
// slow or sends Retry-After.
func RetryFor(limit time.Duration) Option { return func(o *options) { o.retryFor = &limit } }

// WithRetryFor is [RetryFor] for every call of this module that is given the
// returned context, including those that take no options.
func WithRetryFor(ctx context.Context, limit time.Duration) context.Context {
	return request.WithRetryLimit(ctx, limit)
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
