package workflow

import (
	"context"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
)

// Journal notes the objects that a run creates, so that the run can be undone.
// Its zero value is ready to use. One journal may follow several runs, also on
// several clusters.
type Journal struct{ notes apply.Journal }

// Track has the run note in journal what it creates. That includes the runs
// nested in a [Func], and the objects that a Func records as [Created]. A nested
// run with Track(nil) is left out.
func Track(journal *Journal) Option {
	return func(o *options) {
		o.tracks, o.journal = true, nil
		if journal != nil {
			o.journal = &journal.notes
		}
	}
}

// Undo deletes the objects that the tracked runs created, last first, and nothing
// that was there before. It does not revert updates or bring back what was
// deleted. Namespaces stay, and so does an object that someone has replaced since.
//
// It stops at the first failure, and may be called again. After a cancelled run,
// give it a new context, as from context.WithoutCancel. Of the options, [DryRun],
// [RetryFor] and [OnProgress] have an effect.
func (j *Journal) Undo(ctx context.Context, opts ...Option) (Report, error) {
	o := newOptions(opts)
	report := Report{DryRun: o.dryRun, Entries: []Entry{}}
	task, err := j.notes.Undo(o.context(ctx), o.dryRun, func(result apply.Result, total int) {
		entry := entryOf(result)
		report.Entries = append(report.Entries, entry)
		if o.progress != nil {
			o.progress(Progress{Task: entry.Task, Entry: &entry, Done: len(report.Entries), Total: total})
		}
	})
	if err != nil {
		return report, taskError(task, public(err))
	}
	return report, nil
}
