package testutil

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"testing"
)

// Process is a program that runs until it is stopped, or the tests end in any way.
type Process struct {
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

// StartProcess runs a program until the end of the test.
func StartProcess(t testing.TB, path string, args ...string) *Process {
	t.Helper()
	p := Must(startProcess(t.TempDir(), nil, path, args...))(t)
	t.Cleanup(p.Stop)
	return p
}

func startProcess(dir string, env []string, path string, args ...string) (*Process, error) {
	p := &Process{cmd: exec.Command(path, args...), log: filepath.Join(dir, filepath.Base(path)+".log"), exited: make(chan struct{})} //nolint:noctx // Stop ends it.
	log, err := os.Create(p.log)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.Env = log, log, append(os.Environ(), env...)
	dieWithParent(p.cmd)

	started := make(chan error)
	go func() {
		// The signal for a parent's death follows the thread, not the process.
		runtime.LockOSThread()
		defer close(p.exited)
		err := p.cmd.Start()
		if started <- err; err == nil {
			_ = p.cmd.Wait()
		}
	}()
	return p, <-started
}

// Stop kills the program and waits for it to go.
func (p *Process) Stop() {
	if p != nil {
		_ = p.cmd.Process.Kill()
		<-p.exited
	}
}

// Interrupt sends what Ctrl-C does, and returns the exit code.
func (p *Process) Interrupt() int {
	_ = p.cmd.Process.Signal(os.Interrupt)
	<-p.exited
	return p.cmd.ProcessState.ExitCode()
}

// Output returns the end of what the program has printed.
func (p *Process) Output() string {
	out := p.Log()
	return out[max(0, len(out)-8000):]
}

// Log returns all that the program has printed.
func (p *Process) Log() string {
	out, _ := os.ReadFile(p.log)
	return string(out)
}

var crash = regexp.MustCompile(`(?m)^(fatal error|panic): (.*\n){1,60}`)

func (p *Process) died() error {
	select {
	case <-p.exited:
		// The cause of a crash comes before the stacks of all goroutines.
		return fmt.Errorf("%s ended with %s:\n%s", p.cmd.Path, p.cmd.ProcessState, cmp.Or(crash.FindString(p.Log()), p.Output()))
	default:
		return nil
	}
}

// FreeAddress returns a loopback address on which nothing listens.
func FreeAddress(t testing.TB) string {
	listener := Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	defer listener.Close()
	// The side that closes first leaves the port in TIME_WAIT. For a minute the kernel then
	// gives it to no other test, while a server that names it can still listen there.
	client := Must(new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String()))(t)
	defer client.Close()
	Must(listener.Accept())(t).Close()
	return listener.Addr().String()
}

// PID returns the process's ID, for a benchmark that reads its memory.
func (p *Process) PID() int { return p.cmd.Process.Pid }
