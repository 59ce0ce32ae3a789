package workflow

import (
	"fmt"
	"slices"
	"strings"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
)

// Action is what happened to an object, or in a dry run what would.
type Action string

// The actions of a report.
const (
	Created   Action = "created"
	Updated   Action = "updated"
	Recreated Action = "recreated" // deleted and created, to change an immutable field
	Unchanged Action = "unchanged" // already as wanted; for a removal, already absent
	Deleted   Action = "deleted"
	Kept      Action = "kept" // left alone on purpose; the entry's note says why
)

// Ref names an object, or with no Name a collection. The core group is "".
type Ref struct {
	Group     string `json:"group"`
	Resource  string `json:"resource"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// String returns the kind, then the name after its namespace if it has one. Like the
// other String methods here, it escapes the characters that are not printable.
func (r Ref) String() string { return redact.Line(apply.Ref(r).String()) }

// Entry is what a task did to one object.
type Entry struct {
	Task string `json:"task"`
	Ref
	Action Action `json:"action"`
	// Diff has one line for each thing removed (-), added (+) or changed (~) in
	// an existing object. It never holds a Secret's values.
	Diff []string `json:"diff,omitempty"`
	Note string   `json:"note,omitempty"`
}

func entryOf(r apply.Result) Entry {
	return Entry{Task: r.Task, Ref: Ref(r.Ref), Action: Action(r.Action), Diff: r.Diff, Note: r.Note}
}

// Changed reports whether the object was written.
func (e Entry) Changed() bool { return e.Action != Unchanged && e.Action != Kept }

// String returns the object, the action and the note on one line, and the diff below.
func (e Entry) String() string {
	line := e.Ref.String() + " " + string(e.Action)
	if e.Note != "" {
		line += " (" + e.Note + ")"
	}
	line = redact.Line(line)
	for _, change := range e.Diff {
		line += "\n    " + redact.Line(change)
	}
	return line
}

// Report is the outcome of a run, as far as it got. Its order follows the
// declarations, whatever the concurrency.
type Report struct {
	DryRun  bool    `json:"dryRun"`
	Entries []Entry `json:"entries"`
	// Skipped names the tasks that had nothing to remove or render.
	Skipped []string `json:"skipped,omitempty"`
	// Warnings are for the person who asked for the run.
	Warnings []string `json:"warnings,omitempty"`
}

// Changed reports whether any object was written, or in a dry run would be.
func (r Report) Changed() bool { return slices.ContainsFunc(r.Entries, Entry.Changed) }

// String returns the entries, the skipped tasks and the warnings, a line each.
func (r Report) String() string {
	var b strings.Builder
	for _, e := range r.Entries {
		fmt.Fprintln(&b, e)
	}
	for _, name := range r.Skipped {
		fmt.Fprintf(&b, "task %s skipped\n", name)
	}
	for _, w := range r.Warnings {
		fmt.Fprintln(&b, "warning:", redact.Lines(w))
	}
	if r.DryRun {
		fmt.Fprintln(&b, "dry run: nothing was written")
	}
	return b.String()
}
