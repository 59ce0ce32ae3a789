package main

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// inBackground runs a command until the end of the test, which it must take as a clean stop.
func inBackground(t *testing.T, line string) {
	code := make(chan int)
	go func() { code <- run(t.Context(), strings.Fields(line), nil, io.Discard, io.Discard) }()
	t.Cleanup(func() { tu.Equal(t, <-code, 0) })
}

func TestInviteApproveAndJoin(t *testing.T) {
	cp := plane(t)
	t.Chdir(t.TempDir())
	call(t, 0, "init --generator none")
	tu.Contains(t, call(t, 1, "token create --print-register-command").stderr, "invite")
	tu.Contains(t, call(t, 0, "approve").stdout, "nothing to do")
	inBackground(t, "approve --watch")

	line := strings.TrimPrefix(call(t, 0, "invite a").stdout, "karmada-bootstrap")
	// An output that cannot be written does not cost the invitation.
	tu.Contains(t, call(t, 2, line+" --output-values missing/values.yaml").stderr, "cannot write")
	tu.Contains(t, call(t, 2, line+" --output-file karmada-agent.kubeconfig --output-values ./karmada-agent.kubeconfig").stderr, "not the same one")
	tu.Contains(t, call(t, 1, line+" --output-secret").stderr, "member cluster's kubeconfig")
	member := tu.SharedWith(t, tu.Options{NotKarmada: true, NoControllers: true})
	member.Create(t, tu.Patched(t, tu.Named("Secret", "default", "karmada-kubeconfig"), "immutable: true"))
	tu.Contains(t, call(t, 1, line+" --output-secret -n default --overwrite --kubeconfig", member.Kubeconfig).stderr, "immutable")
	got := call(t, 0, line+" --output-file karmada-agent.kubeconfig --output-values - --output-secret --kubeconfig", member.Kubeconfig)
	tu.Contains(t, got.stdout, "caCrt: |", "installMode: agent", "clusterEndpoint: "+member.Server+"\n")
	tu.Contains(t, got.stderr, "expires on", "renews only if", "1.15.7", "Secret karmada-system/karmada-kubeconfig created")
	tu.Equal(t, tu.Must(os.Stat("karmada-agent.kubeconfig"))(t).Mode(), 0o600)
	tu.Contains(t, call(t, 2, line).stderr, "--overwrite")
	tu.Contains(t, call(t, 1, line+" --overwrite").stderr, "has been used")

	cp.CreateCluster(t, "a")
	tu.Contains(t, call(t, 1, "invite a").stderr, "--rejoin")
	line = strings.TrimPrefix(call(t, 0, "invite a --rejoin").stdout, "karmada-bootstrap")
	tu.Must(workflow.Run(t.Context(), cp.Client, []workflow.Task{rbac.RemoveAgents(rbac.AgentOptions{}, "a")}))(t)
	tu.Contains(t, call(t, 1, line+" --overwrite").stderr, "will not renew from a file", "lacks rights", "agent add system:karmada:agent:a:")

	call(t, 0, "init --generator confined")
	tu.Contains(t, call(t, 0, "invite b").stdout, "karmadactl register", "--cluster-name b")
	tu.Contains(t, call(t, 0, "invite b --join").stdout, "karmada-bootstrap join")
}

// asJoin turns a register command into the start of a join command.
func asJoin(line string) string {
	return strings.NewReplacer("karmadactl register", "join", " --enable-cert-rotation", "").Replace(line)
}

func TestCredentialsThatAnOutputRefusesAreSaved(t *testing.T) {
	cp := plane(t)
	t.Setenv("TMPDIR", t.TempDir())
	line := call(t, 0, "init --generator wildcard --print-register-command").stdout
	folder := t.TempDir()
	cp.OnCSR(t, func(ctx context.Context, csr *certificatesv1.CertificateSigningRequest) {
		_ = os.Remove(folder)
		cp.Decide(ctx, csr, certificatesv1.CertificateApproved, "")
	})
	got := call(t, 1, asJoin(line)+" --cluster-name a --output-file", filepath.Join(folder, "config"))
	_, rest, _ := strings.Cut(got.stderr, "is saved")
	tu.Equal(t, tu.Must(clusterinfo.FromKubeconfigFile(tu.Flag(rest, "in"), ""))(t).Server, cp.Server)
}
