package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
)

// These need a process of their own, since only its standard streams raise SIGPIPE and only it can have a file size limit.
func TestJoinLosesNothingToAFailingOutput(t *testing.T) {
	cp := bootstraptest.NewServer()
	defer cp.Close()
	t.Setenv("KUBECONFIG", tu.File(t, "config", tu.Kubeconfig(t, cp.Config())))
	line := tu.Run(t, "", program(t), "init", "--print-register-command")
	tu.Run(t, "", program(t), "agent", "add", "a")
	line = program(t) + " join " + strings.Join(joinArgs(line), " ") + " --cluster-name a"
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	shell := func(script string) *exec.Cmd { return exec.CommandContext(t.Context(), "sh", "-c", script) }
	usable := func(pattern string) {
		t.Helper()
		paths := tu.Must(filepath.Glob(filepath.Join(dir, pattern)))(t)
		tu.Equal(t, len(paths), 1)
		tu.Must(tu.Must(join.ParseKubeconfig(tu.Must(os.ReadFile(paths[0]))(t)))(t).Verify(t.Context()))(t)
	}

	// A limit on the size of files fails a write as a full disk does.
	for script, want := range map[string]string{
		"ulimit -f 1; " + line + " --output-file " + dir + "/config": "file too large",
		line + " --output-file - >/dev/full":                         "no space left",
	} {
		output, _ := shell(script).CombinedOutput()
		tu.Contains(t, string(output), want)
	}
	tu.Equal(t, len(tu.Must(cp.CertificatesV1().CertificateSigningRequests().List(t.Context(), metav1.ListOptions{}))(t).Items), 0)
	tu.Equal(t, len(tu.Must(os.ReadDir(dir))(t)), 0)

	reader, closed, err := os.Pipe()
	tu.Check(t, err)
	defer closed.Close()
	tu.Check(t, reader.Close())
	for output, saved := range map[string]string{dir + "/config": "config", "-": "karmada-bootstrap-*/kubeconfig"} {
		cmd := shell(line + " --output-file " + output)
		cmd.Stdout, cmd.Stderr = closed, closed
		_ = cmd.Run()
		usable(saved)
	}
}
