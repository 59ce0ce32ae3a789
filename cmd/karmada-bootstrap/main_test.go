package main

import (
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// asCommand, if set, makes the test binary the command, which saves linking that.
const asCommand = "RUN_AS_KARMADA_BOOTSTRAP"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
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
		"init -o xml":                      "want text, wide, json or yaml",
		"init --endpoint http://a.example": "not https",
		"init --context typo":              `context "typo" does not exist`,
		"init --kubeconfig " + insecure:    "insecure-skip-tls-verify",
		"init --kubeconfig /nowhere":       "no such file",
		"init --kubeconfig /dev/zero":      "limit of 8 MiB",
		"init --ca-file " + insecure:       "no PEM certificate",
		"init --generator open":            "want confined, none or wildcard",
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
	tu.Versioned(t)
	cp := plane(t)
	cp.StartApprover(t)
	tu.Contains(t, call(t, 0, "init --dry-run").stdout, "15 created (dry run")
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

	tu.Contains(t, call(t, 0, "remove --dry-run").stdout, "14 deleted, 4 kept")
	tu.Omits(t, call(t, 0, "remove").stderr, "can no longer renew")
	tu.Omits(t, call(t, 0, "remove").stdout, "deleted")
	tu.Contains(t, call(t, 0, "remove --all").stderr, "can no longer renew")
}

