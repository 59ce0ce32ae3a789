package test

import (
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// These are the rows of docs/reference/security.md in which Karmada approves. The tests of invite have the others.
func TestWhatALeakedPlainTokenYields(t *testing.T) {
	t.Parallel()
	for mode, want := range map[rbac.Mode][]string{
		rbac.Wildcard: {"member's Secret", "new agent", "every Secret", "strip an agent"},
		"":            {"member's Secret", "new agent"},
	} {
		t.Run("mode "+string(mode), func(t *testing.T) {
			cp, ctx, token := tu.Shared(t), t.Context(), tu.Must(tokens.Generate())(t)
			cp.StartApprover(t)
			cfg := configFor(cp)
			cfg.Generator, cfg.Agents, cfg.Tokens = mode, []string{"live"}, []tokens.Spec{{Token: token}}
			granting := []workflow.Task{rbac.PostCSRs(), rbac.AutoApprove(rbac.GeneratorOptions{}), rbac.Agents(rbac.AgentOptions{}, "live")}
			tu.Must(workflow.Run(ctx, cp.Client, append(bootstrap.Tasks(cfg), rbac.WaitInForce(time.Minute, granting...), tokens.WaitAccepted(token, time.Minute))))(t)
			cp.Create(t, tu.Named("Secret", "karmada-cluster", "live"))

			holder := cp.WithToken(token.Reveal())
			_, err := tu.Client(t, holder).CoreV1().Secrets("kube-system").List(ctx, metav1.ListOptions{})
			tu.Equal(t, apierrors.IsForbidden(err), true)
			agent := tu.Must(tu.Certificate(t, holder, tu.NewCSR(t, rbac.AgentUser("live"))))(t)
			generator := tu.Must(tu.Certificate(t, holder, tu.NewCSR(t, tu.Generator)))(t)

			var got []string
			try := func(what string, err error) {
				if err == nil {
					got = append(got, what)
				} else if !apierrors.IsForbidden(err) {
					t.Fatal(err)
				}
			}
			_, err = tu.Client(t, agent).CoreV1().Secrets("karmada-cluster").Get(ctx, "live", metav1.GetOptions{})
			try("member's Secret", err)
			try("new agent", tu.Create(t, tu.Must(dynamic.NewForConfig(generator))(t), tu.AgentObjects(t, "new")[0]))
			_, err = tu.Client(t, generator).CoreV1().Secrets("kube-system").List(ctx, metav1.ListOptions{})
			try("every Secret", err)
			try("strip an agent", tu.Client(t, generator).RbacV1().ClusterRoleBindings().Delete(ctx, "system:karmada:live:agent", metav1.DeleteOptions{}))
			tu.Equal(t, got, want)
		})
	}
}
