package test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/dynamic"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

// released builds the command as it was at a commit.
func released(t *testing.T, commit string) string {
	source, programs := t.TempDir(), t.TempDir()
	tu.Run(t, tu.Run(t, "", "git", "-C", "..", "archive", commit), "tar", "-x", "-C", source)
	// With the flags of a release, the build cache serves a folder of any name.
	tu.Run(t, "", "env", "CGO_ENABLED=0", "go", "build", "-C", source, "-trimpath", "-ldflags=-s -w", "-o", programs, "./cmd/karmada-bootstrap")
	return filepath.Join(programs, "karmada-bootstrap")
}

func TestLongWhatEarlierFormatsStored(t *testing.T) {
	tu.Long(t)
	t.Parallel()
	for i, commit := range []string{"f51eb40", "f14fcee"} {
		t.Run(fmt.Sprint("format ", i+1), func(t *testing.T) {
			t.Parallel()
			migrates(t, i+1, released(t, commit))
		})
	}
}

// migrates has an earlier release's own command make each fixture.
func migrates(t *testing.T, format int, oldProgram string) {
	plane := func(t *testing.T) (cp *tu.ControlPlane, old func(args ...string) string) {
		cp = tu.Shared(t)
		return cp, func(args ...string) string {
			t.Helper()
			return tu.Run(t, "", "env", append([]string{"KUBECONFIG=" + cp.Kubeconfig, oldProgram}, args...)...)
		}
	}
	chosen := func(t *testing.T, cp *tu.ControlPlane) bootstrap.Choices {
		return tu.Must(bootstrap.ReadChoices(t.Context(), cp.Client))(t)
	}
	record := tu.Named("ConfigMap", "kube-system", "karmada-bootstrap-generator")

	becomes := map[string]rbac.Mode{"wildcard": rbac.Confined, "confined": rbac.Confined, "none": rbac.None}
	if format == 2 {
		becomes["unused"] = rbac.None
	}
	for stored, mode := range becomes {
		t.Run(stored+" becomes "+string(mode), func(t *testing.T) {
			cp, old := plane(t)
			bundle := slices.Concat(tu.NewCA(t).Cert, cp.CA.Cert)
			old("init", "--generator", stored, "--endpoint", "karmada.example", "--ca-file", tu.File(t, "ca.crt", bundle))
			cp.Create(t, tu.Named("Namespace", "", "karmada-system"))
			old("agent", "add", "old")
			token := tu.Must(tokens.Parse(old("token", "create")))(t)
			standing := strings.TrimSpace(old("ocm", "init", "--ca-file", tu.File(t, "ca.crt", bundle), "--print-join-command"))
			invitation, second := old("invite", "invited", "--join"), old("invite", "second", "--join")
			tu.Equal(t, chosen(t, cp).Generator, mode)
			tu.Contains(t, cli(t, cp, 1, "doctor", "-o", "wide"), "karmada-bootstrap-restrict-agents is missing")

			report := cli(t, cp, 0, "init")
			tu.Contains(t, report, "Policy karmada-bootstrap-restrict-agents created")
			tu.Equal(t, strings.Count(report, "the generator had every right"), map[string]int{"wildcard": 1}[stored])
			tu.Equal(t, strings.Count(report, "guard-generator deleted"), map[string]int{"confined": 2}[stored])
			tu.Contains(t, report, "warning: the agents that are there are now restricted")
			tu.Omits(t, cli(t, cp, 0, "init"), "created", "updated", "deleted", "warning: the agents")
			tu.Equal(t, chosen(t, cp).Generator, mode)
			if mode == rbac.Confined {
				isSafe(t, cp)
			} else {
				awaitPowers(t, cp, powers{})
			}
			tu.Equal(t, tu.Must(clusterinfo.Read(t.Context(), cp.Client))(t), clusterinfo.Info{Server: "https://karmada.example", CA: bundle})
			tu.Omits(t, cli(t, cp, 0, "agent", "add", "old"), "created", "updated")
			tu.Contains(t, cli(t, cp, 0, "token", "list"), token.ID())
			tu.Contains(t, cli(t, cp, 0, "ocm", "init", "--print-join-command"), standing)

			// Its invitation admits its own join, through today's approver.
			tu.StartProcess(t, program(t), "approve", "--watch", "--kubeconfig", cp.Kubeconfig)
			join := strings.Fields(strings.Replace(invitation, "karmada.example:443", cp.Server, 1))[1:]
			join[len(join)-1] = filepath.Join(t.TempDir(), "kubeconfig")
			old(join...)
			// Today's join gets a user name of its own from it, and exits 0 only if that has the rights.
			join = strings.Fields(strings.Replace(second, "karmada.example:443", cp.Server, 1))[1:]
			join[len(join)-1] = filepath.Join(t.TempDir(), "kubeconfig")
			tu.Contains(t, cli(t, cp, 0, join...), "the certificate of system:karmada:agent:second:")

			if mode == rbac.None {
				cp.Delete(t, record)
				tu.Contains(t, cli(t, cp, 1, "init"), "name a mode")
			}
			cli(t, cp, 0, "remove", "--all")
			tu.Equal(t, policyObjectCount(t, cp.Client), 0)
		})
	}

	t.Run("wildcard holds once it is named again, also from confined", func(t *testing.T) {
		cp, old := plane(t)
		old("init", "--generator=confined")
		cli(t, cp, 0, "init", "--generator=wildcard", "--restrict-agents=false")
		tu.Omits(t, cli(t, cp, 0, "init"), "created", "updated", "deleted")
		tu.Equal(t, chosen(t, cp), bootstrap.Choices{Generator: rbac.Wildcard})
		tu.Eventually(t, func() error {
			return tu.Create(t, tu.Must(dynamic.NewForConfig(cp.As(t, tu.Generator)))(t), tu.Named("ClusterRole", "", "anything"))
		})
	})

	t.Run("a removal takes its guard policy", func(t *testing.T) {
		cp, old := plane(t)
		old("init", "--generator=confined")
		cli(t, cp, 0, "remove")
		tu.Equal(t, len(cp.Snapshot(t)), 0)
	})

	if format == 1 {
		t.Run("a dangerous namespace that it recorded is a warning, and fails doctor", func(t *testing.T) {
			cp, old := plane(t)
			old("init", "--generator=none", "--cluster-namespace=kube-system")
			tu.Contains(t, cli(t, cp, 0, "init"), `warning: the recorded cluster namespace "kube-system"`)
			tu.Contains(t, cli(t, cp, 1, "doctor"), "must not create Secrets there")
		})
		return
	}

	t.Run("every other choice is read whole", func(t *testing.T) {
		cp, old := plane(t)
		const rules = `{"workRole":[{"verbs":["get"],"apiGroups":["a"],"resources":["b"]}]}`
		old("init", "--restrict-agents")
		old("init", "--restrict-agents=false", "--no-anonymous-read", "--cluster-namespace=members", "--agent-rules", tu.File(t, "rules", rules),
			"--endpoint=karmada.example", "--ca-file", tu.File(t, "ca.crt", cp.CA.Cert))
		for range 2 {
			tu.Equal(t, chosen(t, cp), bootstrap.Choices{
				Generator: rbac.Confined, RestrictAgents: true, NoAnonymousRead: true, ClusterNamespace: "members",
				AgentRules: tu.Must(rbac.ParseAgentRules([]byte(rules)))(t), Endpoint: "https://karmada.example", CA: cp.CA.Cert,
			})
			cli(t, cp, 0, "init")
		}
		// The earlier release stops at today's record, and so cannot put the wildcard back.
		output, err := exec.CommandContext(t.Context(), oldProgram, "init", "--kubeconfig", cp.Kubeconfig).CombinedOutput()
		tu.Fails(t, err, "exit status 1")
		tu.Contains(t, string(output), "from a later release")
	})

	t.Run("a lost record of none is not taken for the default", func(t *testing.T) {
		cp, old := plane(t)
		old("init", "--generator=none")
		cp.Delete(t, record)
		tu.Contains(t, cli(t, cp, 1, "init"), "mode=none", "name a mode")
		awaitPowers(t, cp, powers{KarmadaApproves: true})
	})
}
