package testutil

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// RealAgent runs karmada-agent from $KARMADA_BIN, and keeps what it logs.
type RealAgent struct {
	path, dir string
	mu        sync.Mutex
	runs      []*Process
}

// NewRealAgent skips the test if there is no such program.
func NewRealAgent(t testing.TB) *RealAgent {
	return &RealAgent{path: KarmadaProgram(t, "agent"), dir: t.TempDir()}
}

// Run is a [Program]. It changes only what a pod would provide: where the files
// are, the ServiceAccount's token, and the addresses on which it would listen.
func (r *RealAgent) Run(ctx context.Context, container Container) error {
	dir, err := os.MkdirTemp(r.dir, "pod-")
	if err != nil {
		return err
	}
	container.Files["/serviceaccount"], err = container.kubeconfig(ctx)
	if err != nil {
		return err
	}
	args := append(slices.Clone(container.Args), "--kubeconfig=/serviceaccount", "--metrics-bind-address=0", "--health-probe-bind-address=0")
	for path, content := range container.Files {
		local := filepath.Join(dir, filepath.Base(path))
		if err := os.WriteFile(local, content, 0o600); err != nil {
			return err
		}
		for i, arg := range args {
			if flag, ok := strings.CutSuffix(arg, "="+path); ok {
				args[i] = flag + "=" + local
			}
		}
	}
	p, err := startProcess(dir, nil, r.path, args...)
	if err != nil {
		return err
	}
	r.mu.Lock()
	r.runs = append(r.runs, p)
	r.mu.Unlock()
	defer context.AfterFunc(ctx, p.Stop)()
	<-p.exited
	return errors.New(p.Output())
}

// Logs returns the log of each run so far, oldest first.
func (r *RealAgent) Logs() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var logs []string
	for _, p := range r.runs {
		logs = append(logs, p.Log())
	}
	return logs
}

func (c Container) kubeconfig(ctx context.Context) ([]byte, error) {
	client, err := kubernetes.NewForConfig(c.Member)
	if err != nil {
		return nil, err
	}
	token, err := client.CoreV1().ServiceAccounts(c.Namespace).CreateToken(ctx, c.ServiceAccount, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	return fmt.Appendf(nil, `apiVersion: v1
kind: Config
current-context: pod
contexts: [{name: pod, context: {cluster: pod, user: pod}}]
clusters: [{name: pod, cluster: {server: %q, certificate-authority-data: %q}}]
users: [{name: pod, user: {token: %q}}]
`,
		c.Member.Host, base64.StdEncoding.EncodeToString(c.Member.CAData), token.Status.Token), nil
}
