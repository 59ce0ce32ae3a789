package main

import (
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestMain(m *testing.M) {
	// No test may fall back on the kubeconfig of whoever runs it, or on its pod.
	_ = os.Setenv("KUBECONFIG", os.DevNull)
	_ = os.Unsetenv("KUBERNETES_SERVICE_HOST")
	tu.Main(m)
}

type result struct{ stdout, stderr string }

// call runs a command line, split at spaces, and checks its exit code.
func call(t *testing.T, code int, line string, more ...string) result {
	t.Helper()
	return callWith(t, "", code, line, more...)
}

func callWith(t *testing.T, stdin string, code int, line string, more ...string) result {
	t.Helper()
	var stdout, stderr strings.Builder
	if got := run(t.Context(), append(strings.Fields(line), more...), strings.NewReader(stdin), &stdout, &stderr); got != code {
		t.Fatalf("%s: exit code %d, want %d\n%s%s", line, got, code, &stdout, &stderr)
	}
	return result{stdout.String(), stderr.String()}
}

// plane returns a bare control plane that $KUBECONFIG names.
func plane(t *testing.T) *tu.ControlPlane {
	cp := tu.Shared(t)
	t.Setenv("KUBECONFIG", cp.Kubeconfig)
	return cp
}

func decode[T any](t *testing.T, text string) T {
	t.Helper()
	var value T
	tu.Check(t, json.Unmarshal([]byte(text), &value))
	return value
}

func TestWrongCallsExitWith2AndSendNothing(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("sent %s %s", r.Method, r.URL) }))
	defer server.Close()
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	tu.Contains(t, call(t, 2, "init").stderr, "pass --kubeconfig")
	t.Setenv("KUBECONFIG", tu.File(t, "config", tu.Kubeconfig(t, &rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{CAData: ca}})))
	insecure := tu.File(t, "insecure", tu.Kubeconfig(t, &rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{Insecure: true}}))

	const token = "abcdef.0123456789abcdef"
	for line, want := range map[string]string{
		"":                                 "name a command",
		"inti":                             `did you mean "init"`,
		"token":                            "name a command",
		"token " + token:                   "unknown command",
		"init extra":                       "extra",
		"init --nonsense":                  "unknown flag",
		"init -o xml":                      "want text or json",
		"init --endpoint http://a.example": "not https",
		"init --context typo":              `context "typo" does not exist`,
		"init --kubeconfig " + insecure:    "insecure-skip-tls-verify",
		"init --kubeconfig /nowhere":       "no such file",
		"init --kubeconfig /dev/zero":      "limit of 8 MiB",
		"init --ca-file " + insecure:       "no PEM certificate",
		"init --generator open":            "want wildcard, confined or none",
		"init --label a=b/c":               "labels",
		"init --ttl 1h":                    "needs --print-register-command",
		"init --print-register-command --ttl -1h":                  "ttl",
		"init --print-register-command --cluster-name A":           "cluster name",
		"init --print-register-command --generator none":           "invite",
		"render --endpoint a.example":                              "ca-file",
		"token create --groups admins":                             `group "admins"`,
		"token delete " + token + "0":                              "malformed",
		"token create --groups=":                                   "at least one",
		"token create --print-register-command --timeout 0":        "--timeout",
		"init --dry-run --print-register-command --cluster-name A": "cluster name",
		"invite a --timeout -1s":                                   "--timeout",
		"doctor --wait -1s":                                        "--wait",
		"ocm init --cluster-name a":                                "needs --print-join-command",
		"ocm init --print-join-command --cluster-name A":           `cluster name "A"`,
		"doctor --workloads A":                                     `namespace "A"`,
		"manifests render -n A -f " + tu.File(t, "app.yaml", "{apiVersion: v1, kind: Secret, metadata: {name: a}}"): `install namespace "A"`,
		"agent add":                   "no cluster",
		"agent add a --concurrency 0": "concurrency",
		"agent add --from-file " + tu.File(t, "names", "a\n\nB"): "line 3",
	} {
		got := call(t, 2, line)
		tu.Contains(t, got.stderr, want)
		tu.Omits(t, got.stdout+got.stderr, token[7:])
	}
	tu.Contains(t, call(t, 0, "version").stdout, "karmada-bootstrap devel")
}

func TestInit(t *testing.T) {
	cp := plane(t)
	cp.StartApprover(t)
	tu.Contains(t, call(t, 0, "init --dry-run").stdout, "10 created (dry run")
	tu.Equal(t, call(t, 0, "init --dry-run --print-register-command").stdout, "")
	tu.Equal(t, len(cp.Snapshot(t)), 0)

	got := call(t, 0, "init --print-register-command --cluster-name member1")
	tu.Equal(t, strings.Count(got.stdout, "\n"), 1)
	tu.Omits(t, got.stderr, tu.Flag(got.stdout, "--token")[7:])
	tu.Must(tu.Register(t, got.stdout, "member1"))(t)

	tu.Contains(t, call(t, 0, "init --ca-file", tu.File(t, "ca.crt", tu.NewCA(t).Cert)).stderr, "lacks the CA")
	call(t, 0, "init --endpoint karmada.example:5443/")
	tu.Equal(t, decode[workflow.Report](t, call(t, 0, "init -o json").stdout).Changed(), false)
	tu.Contains(t, call(t, 0, "token create --print-register-command --agent-image registry.example/agent:1").stdout,
		"register karmada.example:5443 ", "--karmada-agent-image registry.example/agent:1")

	tu.Contains(t, call(t, 0, "remove --dry-run").stdout, "12 deleted")
	tu.Contains(t, call(t, 0, "remove").stderr, "can no longer renew")
	tu.Omits(t, call(t, 0, "remove").stdout, "deleted")
}

