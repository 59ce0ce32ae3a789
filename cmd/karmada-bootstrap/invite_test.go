package main

import (
	"context"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

func tokenIDs(t *testing.T, s *bootstraptest.Server) []string {
	var ids []string
	for _, stored := range tu.Must(tokens.List(t.Context(), s))(t) {
		ids = append(ids, stored.ID)
	}
	return ids
}

func TestInviteSaysWhatItsCommandWillDo(t *testing.T) {
	s := invitable(t, "--generator confined")
	got := call(t, 0, "invite a --agent-image registry.example/agent:v1.18.0")
	tu.Contains(t, got.stdout, "karmadactl register", "--enable-cert-rotation", "--karmada-agent-image registry.example/agent:v1.18.0")
	tu.Contains(t, got.stderr, "run this on a within 1h0m0s")
	tu.Omits(t, got.stderr, "will not renew")

	got = call(t, 0, "invite a --join")
	tu.Contains(t, got.stdout, "karmada-bootstrap join", "--cluster-name a\n")
	// The trial of the command finds that no other machine can use its address.
	tu.Contains(t, got.stderr, "this certificate will not renew,", "loopback", "deleted (the open invitation of a)")

	got = call(t, 0, "invite a --deploy --agent-image registry.example/agent:v1.14.0 -n agents --agent-arg", "--v=4 $(x)")
	tu.Contains(t, got.stdout, "karmada-bootstrap join", "--deploy --agent-image registry.example/agent:v1.14.0 --namespace agents --agent-arg '--v=4 $(x)'\n")
	tu.Contains(t, got.stderr, "cannot renew its certificate")
	tu.Omits(t, got.stderr, "will not renew", tu.Flag(got.stdout, "--token")[7:])

	addCluster(t, s, "a", "Unknown")
	tu.Contains(t, call(t, 1, "invite a").stderr, "the name is taken", "pass --rejoin")
	got = call(t, 0, "invite a --rejoin")
	tu.Contains(t, got.stdout, "karmada-bootstrap join")
	tu.Contains(t, got.stderr, "a rebuilt cluster needs --deploy")

	s.ClearActions()
	for line, want := range map[string]string{
		"invite":                         "no cluster is named",
		"invite b --ttl 0":               "must expire",
		"invite b --deploy":              "pass --agent-image",
		"invite b --cluster-region east": "--cluster-region needs --deploy",
		"invite b C":                     `cluster name "C"`,
		"approve --max-cert-validity 1m": "less than",
		"invite b c --deploy --agent-image agent:1 --cluster-api-endpoint https://b.example": "cannot be that of 2 clusters",
	} {
		tu.Contains(t, call(t, 2, line).stderr, want)
	}
	tu.Equal(t, len(s.Actions()), 0)
}

func TestInviteSeveral(t *testing.T) {
	s := invitable(t, "--generator none")
	dry := call(t, 0, "invite a b --dry-run")
	tu.Equal(t, dry.stdout, "")
	tu.Contains(t, dry.stderr, "ClusterRole system:karmada:b:agent created", "dry run")
	tu.Equal(t, decode[[]invited](t, call(t, 0, "invite a b --dry-run -o json").stdout), []invited{{Cluster: "a"}, {Cluster: "b"}})
	tu.Equal(t, tokenIDs(t, s), nil)

	got := callWith(t, "NAME\nb\na\n", 0, "invite c a --from-file -")
	var names []string
	for line := range strings.Lines(got.stdout) {
		names = append(names, tu.Flag(line, "--cluster-name"))
	}
	tu.Equal(t, names, []string{"c", "a", "b"})

	got = call(t, 0, "invite a b c d e f g h i j -o json")
	var ids []string
	for _, item := range decode[[]invited](t, got.stdout) {
		tu.Contains(t, item.Command+" ", "--token "+item.TokenID+".", "--cluster-name "+item.Cluster+" ")
		tu.Equal(t, time.Until(item.Expires).Round(10*time.Minute), time.Hour)
		ids = append(ids, item.TokenID)
	}
	tu.Equal(t, tokenIDs(t, s), slices.Sorted(slices.Values(ids)))
	tu.Contains(t, got.stderr, "59 created, ")
	tu.Omits(t, got.stderr, "updated")
}

func TestAnInvitationThatCannotBePrintedIsTakenBackAndTheEarlierOneStays(t *testing.T) {
	s := invitable(t, "--generator none")
	call(t, 0, "invite a")
	before := tokenIDs(t, s)
	reader, closedPipe, err := os.Pipe()
	tu.Check(t, err)
	defer closedPipe.Close()
	tu.Check(t, reader.Close())
	outputs := []io.Writer{closedPipe}
	if full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0); err == nil {
		defer full.Close()
		outputs = append(outputs, full)
	}
	for _, stdout := range outputs {
		for _, line := range []string{"invite a", "invite a b -o json"} {
			var stderr strings.Builder
			tu.Equal(t, run(t.Context(), strings.Fields(line), nil, stdout, &stderr), 1)
			tu.Contains(t, stderr.String(), "could not be printed")
			tu.Equal(t, tokenIDs(t, s), before)
		}
	}
}

// lineWriter hands each write to a test.
type lineWriter chan string

func (w lineWriter) Write(p []byte) (int, error) {
	w <- string(p)
	return len(p), nil
}

func TestATokensHolderCannotForgeTheApproversLines(t *testing.T) {
	cp := plane(t)
	call(t, 0, "init --generator none")
	csrs := tu.Client(t, cp.WithToken(tu.Flag(call(t, 0, "invite a").stdout, "--token"))).CertificatesV1().CertificateSigningRequests()
	post := func(prefix string) {
		csr := tu.NewCSR(t, rbac.AgentUser("other"))
		csr.Name = prefix + "\x1b[2K\x1b[31m\nCertificateSigningRequest fake updated (approved: the agent of prod)"
		tu.Must(csrs.Create(t.Context(), csr.CertificateSigningRequest, metav1.CreateOptions{}))(t)
	}
	check := func(output string) {
		t.Helper()
		tu.Contains(t, output, "denied: the invitation is for the cluster a")
		tu.Omits(t, output, "\x1b", "\nCertificateSigningRequest fake")
	}
	post("x")
	check(call(t, 0, "approve").stdout)

	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	stdout, stderr, code := make(lineWriter, 10), make(lineWriter, 10), make(chan int)
	go func() { code <- run(ctx, []string{"approve", "--watch"}, nil, stdout, stderr) }()
	tu.Equal(t, <-stderr, "watching for CSRs\n")
	post("y")
	check(<-stdout)
	interrupt()
	tu.Equal(t, <-code, 0)
}