func TestAHostClusterIsRefused(t *testing.T) {
	t.Parallel()
	host := tu.SharedWith(t, tu.Options{NotKarmada: true, NoControllers: true})
	for _, line := range []string{"init", "token create", "token prune", "agent add a", "remove --all"} {
		tu.Contains(t, call(t, 1, line, "--kubeconfig", host.Kubeconfig).stderr, "no karmada.io API group", "--any-cluster")
	}
	tu.Equal(t, len(host.Snapshot(t)), 0)

	// There is no signer here, so the command would not work.
	got := call(t, 1, "init --any-cluster --wait 1m --print-register-command --timeout 3s --kubeconfig", host.Kubeconfig)
	tu.Equal(t, got.stdout, "")
	tu.Contains(t, got.stderr, "bootstrapsigner", "deleted again")
	tu.Equal(t, len(host.Snapshot(t)), 15)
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

func TestEachCommandRunsWithItsPrintedPermissions(t *testing.T) {
	cp := plane(t)
	as := func(user, flags string) string {
		cp.Kubectl(t, call(t, 0, "permissions --user "+user+" "+flags).stdout, "apply", "-f", "-")
		// The authorizer sees writes of one kind in order, so a later grant in force proves the earlier ones.
		later := rbac.Grant("after-"+user, rbacv1.Subject{Kind: "User", Name: "after-" + user}, []workflow.Permission{{Verb: "get", Resource: "nodes"}, {Verb: "get", Resource: "pods", Namespace: "default"}})
		tu.Must(workflow.Run(t.Context(), cp.Client, []workflow.Task{later, rbac.WaitInForce(time.Minute, later)}))(t)
		return " --kubeconfig " + tu.File(t, "config", tu.Kubeconfig(t, cp.As(t, user)))
	}
	tu.Contains(t, call(t, 1, "init --kubeconfig", tu.File(t, "config", tu.Kubeconfig(t, cp.As(t, "nobody")))).stderr, "list nodes", "grant the caller")
	tu.Contains(t, call(t, 2, "permissions --user a --for join").stderr, "want init, enroll, invite")
	tu.Contains(t, call(t, 2, "permissions --user a --probe").stderr, "--probe is for doctor")

	installer := as("installer", "--tokens")
	got := call(t, 0, "init --generator confined --restrict-agents --print-register-command --endpoint "+cp.Server+installer)
	tu.Contains(t, got.stdout, "karmadactl register")
	tu.Omits(t, got.stderr, "forbidden")
	call(t, 0, "token list"+installer)

	line := strings.TrimPrefix(call(t, 0, "invite a --join"+as("inviter", "--for invite")).stdout, "karmada-bootstrap")
	inBackground(t, "approve --watch"+as("approver", "--for approve"))
	t.Chdir(t.TempDir())
	call(t, 0, line)
	tu.Omits(t, call(t, 0, "doctor"+as("examiner", "--for doctor")).stdout, "forbidden")

	tu.Contains(t, call(t, 0, "permissions --user c --for controller --operator --leader-elect-namespace a").stdout, "karmadas", "leases")
	tu.Contains(t, call(t, 0, "remove --all"+as("remover", "--for remove")).stdout, "confine-generator deleted", "restrict-agents deleted", "karmada-bootstrap-generator deleted")
}

func TestChoicesThroughAnAccessGateway(t *testing.T) {
	cp, gatewayCA := plane(t), tu.NewCA(t)
	gateway := tu.Serve(t, gatewayCA.Server(t), tls.NoClientCert, http.StripPrefix("/clusters/a", tu.Forward(t, cp.Admin())))
	through := " --kubeconfig " + tu.File(t, "config", tu.Kubeconfig(t, &rest.Config{Host: gateway + "/clusters/a", TLSClientConfig: rest.TLSClientConfig{CAData: gatewayCA.Cert}}))
	published := func() clusterinfo.Info { return tu.Must(clusterinfo.Read(t.Context(), cp.Client))(t) }
	own := clusterinfo.Info{Server: cp.Server, CA: cp.CA.Cert}

	tu.Contains(t, call(t, 2, "init"+through).stderr, "hint: pass --endpoint")
	tu.Contains(t, call(t, 2, "init --endpoint "+cp.Server+through).stderr, "CA: missing", "hint: pass --ca-file")
	tu.Equal(t, len(cp.Snapshot(t)), 0)

	call(t, 0, "init")
	tu.Omits(t, call(t, 0, "init"+through).stdout, "updated")
	tu.Equal(t, published(), own)
	call(t, 0, "init --endpoint "+cp.Server+through)
	tu.Equal(t, published(), own)

	public := tu.NewCA(t).Cert
	call(t, 0, "init --restrict-agents=false --token-approver karmada --endpoint karmada.example --ca-file", tu.File(t, "public.crt", public))
	tu.Contains(t, call(t, 0, "init").stderr, "keeps the CA")
	tu.Equal(t, published(), clusterinfo.Info{Server: "https://karmada.example", CA: public})
	tu.Contains(t, strings.Join(strings.Fields(call(t, 0, "choices").stdout), " "),
		"generator default confined", "token-approver chosen karmada", "endpoint chosen https://karmada.example", "ca-file chosen sha256:", "restrict-agents chosen false")

	// Karmada's chart is upgraded.
	cp.Kubectl(t, string(tu.Must(tu.BootstrapObjects(t, tu.AsChart, "https://karmada-apiserver.karmada-system.svc:5443", cp.CA.Cert)[0].MarshalJSON())(t)), "apply", "-f", "-")
	tu.Contains(t, call(t, 0, "invite a").stdout, "register karmada.example:443 ")
	call(t, 0, "init")
	tu.Equal(t, published(), clusterinfo.Info{Server: "https://karmada.example", CA: public})

	tu.Contains(t, call(t, 2, "init --reset mode").stderr, "want generator, token-approver, cluster-namespace")
	tu.Contains(t, call(t, 2, "init --reset endpoint --endpoint a.example").stderr, "both given and reset")
	call(t, 0, "init --reset endpoint,ca-file,generator,cluster-namespace,token-approver,no-anonymous-read --restrict-agents")
	tu.Equal(t, published(), own)
	tu.Equal(t, decode[bootstrap.Choices](t, call(t, 0, "choices -o json").stdout), bootstrap.Choices{Generator: rbac.Confined, RestrictAgents: true})
}

func TestATokenThatCannotBePrintedIsTakenBack(t *testing.T) {
	cp := plane(t)
	reader, writer, err := os.Pipe()
	tu.Check(t, errors.Join(err, reader.Close()))
	defer writer.Close()
	// Only a process of its own gets the signal.
	create := exec.CommandContext(t.Context(), tu.Must(os.Executable())(t), "token", "create", "--ttl=0")
	create.Env = append(os.Environ(), asCommand+"=true")
	create.Stdout, create.Stderr = writer, writer
	tu.Fails(t, create.Run(), "exit status 1")
	tu.Equal(t, len(cp.Snapshot(t)), 0)
}
