package main

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

func TestAnInterruptEndsTheReadOfAnyFile(t *testing.T) {
	for _, line := range []string{
		"init --kubeconfig", "init --agent-rules", "render --endpoint a.example --ca-file", "agent add --from-file", "manifests render -f",
		"member deploy --from-file", "member renew --ca-file", "join a.example --token abcdef.0123456789abcdef --cluster-name a --output-file - --ca-file",
	} {
		t.Run(line, func(t *testing.T) {
			pipe := filepath.Join(t.TempDir(), "pipe")
			tu.Check(t, syscall.Mkfifo(pipe, 0o600))
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			go func() {
				// This returns once the command has opened the other end.
				if writer, err := os.OpenFile(pipe, os.O_WRONLY, 0); err == nil {
					interrupt()
					context.AfterFunc(t.Context(), func() { _ = writer.Close() })
				}
			}()
			var stderr strings.Builder
			tu.Equal(t, run(ctx, append(strings.Fields(line), pipe), nil, io.Discard, &stderr), exitFailure)
			tu.Contains(t, stderr.String(), "canceled")
		})
	}
}
