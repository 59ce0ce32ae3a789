package main

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/doctor"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

// followFix runs, word for word, the fix of the first finding with this check and status.
func followFix(t *testing.T, output, check string, status doctor.Status) {
	t.Helper()
	findings := decode[doctor.Report](t, output).Findings
	i := slices.IndexFunc(findings, func(f doctor.Finding) bool { return f.Check == check && f.Status == status })
	if i < 0 {
		t.Fatalf("no %s of %s in %s", status, check, output)
	}
	call(t, 0, strings.TrimPrefix(findings[i].Fix, "karmada-bootstrap "))
}

func TestDoctorsPrintedFixesCure(t *testing.T) {
	cp := plane(t)
	cp.StartApprover(t)
	followFix(t, call(t, 1, "doctor -o json --timeout 30s").stdout, "cluster-info", doctor.Fail)
	tu.Contains(t, call(t, 0, "doctor --probe --wait 2m --timeout 30s").stdout, "the certificate authenticates", "0 fail")

	// The fix keeps what the agent has of its own.
	call(t, 0, "agent add a --cluster-namespace members --update-cluster")
	before := call(t, 0, "agent list").stdout
	cp.Delete(t, tu.Named("RoleBinding", "karmada-es-a", "system:karmada:a:agent-work"))
	followFix(t, call(t, 1, "doctor -o json --timeout 30s --cluster-name a").stdout, "cluster-name", doctor.Fail)
	tu.Equal(t, call(t, 0, "agent list").stdout, before)

	// A member that is down is a warning, unless it is named.
	cp.CreateCluster(t, "a")
	tu.Contains(t, call(t, 0, "doctor --timeout 30s").stdout, "warn     agents", "member a is down")
	tu.Contains(t, call(t, 1, "doctor --timeout 30s --cluster-name a").stdout, "fail     cluster-name")

	// On a member, $KUBECONFIG is not the control plane's.
	token := strings.TrimSpace(call(t, 0, "token create").stdout)
	t.Setenv("KUBECONFIG", "/nowhere")
	tu.Omits(t, callWith(t, token, 0, "doctor --token - --wait 2m --timeout 30s --endpoint "+cp.Server).stdout, token)
}

func TestDoctorOnAMember(t *testing.T) {
	inMemory(t, bootstraptest.NotKarmada)
	tu.Contains(t, call(t, 1, "doctor --member -n edge --timeout 30s").stdout, "the namespace edge has no Deployment karmada-agent")
	tu.Contains(t, call(t, 0, "doctor --workloads default").stdout, "0 fail")

	for line, want := range map[string]string{
		"doctor -n edge":                   "--namespace needs --member",
		"doctor --member -n Edge":          `namespace "Edge"`,
		"doctor --member --probe":          "none of the others",
		"doctor --member --cluster-name a": "none of the others",
		"doctor --member --workloads a":    "none of the others",
	} {
		tu.Contains(t, call(t, 2, line).stderr, want)
	}
}

func TestDoctorFailsUntilNoAgentIsInADangerousNamespace(t *testing.T) {
	server := inMemory(t)
	call(t, 0, "init --cluster-namespace members")
	// An earlier release allowed this.
	cp := &tu.ControlPlane{Client: server, Dynamic: server.Dynamic()}
	cp.Patch(t, tu.Named("ConfigMap", "kube-system", "karmada-bootstrap-generator"), "data: {clusterNamespace: kube-system}")
	for _, obj := range tu.AgentObjects(t, "a") {
		if obj.GetNamespace() == "karmada-cluster" {
			obj.SetNamespace("kube-system")
		}
		if obj.GetName() != "karmada-cluster" {
			cp.Create(t, obj)
		}
	}

	followFix(t, call(t, 1, "doctor -o json --timeout 30s").stdout, "generator", doctor.Fail)
	tu.Contains(t, call(t, 1, "doctor --timeout 30s").stdout, "a in kube-system", "agent remove a; karmada-bootstrap agent add a --restore --update-cluster")
	call(t, 0, "agent remove a")
	call(t, 0, "agent add a --restore --update-cluster")
	call(t, 0, "doctor --timeout 30s --cluster-name a")
}

func TestAPrintedCommandIsTriedFirst(t *testing.T) {
	server := inMemory(t, bootstraptest.NoAnonymous)
	for endpoint, want := range map[string]string{
		server.Info.Server: "warning: anonymous access is off",
		tu.Answering(t, tu.NewCA(t).Server(t), http.StatusBadGateway): "answers 502",
		"karmada-apiserver.karmada-system.svc":                        "is an in-cluster address",
	} {
		call(t, 0, "init --endpoint "+endpoint)
		for _, line := range []string{"token create --print-register-command", "invite a"} {
			got := call(t, 0, line)
			tu.Contains(t, got.stderr, want)
			tu.Equal(t, strings.Count(got.stdout, "\n"), 1)
		}
	}
}

func TestAFirstCAIsTriedAtTheNamedEndpoint(t *testing.T) {
	other := tu.Answering(t, tu.NewCA(t).Server(t), http.StatusOK)
	for _, command := range []string{"init", "ocm init"} {
		inMemory(t)
		tu.Contains(t, call(t, 0, command+" --endpoint "+other).stderr, "the CA that is published does not verify "+other)
		tu.Omits(t, call(t, 0, command+" --endpoint "+other).stderr, "does not verify")
	}
}
