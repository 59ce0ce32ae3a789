package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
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
	format *format
	dryRun bool
	// reportToStderr leaves standard output to a token or a command line.
	reportToStderr bool
	more           []workflow.Option
}

func runnerFlags(cmd *cobra.Command) *runner {
	r := &runner{cmd: cmd, format: formatFlag(cmd)}
	cmd.Flags().BoolVar(&r.dryRun, "dry-run", false, "report what would change, and write nothing")
	return r
}

// quietRunner is for a command whose output is a token or a command line.
func quietRunner(cmd *cobra.Command) *runner {
	f := textFormat
	return &runner{cmd: cmd, format: &f, reportToStderr: true}
}

func (r *runner) run(client kubernetes.Interface, tasks []workflow.Task) error {
	return r.call(func(opts ...workflow.Option) (workflow.Report, error) {
		return workflow.Run(r.cmd.Context(), client, tasks, opts...)
	})
}

// runOn runs tasks on the Karmada control plane that c names.
func (r *runner) runOn(c *connection, tasks ...workflow.Task) error {
	client, err := c.client()
	if err != nil {
		return err
	}
	return r.run(client, c.guarded(tasks...))
}

func (r *runner) call(fn func(...workflow.Option) (workflow.Report, error)) error {
	opts := r.more
	if r.dryRun {
		opts = append(opts, workflow.DryRun())
	}
	bar := progressBar{out: r.cmd.ErrOrStderr()}
	if file, ok := bar.out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		opts = append(opts, workflow.OnProgress(bar.show))
	}
	report, err := fn(opts...)
	bar.clear()
	return cmp.Or(err, r.print(report, err == nil))
}

// longReport is the length from which a text report leaves out unchanged objects.
const longReport = 50

func (r *runner) print(report workflow.Report, withTotals bool) error {
	out := r.cmd.OutOrStdout()
	if r.reportToStderr {
		out = r.cmd.ErrOrStderr()
	}
	if *r.format == jsonFormat {
		return printJSON(out, report)
	}
	var text strings.Builder
	counts := map[workflow.Action]int{}
	for _, e := range report.Entries {
		if counts[e.Action]++; e.Action != workflow.Unchanged || len(report.Entries) < longReport {
			fmt.Fprintln(&text, e)
		}
	}
	var totals []string
	for _, action := range []workflow.Action{workflow.Created, workflow.Updated, workflow.Recreated, workflow.Deleted, workflow.Kept, workflow.Unchanged} {
		if counts[action] > 0 {
			totals = append(totals, fmt.Sprintf("%d %s", counts[action], action))
		}
	}
	summary := cmp.Or(strings.Join(totals, ", "), "nothing to do")
	if report.DryRun {
		summary += " (dry run: nothing was written)"
	}
	if withTotals {
		fmt.Fprintln(&text, summary)
	}
	_, err := io.WriteString(out, text.String())
	for _, warning := range report.Warnings {
		fmt.Fprintln(r.cmd.ErrOrStderr(), "warning:", redact.Lines(warning))
	}
	return err
}

// progressBar keeps one line of a terminal up to date.
type progressBar struct {
	out   io.Writer
	drawn time.Time
}

const eraseLine = "\r\x1b[K"

func (b *progressBar) show(p workflow.Progress) {
	if p.Entry != nil && time.Since(b.drawn) < 100*time.Millisecond {
		return
	}
	b.drawn = time.Now()
	if p.Total == 0 {
		fmt.Fprintf(b.out, "%s%s ...", eraseLine, redact.Line(p.Task))
		return
	}
	fmt.Fprintf(b.out, "%s%s: %d of %d objects", eraseLine, redact.Line(p.Task), p.Done, p.Total)
}

func (b *progressBar) clear() {
	if !b.drawn.IsZero() {
		fmt.Fprint(b.out, eraseLine)
	}
}
