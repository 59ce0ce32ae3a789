package test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/karmadabootstrap/karmada-bootstrap/examples/karmadactl"
	"github.com/karmadabootstrap/karmada-bootstrap/fleet"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestKarmadactlsReplacementsTakeAMemberInAndOut(t *testing.T) {
	t.Parallel()
	cp, ctx := tu.Shared(t), t.Context()
	cp.StartApprover(t)
	tu.Check(t, karmadactl.Init(ctx, cp.Client, cp.Kubeconfig))
	for name, obj := range cp.Snapshot(t) {
		if obj.GetLabels()["karmada.io/system"] != "true" {
			t.Errorf("%s lacks Karmada's label", name)
		}
	}
	var out strings.Builder
	tu.Check(t, karmadactl.CreateToken(ctx, cp.Client, &out, "kubectl karmada", time.Hour, []string{tokens.Group}))
	tu.Contains(t, out.String(), "kubectl karmada register 127.0.0.1:")
	tu.Fails(t, karmadactl.CreateToken(ctx, cp.Client, &out, "karmadactl", 0, nil), "works only for a token in")

	generator := tu.Client(t, cp.As(t, tu.Generator, rbac.AgentGroup))
	tu.Check(t, karmadactl.Register(ctx, generator, "live", "", func() error { return nil }))
	// Only the wildcard lets the generator undo a failed run.
	wildcard := rbac.Generator(rbac.GeneratorOptions{Mode: rbac.Wildcard})
	tu.Must(workflow.Run(ctx, cp.Client, []workflow.Task{wildcard, rbac.WaitInForce(time.Minute, wildcard)}))(t)
	agents := func() []fleet.Member { return tu.Must(fleet.List(ctx, cp.Client))(t) }
	for _, name := range []string{"live", "failed"} {
		tu.Fails(t, karmadactl.Register(ctx, generator, name, "", func() error { return errors.New("no image") }), "no image")
	}
	tu.Equal(t, agents(), []fleet.Member{{Name: "live", Rights: &fleet.Rights{User: rbac.AgentUser("live"), ClusterNamespace: "karmada-cluster"}}})

	out.Reset()
	tu.Check(t, karmadactl.Unregister(ctx, nil, &out, "live", ""))
	tu.Equal(t, strings.Count(out.String(), "system:karmada:live:agent"), 6)
	tu.Equal(t, len(agents()), 1)
	tu.Check(t, karmadactl.Unregister(ctx, cp.Client, &out, "live", ""))
	tu.Equal(t, len(agents()), 0)
}
