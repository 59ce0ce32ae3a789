package bootstrap_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestIssueLeavesNoTokenThatNobodySaw(t *testing.T) {
	onEachServer(t, func(t *testing.T, s server) {
		stored := func() int { return len(tu.Must(tokens.List(t.Context(), s))(t)) }
		var delivered []bootstrap.Command
		opts := bootstrap.IssueOptions{Register: true, ClusterName: "a", Wait: time.Minute, Deliver: func(c bootstrap.Command) error {
			delivered = append(delivered, c)
			return nil
		}}
		_, err := bootstrap.Issue(t.Context(), s, opts)
		tu.Fails(t, err, bootstrap.ErrNotPublished.Error())
		opts.Before = bootstrap.Tasks(s.plain)
		tu.Must(bootstrap.Issue(t.Context(), s, opts, workflow.DryRun()))(t)
		tu.Equal(t, []int{stored(), len(delivered)}, []int{0, 0})

		tu.Contains(t, strings.Join(tu.Must(bootstrap.Issue(t.Context(), s, opts))(t).Warnings, "\n"), "can claim any member's name")
		tu.Contains(t, tu.Must(delivered[0].Register())(t), "--cluster-name a")

		ctx, cancel := context.WithCancel(t.Context())
		opts.Deliver = func(bootstrap.Command) error {
			cancel()
			return errors.New("broken pipe")
		}
		report, err := bootstrap.Issue(ctx, s, opts)
		tu.Fails(t, err, "broken pipe")
		tu.Contains(t, report.String(), "deleted again")
		tu.Equal(t, stored(), 1)

		// A token that was there before is in use.
		opts.Spec.Token = delivered[0].Token
		_, err = bootstrap.Issue(t.Context(), s, opts)
		tu.Fails(t, err, "broken pipe")
		tu.Equal(t, stored(), 1)

		opts.Before, opts.Deliver = []workflow.Task{rbac.Generator(rbac.GeneratorOptions{TokenApprover: rbac.ControllerApprover}), rbac.AutoApprove()}, func(bootstrap.Command) error { return nil }
		tu.Equal(t, tu.Must(bootstrap.Issue(t.Context(), s, opts))(t).Warnings, nil)

		opts.Spec, opts.Before = tokens.Spec{}, []workflow.Task{rbac.Generator(rbac.GeneratorOptions{Mode: rbac.None})}
		_, err = bootstrap.Issue(t.Context(), s, opts)
		tu.Fails(t, err, bootstrap.ErrNoGenerator.Error())
		tu.Equal(t, stored(), 1)

		_, err = bootstrap.Issue(t.Context(), s, bootstrap.IssueOptions{Register: true, AgentImage: "a b", Spec: tokens.Spec{Groups: []string{tokens.InvitedGroup}}})
		tu.Fails(t, err, "invalid input", "agent image", "Deliver", "groups")
	})
}
