package main

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// runner runs a workflow for a command, and shows its progress and its report.
type runner struct {
	cmd    *cobra.Command
	format format
	dryRun bool
	// reportToStderr leaves standard output to a token or a command line.
	reportToStderr bool
	// drawn is when the progress line was last drawn.
	drawn time.Time
}

func runnerFlags(cmd *cobra.Command) *runner {
	r := &runner{cmd: cmd}
	formatFlag(cmd, &r.format)
	cmd.Flags().BoolVar(&r.dryRun, "dry-run", false, "report what would change, and write nothing")
	return r
}

// quietRunner is for a command whose output is a token or a command line.
func quietRunner(cmd *cobra.Command) *runner { return &runner{cmd: cmd, reportToStderr: true} }

func (r *runner) run(client kubernetes.Interface, tasks []workflow.Task, opts ...workflow.Option) error {
	return r.finish(workflow.Run(r.cmd.Context(), client, tasks, r.options(opts...)...))
}

// runOn runs a task on the Karmada control plane that c names.
func (r *runner) runOn(c *connection, task workflow.Task, opts ...workflow.Option) error {
	client, err := c.client()
	if err != nil {
		return err
	}
	return r.run(client, c.guarded(task), opts...)
}

// options adds --dry-run to opts, and on a terminal the progress line.
func (r *runner) options(opts ...workflow.Option) []workflow.Option {
	if r.dryRun {
		opts = append(opts, workflow.DryRun())
	}
	stderr := r.cmd.ErrOrStderr()
	if plugin, ok := stderr.(renaming); ok {
		stderr = plugin.Writer
	}
	if file, ok := stderr.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		opts = append(opts, workflow.OnProgress(r.showProgress))
	}
	return opts
}

// finish prints the outcome of a run, and returns its error.
func (r *runner) finish(report workflow.Report, err error) error {
	return cmp.Or(err, r.print(report, err == nil))
}

// print lists what is unchanged, or already absent, only under -o wide.
func (r *runner) print(report workflow.Report, withTotals bool) error {
	r.clearProgress()
	out := r.cmd.OutOrStdout()
	if r.reportToStderr {
		out = r.cmd.ErrOrStderr()
	}
	if r.format.isData() {
		return printData(out, r.format, report)
	}
	var text bytes.Buffer
	for _, e := range report.Entries {
		if r.format == wideFormat {
			fmt.Fprintln(&text, e)
		} else if e.Action != workflow.Unchanged {
			fmt.Fprintln(&text, brief(e))
		}
	}
	if withTotals {
		fmt.Fprintln(&text, r.totals(report))
	}
	_, err := text.WriteTo(out)
	warn(r.cmd, report.Warnings...)
	return err
}

// bookkeeping matches the changes to our own records, and to signatures that the server makes again.
var bookkeeping = regexp.MustCompile(`^. (annotations\[karmada-bootstrap/(choice|default-)|data\[(revision\.|removing\]|previous-|jws-kubeconfig-)|allow match on removed-agents\.)`)

// brief returns an entry without its bookkeeping, which -o wide shows.
func brief(e workflow.Entry) workflow.Entry {
	e.Diff = slices.DeleteFunc(slices.Clone(e.Diff), bookkeeping.MatchString)
	return e
}

// removals are the commands for which "unchanged" means that an object was already absent.
var removals = []string{"remove", "prune", "delete", "leave"}

// totals is the last line of a text report.
func (r *runner) totals(report workflow.Report) string {
	counts := map[workflow.Action]int{}
	for _, e := range report.Entries {
		counts[e.Action]++
	}
	if slices.Contains(removals, r.cmd.Name()) {
		delete(counts, workflow.Unchanged)
	}
	var parts []string
	for _, action := range []workflow.Action{workflow.Created, workflow.Updated, workflow.Recreated, workflow.Deleted, workflow.Kept, workflow.Unchanged} {
		if counts[action] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[action], action))
		}
	}
	line := cmp.Or(strings.Join(parts, ", "), "nothing to do")
	if report.DryRun {
		line += " (dry run: nothing was written)"
	}
	return line
}

const eraseLine = "\r\x1b[K"

// showProgress keeps one line of a terminal up to date.
func (r *runner) showProgress(p workflow.Progress) {
	if p.Entry != nil && time.Since(r.drawn) < 100*time.Millisecond {
		return
	}
	r.drawn = time.Now()
	done := " ..."
	if p.Total > 0 {
		done = fmt.Sprintf(": %d of %d objects", p.Done, p.Total)
	}
	r.cmd.PrintErr(eraseLine + redact.Line(p.Task) + done)
}

func (r *runner) clearProgress() {
	if !r.drawn.IsZero() {
		r.cmd.PrintErr(eraseLine)
	}
}
