package doctor

import (
	"errors"
	"fmt"
	"strings"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
)

// Status is the outcome of a finding.
type Status string

// The statuses. Only Fail means that something does not work, or is unsafe.
const (
	OK      Status = "ok"
	Warn    Status = "warn"
	Fail    Status = "fail"
	Unknown Status = "unknown" // the check could not be made; the cause says why
)

// Finding is one thing that a check saw.
type Finding struct {
	// Check is a stable name, such as "endpoint". A check can have several findings.
	Check  string `json:"check"`
	Status Status `json:"status"`
	// Cluster is the member that the finding is about, if there is one.
	Cluster string `json:"cluster,omitempty"`
	Cause   string `json:"cause"`
	// Fix names the command or flag that cures it.
	Fix string `json:"fix,omitempty"`

	// unanswered marks an Unknown that asking again may clear up.
	unanswered bool
	// alone marks a wrong kubeconfig, with which the other findings would mislead.
	alone bool
}

func isUnanswered(f Finding) bool { return f.unanswered }

// Report holds the findings of one pass, in a fixed order of checks.
type Report struct {
	Findings []Finding `json:"findings"`
}

// Count returns the number of findings with the status.
func (r Report) Count(status Status) int {
	n := 0
	for _, f := range r.Findings {
		if f.Status == status {
			n++
		}
	}
	return n
}

// Healthy reports whether no check failed.
func (r Report) Healthy() bool { return r.Count(Fail) == 0 }

// String returns the findings for a terminal, and their totals. Those that share a fix stand together, above it.
func (r Report) String() string {
	var b strings.Builder
	printed := map[string]bool{}
	for i, first := range r.Findings {
		if printed[first.Fix] {
			continue
		}
		for j, f := range r.Findings {
			if i == j || f.Fix != "" && f.Fix == first.Fix {
				fmt.Fprintf(&b, "%-7s  %-12s  %s\n", f.Status, f.Check, f.Cause)
			}
		}
		if first.Fix != "" {
			printed[first.Fix] = true
			fmt.Fprintf(&b, "%23sfix: %s\n", "", first.Fix)
		}
	}
	fmt.Fprintf(&b, "\n%d fail, %d warn, %d unknown, %d ok\n", r.Count(Fail), r.Count(Warn), r.Count(Unknown), r.Count(OK))
	return b.String()
}

// findings collects what one check sees.
type findings []Finding

// add takes the arguments of fmt.Sprintf.
func (f *findings) add(status Status, fix, format string, args ...any) {
	*f = append(*f, Finding{Status: status, Cause: plain(fmt.Sprintf(format, args...)), Fix: plain(fix)})
}

func (f *findings) fail(fix, format string, args ...any) { f.add(Fail, fix, format, args...) }
func (f *findings) warn(fix, format string, args ...any) { f.add(Warn, fix, format, args...) }

// failAlone adds a failure that will be the only one in the report.
func (f *findings) failAlone(fix, format string, args ...any) {
	f.fail(fix, format, args...)
	(*f)[len(*f)-1].alone = true
}

// about says that these findings are about a member.
func (f findings) about(cluster string) findings {
	for i := range f {
		f[i].Cluster = cluster
	}
	return f
}

// plain makes one printable line of text that may quote a server.
func plain(text string) string {
	return redact.Line(strings.Join(strings.Fields(text), " "))
}

// ok records that all is well, unless the check has found something.
func (f *findings) ok(format string, args ...any) {
	if len(*f) == 0 {
		f.add(OK, "", format, args...)
	}
}

// skipped is the error of a check that has nothing to go on, for a reason that another check reports.
type skipped string

func (s skipped) Error() string { return string(s) }

func (f *findings) couldNotCheck(err error) {
	f.add(Unknown, "", "could not check: %v", err)
	(*f)[len(*f)-1].unanswered = !errors.As(err, new(skipped))
}

const (
	runInit    = "karmada-bootstrap init"
	renewAgent = "karmada-bootstrap member renew"
)
