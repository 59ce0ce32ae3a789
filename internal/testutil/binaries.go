// Package testutil holds what the tests share: strict fake clientsets, a real
// control plane on loopback, and a member that registers as karmadactl does.
//
// It imports nothing of the library, so it is an independent witness.
//
// Tests are bound by CPU. A real control plane costs about four CPU-seconds to start, 2.5 ms
// a request, and 2% of a core while idle. So take the first of these that will do:
//
//   - bootstraptest.New, for all but what only a real server does.
//   - [Shared], for a bare, real control plane. A package starts at most two.
//   - [SharedWith], for other flags or controllers, or for a member cluster.
//   - [Start], for a test that changes the PKI or built-in objects, or installs a CRD.
//
// A test that needs no other program is a unit test, which `make test`, `make test-race` and
// `make test-newest` run. Any other runs in `make test`. A call on its first line changes that:
//
//   - [Slow]: it is no unit test, although it runs in memory.
//   - [Concurrent]: `make test-race` runs it too.
//   - [Versioned]: `make test-oldest` runs it too.
//   - [Long]: only `make test-long` runs it, or go test with LONG_TESTS=true. Its name starts with TestLong.
package testutil

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// Binary returns the path of a program, from $KUBEBUILDER_ASSETS or else $PATH.
// If there is none it skips the test, or in CI fails it. Under -short it always
// skips, so that the unit tests need nothing but Go.
func Binary(t testing.TB, name string) string {
	t.Helper()
	Slow(t)
	if dir := os.Getenv("KUBEBUILDER_ASSETS"); dir != "" {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path
		}
	}
	path, err := exec.LookPath(name)
	if err != nil {
		reason := name + " is in neither $KUBEBUILDER_ASSETS nor $PATH; `make test` installs it"
		if os.Getenv("CI") != "" {
			t.Fatal(reason)
		}
		announceSkip(reason)
		t.Skip(reason)
	}
	return path
}

// marks holds the names of the tests that run although the flag -short is given.
var marks sync.Map

// Real reports whether t may use other programs, or much time. Under -short it may only if it is marked.
func Real(t testing.TB) bool {
	_, marked := inherited(&marks, "", t)
	return marked || !testing.Short()
}

// Slow skips a test that is not [Real].
func Slow(t testing.TB) {
	t.Helper()
	if !Real(t) {
		t.Skip("not a unit test")
	}
}

// Concurrent marks a test, with its subtests, as one that `make test-race` runs beside the unit tests.
func Concurrent(t testing.TB) { mark(t, "concurrent") }

// Versioned marks a test, with its subtests, as one that `make test-oldest` runs.
func Versioned(t testing.TB) { mark(t, "versioned") }

func mark(t testing.TB, kind string) {
	if os.Getenv("MARKED_TESTS") == kind {
		marks.Store(t.Name(), true)
	}
}

// Long skips a release, large-fleet or exhaustive test, except in `make test-long`, which finds it by its name.
func Long(t testing.TB) {
	t.Helper()
	if !strings.HasPrefix(t.Name(), "TestLong") {
		t.Fatal("the name of a long test must start with TestLong")
	}
	if os.Getenv("LONG_TESTS") == "" {
		t.Skip("`make test-long` runs this")
	}
}

var announced sync.Once

// announceSkip writes to the stderr of `go test` itself, which shows nothing that
// a passing package prints. A file there is left alone: its offset is not ours.
func announceSkip(reason string) {
	announced.Do(func() {
		if testing.Verbose() {
			return
		}
		for _, path := range []string{fmt.Sprintf("/proc/%d/fd/2", os.Getppid()), "/dev/tty"} {
			if info, err := os.Stat(path); err != nil || info.Mode().IsRegular() {
				continue
			}
			if out, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil {
				dir, _ := os.Getwd()
				fmt.Fprintf(out, "SKIP\t%s: tests on a real control plane, since %s\n", filepath.Base(dir), reason)
				out.Close()
				return
			}
		}
	})
}

var (
	buildMu  sync.Mutex
	buildDir string
	built    = map[string]string{}
)

// Build compiles a main package of this module, once, and returns the program's
// path. The calling package needs Main, which deletes it.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	Slow(t)
	buildMu.Lock()
	defer buildMu.Unlock()
	if buildDir == "" {
		buildDir = Must(os.MkdirTemp("", "programs-"))(t) //nolint:usetesting // It outlives the test.
	}
	if built[pkg] == "" {
		path := filepath.Join(buildDir, filepath.Base(pkg))
		// Unlike `go build`, `go run` keeps the linked program in the build cache, for other packages and later runs.
		Run(t, "", "go", "run", `-exec=sh -c 'cp "$0" "$1"'`, pkg, path)
		built[pkg] = path
	}
	return built[pkg]
}
