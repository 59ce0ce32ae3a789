package test

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// firstFormat is the commit whose stored format is version 1.
const firstFormat = "f51eb40"

// released builds the command as it was at a commit.
func released(t *testing.T, commit string) string {
	tu.Slow(t)
	source, programs := t.TempDir(), t.TempDir()
	tu.Run(t, tu.Run(t, "", "git", "-C", "..", "archive", commit), "tar", "-x", "-C", source)
	tu.Run(t, "", "go", "build", "-C", source, "-ldflags=-s -w", "-o", programs, "./cmd/karmada-bootstrap")
	return filepath.Join(programs, "karmada-bootstrap")
}

func TestTheFirstRelease(t *testing.T) {
	oldProgram := released(t, firstFormat)
	commands := func(t *testing.T, cp *tu.ControlPlane) (old, current func(args ...string) string) {
		t.Setenv("KUBECONFIG", cp.Kubeconfig)
		return func(args ...string) string { t.Helper(); return tu.Run(t, "", oldProgram, args...) },
			func(args ...string) string { t.Helper(); return tu.Run(t, "", program(t), args...) }
	}

	for _, mode := range []rbac.Mode{rbac.Wildcard, rbac.Confined, rbac.None} {
		t.Run("what it stored under "+string(mode)+" is read whole", func(t *testing.T) {
			cp := tu.Shared(t)
			old, current := commands(t, cp)
			bundle := slices.Concat(tu.NewCA(t).Cert, cp.CA.Cert)
			old("init", "--generator", string(mode), "--endpoint", "karmada.example", "--ca-file", tu.File(t, "ca.crt", bundle))
			cp.Create(t, tu.Named("Namespace", "", "karmada-system"))
			old("agent", "add", "old")
			token := tu.Must(tokens.Parse(old("token", "create")))(t)
			standing := strings.TrimSpace(old("ocm", "init", "--ca-file", tu.File(t, "ca.crt", bundle), "--print-join-command"))
			invitation := old("invite", "invited", "--join")

			// Its confining policy counts as intact until a run replaces it.
			if mode == rbac.Confined {
				tu.Equal(t, tu.Must(rbac.AuditGenerator(t.Context(), cp.Client, rbac.GeneratorOptions{Mode: mode}))(t), nil)
				findings, _ := exec.CommandContext(t.Context(), program(t), "doctor").Output()
				tu.Contains(t, string(findings), "that of an earlier release", "the generator is held to its mode")
				tu.Omits(t, string(findings), "drifted")
			}

			// Two modes need a migration: none gets the empty role, and confined today's policy.
			report := current("init")
			tu.Equal(t, strings.Count(report, " created\n"), map[rbac.Mode]int{rbac.None: 1}[mode])
			tu.Equal(t, strings.Contains(report, "Policy karmada-bootstrap-confine-generator updated"), mode == rbac.Confined)
			if mode == rbac.Confined {
				report = current("init")
			}
			tu.Omits(t, report, "updated", "deleted")
			tu.Equal(t, tu.Must(rbac.RecordedGenerator(t.Context(), cp.Client))(t).Mode, mode)
			tu.Equal(t, tu.Must(clusterinfo.Read(t.Context(), cp.Client))(t), clusterinfo.Info{Server: "https://karmada.example", CA: bundle})
			tu.Omits(t, current("agent", "add", "old"), "created", "updated")
			tu.Contains(t, current("token", "list"), token.ID())
			tu.Equal(t, strings.TrimSpace(current("ocm", "init", "--print-join-command")), standing)

			// Its invitation admits its own join, through today's approver.
			tu.StartProcess(t, program(t), "approve", "--watch")
			join := strings.Fields(strings.Replace(invitation, "karmada.example:443", cp.Server, 1))[1:]
			join[len(join)-1] = filepath.Join(t.TempDir(), "kubeconfig")
			old(join...)

			if mode == rbac.None {
				cp.Delete(t, tu.Named("ConfigMap", "kube-system", "karmada-bootstrap-generator"))
				current("init")
				tu.Equal(t, tu.Must(bootstrap.ReadChoices(t.Context(), cp.Client))(t).Generator, rbac.None)
			}
			current("remove", "--all")
			tu.Equal(t, policyObjectCount(t, cp.Client), 0)
		})
	}

	t.Run("a dangerous namespace that it recorded is a warning, and fails doctor", func(t *testing.T) {
		cp := tu.Shared(t)
		old, _ := commands(t, cp)
		old("init", "--generator=none", "--cluster-namespace=kube-system")
		tu.Contains(t, string(tu.Must(exec.CommandContext(t.Context(), program(t), "init").CombinedOutput())(t)), `warning: the recorded cluster namespace "kube-system"`)
		findings, err := exec.CommandContext(t.Context(), program(t), "doctor").Output()
		tu.Fails(t, err, "exit status 1")
		tu.Contains(t, string(findings), "must not create Secrets there")
	})

	for _, mode := range []string{"", "wildcard", "confined", "none"} {
		t.Run("the permissions that it printed for mode "+mode+" are enough", func(t *testing.T) {
			cp := tu.Shared(t)
			old, current := commands(t, cp)
			cp.Kubectl(t, old("permissions", "--user=installer", "--tokens", "--generator="+mode), "apply", "-f", "-")
			// The authorizer sees writes of one kind in order, so a later grant in force proves the earlier ones.
			later := rbac.Grant("later", rbacv1.Subject{Kind: "User", Name: "later"}, []workflow.Permission{{Verb: "get", Resource: "nodes"}, {Verb: "get", Resource: "pods", Namespace: metav1.NamespaceDefault}})
			tu.Must(workflow.Run(t.Context(), cp.Client, []workflow.Task{later, rbac.WaitInForce(time.Minute, later)}))(t)
			t.Setenv("KUBECONFIG", tu.File(t, "config", tu.Kubeconfig(t, cp.As(t, "installer"))))

			current("init", "--generator="+mode)
			current("init", "--generator="+mode, "--endpoint=karmada.example", "--ca-file", tu.File(t, "ca.crt", cp.CA.Cert), "--cluster-namespace=members")
			cp.Patch(t, tu.Named("ClusterRole", "", generatorName), `rules: [{apiGroups: [""], resources: [namespaces], verbs: [create]}]`)
			tu.Contains(t, current("init"), generatorName+" updated")
			tu.Omits(t, current("init"), "created", "updated", "deleted")
			tu.Equal(t, tu.Must(bootstrap.ReadChoices(t.Context(), cp.Client))(t).Endpoint, "https://karmada.example")
			if mode != "none" {
				tu.Contains(t, current("init", "--print-register-command"), "register karmada.example:443")
			}
		})
	}
}
