package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func memberNames(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint("member-", i)
	}
	return names
}

func TestLongRequestsForAThousandAgents(t *testing.T) {
	tu.Long(t)
	t.Parallel()
	// A shared one would have to delete 7,000 objects afterwards.
	cp := tu.Start(t, tu.Options{NoControllers: true})
	var traffic tu.Traffic
	client, cfg := traffic.Client(t, cp.Admin()), configFor(cp)
	tu.Must(bootstrap.Ensure(t.Context(), cp.Client, cfg))(t)
	cp.Create(t, tu.Named("Namespace", "", "karmada-system"))
	cfg.Agents = memberNames(1000)
	// Beside the objects, a run reads the record of removals, and who has the rights.
	const reads = 11 + 18 + 2

	first := tu.Must(bootstrap.Ensure(t.Context(), client, cfg))(t)
	// Each agent has seven objects of its own, and they share one namespace.
	const creates = 7001
	// For new agents, one more read looks for karmada-system.
	traffic.Take().Within(t, creates+18+5+4+1, creates)
	second := tu.Must(bootstrap.Ensure(t.Context(), client, cfg))(t)
	traffic.Take().Within(t, reads, 0)
	tu.Equal(t, slices.EqualFunc(first.Entries, second.Entries, func(a, b workflow.Entry) bool { return a.Ref == b.Ref }), true)

	cp.Patch(t, tu.Named("Role", "karmada-es-member-500", "system:karmada:member-500:agent-work"), "rules: []")
	tu.Must(bootstrap.Ensure(t.Context(), client, cfg))(t)
	traffic.Take().Within(t, reads+1, 1)

	// Both read the record of choices, and a newcomer looks for karmada-system.
	for name, want := range map[string]struct{ total, writes int }{"member-7": {15, 0}, "newcomer": {17, 7}} {
		tu.Must(workflow.Run(t.Context(), client, []workflow.Task{bootstrap.CheckServer(bootstrap.ServerCheck{}), rbac.Agents(rbac.AgentOptions{}, name)}))(t)
		requests := traffic.Take()
		requests.Within(t, want.total, want.writes)
		// The one list is the check for Nodes.
		tu.Equal(t, requests.Count("list"), 1)
	}
}

func TestCtrlCStopsALongRunCleanly(t *testing.T) {
	t.Parallel()
	cp := tu.Shared(t)
	names := tu.File(t, "names", strings.Join(memberNames(5000), "\n"))
	running := tu.StartProcess(t, program(t), "agent", "add", "--kubeconfig", cp.Kubeconfig, "--from-file", names, "--concurrency=1")
	tu.Eventually(t, func() error {
		_, err := cp.Client.CoreV1().Namespaces().Get(t.Context(), "karmada-es-member-1", metav1.GetOptions{})
		return err
	})
	tu.Equal(t, running.Interrupt(), 1)
	tu.Contains(t, running.Output(), " created\nerror: ", "context canceled")
}
