package testutil_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

func TestAKilledTestLeavesNoProcess(t *testing.T) {
	const marker = "KILLED_TEST"
	if os.Getenv(marker) != "" {
		tu.Start(t, tu.Options{NotKarmada: true})
		tu.Check(t, syscall.Kill(os.Getpid(), syscall.SIGKILL))
	}
	tu.Shared(t) // For its skip.
	dir := t.TempDir()
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name())
	child.Env = append(os.Environ(), marker+"=1", "TMPDIR="+dir)
	tu.Fails(t, child.Run(), "killed")
	tu.Equal(t, len(tu.Must(filepath.Glob(filepath.Join(dir, "*", "*.log")))(t)), 3)

	tu.Eventually(t, func() error {
		for _, path := range tu.Must(filepath.Glob("/proc/[0-9]*/cmdline"))(t) {
			if line, _ := os.ReadFile(path); bytes.Contains(line, []byte(dir)) {
				return fmt.Errorf("still running: %s", line)
			}
		}
		return nil
	})
}
