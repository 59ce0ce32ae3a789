package input

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/kubeconfig"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/textfile"
)

const sample = `current-context: c
clusters: [{name: c, cluster: {server: "https://127.0.0.1:1", %s}}]
contexts: [{name: c, context: {cluster: c, user: c}}]
users: [{name: c, user: {%s}}]
`

func TestABlockedReadEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	r, w := io.Pipe()
	defer io.Closer(w).Close()
	go func() {
		_, _ = io.WriteString(w, "so far")
		cancel()
	}()
	if _, err := textfile.ReadAll(Interruptible(ctx, r), 1); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	text := strings.Repeat("long ", 100_000)
	if got, err := textfile.ReadAll(Interruptible(t.Context(), strings.NewReader(text)), 1); err != nil || string(got) != text {
		t.Fatalf("got %d bytes and %v", len(got), err)
	}
}

func TestTheLimitHoldsForTheFilesThatAKubeconfigNames(t *testing.T) {
	large := filepath.Join(t.TempDir(), "large")
	if err := os.WriteFile(large, make([]byte, 1<<20+1), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{large, "/dev/zero"} {
		if _, err := os.Stat(path); err != nil {
			continue
		}
		for _, fields := range [][2]string{
			{"certificate-authority: '" + path + "'", ""}, {"", "client-certificate: '" + path + "'"}, {"", "client-key: '" + path + "'"}, {"", "tokenFile: '" + path + "'"},
			{"", "auth-provider: {name: oidc, config: {idp-certificate-authority: '" + path + "'}}"},
		} {
			config, err := kubeconfig.Parse(fmt.Appendf(nil, sample, fields[0], fields[1]))
			if err == nil {
				err = ReadKubeconfigFiles(config, "")
			}
			if err == nil || !strings.Contains(err.Error(), path+": larger than the limit of 1 MiB") {
				t.Errorf("%s: got %v", fields, err)
			}
		}
	}
}