func TestAHostClusterIsRefused(t *testing.T) {
	host := tu.Start(t, tu.Options{NotKarmada: true, NoControllers: true})
	t.Setenv("KUBECONFIG", host.Kubeconfig)
	for _, line := range []string{"init", "token create", "token prune", "agent add a", "remove --all"} {
		tu.Contains(t, call(t, 1, line).stderr, "no karmada.io API group", "--any-cluster")
	}
	tu.Equal(t, len(host.Snapshot(t)), 0)

	// There is no signer here, so the command would not work.
	got := call(t, 1, "init --any-cluster --wait 1m --print-register-command --timeout 3s")
	tu.Equal(t, got.stdout, "")
	tu.Contains(t, got.stderr, "bootstrapsigner", "deleted again")
	tu.Equal(t, len(host.Snapshot(t)), 10)
}

func TestToken(t *testing.T) {
	plane(t)
	tu.Contains(t, call(t, 1, "token create --print-register-command").stderr, "run `karmada-bootstrap init` first")
	token := tu.Must(tokens.Parse(call(t, 0, "token create --ttl 0 --description", "two\tparts").stdout))(t)
	table := call(t, 0, "token list").stdout
	tu.Contains(t, table, token.ID(), "never", "two parts")
	listed := call(t, 0, "token list -o json").stdout
	tu.Equal(t, decode[[]tokens.Stored](t, listed)[0].Groups, []string{tokens.Group})
	tu.Omits(t, table+listed, token.Reveal()[7:])

	tu.Contains(t, call(t, 0, "token prune").stdout, "nothing to do")
	tu.Contains(t, call(t, 0, "token delete", token.Reveal()).stdout, "1 deleted")
	tu.Equal(t, call(t, 0, "token list -o json").stdout, "[]\n")
}

func TestAgent(t *testing.T) {
	cp := plane(t)
	tu.Contains(t, callWith(t, "b\r\n# c\r\na\r\n", 0, "agent add a --from-file -").stdout, "15 created")
	cp.CreateCluster(t, "a")
	tu.Contains(t, call(t, 0, "agent remove a").stderr, "restores these rights")
	tu.Contains(t, strings.Join(strings.Fields(call(t, 0, "agent list").stdout), " "), "a present lacking: ", "and 5 more", "b absent complete")
	tu.Equal(t, len(decode[[]rbac.AgentStatus](t, call(t, 0, "agent list -o json").stdout)), 2)
}

func TestAgentsGoInTheRecordedNamespaceAndAnyCanBeRemoved(t *testing.T) {
	cp := plane(t)
	call(t, 0, "init --generator none --cluster-namespace members")
	tu.Contains(t, call(t, 0, "agent add a").stdout, "Role members/system:karmada:a:agent-secret created")
	cp.Create(t, tu.AgentObjects(t, "a-impersonator")...)
	tu.Contains(t, callWith(t, "a-impersonator", 0, "agent remove --from-file -").stdout, "6 deleted")
}

func TestFilesOfNames(t *testing.T) {
	read := func(text string) ([]string, error) {
		return readNames(nil, tu.File(t, "names", text), rbac.ValidateClusterName)
	}
	for _, text := range []string{"a\nb\n", "\ufeff# fleet\r\n\r\n  a  # Berlin\r\nb\u00a0\r\na", "a\rb", "\xff\xfea\x00\n\x00b\x00"} {
		tu.Equal(t, tu.Must(read(text))(t), []string{"a", "b"})
	}
	_, err := read("a\r\n\r\nB\r\nc d\r\nabcdef.0123456789abcde")
	tu.Fails(t, err, `line 3: cluster name "B"`, `line 4: cluster name "c d"`, "line 5: cluster name: this looks like a token")
	_, err = read(strings.Repeat("\n", 4<<20+1))
	tu.Fails(t, err, "limit of 4 MiB")
}

func TestThePrintedPermissionsLetANonAdminRunInit(t *testing.T) {
	cp := plane(t)
	t.Setenv("KUBECONFIG", tu.File(t, "config", tu.Kubeconfig(t, cp.As(t, "installer"))))
	tu.Contains(t, call(t, 1, "init").stderr, "get configmaps", "grant the caller")

	cp.Kubectl(t, call(t, 0, "permissions --user installer --generator confined --tokens").stdout, "apply", "-f", "-")
	// The authorizer sees writes of one kind in order, so a later grant in force proves the earlier ones.
	later := rbac.Grant("later", rbacv1.Subject{Kind: "User", Name: "later"}, []workflow.Permission{{Verb: "get", Resource: "nodes"}, {Verb: "get", Resource: "pods", Namespace: "default"}})
	tu.Must(workflow.Run(t.Context(), cp.Client, []workflow.Task{later, rbac.WaitInForce(time.Minute, later)}))(t)
	tu.Contains(t, call(t, 0, "init --generator confined --print-register-command").stdout, "karmadactl register")
	call(t, 0, "token list")
}
