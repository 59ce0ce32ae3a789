// Package testutil holds what the tests share: strict fake clientsets, a real
// control plane on loopback, and a member that registers as karmadactl does.
//
// It imports nothing of the library, so it is an independent witness.
package testutil

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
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

// Slow skips a test that needs another program or the network, under -short.
func Slow(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("not a unit test")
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
	buildDir string
	built    = map[string]string{}
)

// Build compiles a main package of this module, once, and returns the program's
// path. The calling package needs Main, which deletes it.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	Slow(t)
	if buildDir == "" {
		buildDir = Must(os.MkdirTemp("", "programs-"))(t) //nolint:usetesting // It outlives the test.
	}
	if built[pkg] == "" {
		path := filepath.Join(buildDir, filepath.Base(pkg))
		Run(t, "", "go", "build", "-o", path, pkg)
		built[pkg] = path
	}
	return built[pkg]
}
