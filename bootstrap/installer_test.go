package bootstrap_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	k8stesting "k8s.io/client-go/testing"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// quick has no admission policy, and so waits for none.
func (s server) quick() bootstrap.Config { return karmadasOwn(s.plain) }

func (s server) tokens(t *testing.T) []tokens.Stored { return tu.Must(tokens.List(t.Context(), s))(t) }

func issue(t *testing.T, s server, cfg bootstrap.Config) workflow.Report {
	return tu.Must(bootstrap.Issue(t.Context(), s, bootstrap.IssueOptions{Config: cfg, Deliver: func(bootstrap.Command) error { return nil }}))(t)
}

func TestWithNoAddressToBeHadNothingIsWritten(t *testing.T) {
	onEachServer(t, func(t *testing.T, s server) {
		own := s.plain.ClusterInfo.Default
		for _, c := range []struct {
			named, fallback clusterinfo.Info
			want            error
		}{
			{want: clusterinfo.ErrNoEndpoint},
			{fallback: clusterinfo.Info{CA: own.CA}, want: clusterinfo.ErrNoEndpoint},
			{named: clusterinfo.Info{Server: own.Server}, want: clusterinfo.ErrNoCA},
		} {
			_, err := bootstrap.Ensure(t.Context(), s, bootstrap.Config{Info: c.named, ClusterInfo: &clusterinfo.Options{Default: c.fallback}, Generator: rbac.None})
			tu.Equal(t, err, c.want, cmpopts.EquateErrors())
			tu.Equal(t, err, workflow.ErrInvalid, cmpopts.EquateErrors())
			tu.Equal(t, s.take().Writes(), 0)
		}
		// The check goes with the task that it is for.
		bare := karmadasOwn(bootstrap.Config{ClusterInfo: &clusterinfo.Options{}})
		tu.Must(bootstrap.Ensure(t.Context(), s, bare, workflow.Skip(clusterinfo.PublishTask)))(t)

		// What is published will do, and costs no second read.
		ensure(t, s, s.quick())
		s.take()
		want := ensure(t, s, s.quick())
		reads := len(s.take())
		tu.Equal(t, ensure(t, s, bare), want)
		s.take().Within(t, reads, 0)

		bare.Info.Server = "named.example"
		ensure(t, s, bare)
		tu.Equal(t, tu.Must(clusterinfo.Read(t.Context(), s))(t), clusterinfo.Info{Server: "https://named.example", CA: own.CA})
	})
}

func TestOneListOfTasksUninstallsItAll(t *testing.T) {
	t.Parallel()
	cp, ctx := tu.Shared(t), t.Context()
	want := cp.Snapshot(t)
	cfg := karmadasOwn(configFor(cp))
	cfg.Owner = "installer"

	earlier := cfg
	earlier.Standing, earlier.UserRoles = &tokens.Standing{Name: "earlier"}, &rbac.UserRoleOptions{}
	earlier.Tokens = []tokens.Spec{{Token: tu.Must(tokens.Generate())(t)}, {Token: tu.Must(tokens.Generate())(t), Groups: []string{tokens.InvitedGroup}}}
	tu.Must(workflow.Run(ctx, cp.Client, append(bootstrap.Tasks(earlier), rbac.PostInvitedCSRs().WithLabels(cfg.ObjectLabels()))))(t)
	issue(t, server{Interface: cp.Client}, cfg)

	cfg.Standing = &tokens.Standing{}
	mine := workflow.Objects("mine", &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "mine"}})
	tasks := append(bootstrap.Tasks(cfg), mine)
	tu.Must(workflow.Run(ctx, cp.Client, tasks))(t)
	tu.Equal(t, len(tu.Must(tokens.List(ctx, cp.Client))(t)), 5)

	dry := tu.Must(workflow.Remove(ctx, cp.Client, tasks, workflow.DryRun()))(t)
	report := tu.Must(workflow.Remove(ctx, cp.Client, tasks))(t)
	tu.Equal(t, actions(report), actions(dry))
	tu.Omits(t, report.String(), "kept", "skipped", "warning")
	tu.Equal(t, cp.Snapshot(t), want)
}

func TestOnlyTheListOfTasksTakesItsAgentsRights(t *testing.T) {
	client, cfg := bootstraptest.New(), anyConfig(t)
	tu.Must(bootstrap.Ensure(t.Context(), client, cfg, workflow.Skip(rbac.AgentsTask)))(t)
	cfg.Agents = []string{"a"}
	ensure(t, client, cfg)
	tu.Omits(t, tu.Must(bootstrap.Remove(t.Context(), client, cfg))(t).String(), "system:karmada:a:agent")
	tu.Contains(t, tu.Must(workflow.Remove(t.Context(), client, bootstrap.Tasks(cfg)))(t).String(), "system:karmada:a:agent deleted", "selfautoapprover deleted")
}

func TestTheOwnerIsSaidOnce(t *testing.T) {
	onEachServer(t, func(t *testing.T, s server) {
		cfg := s.quick()
		cfg.Owner, cfg.Standing = "operator", &tokens.Standing{}
		tu.Must(bootstrap.Reconcile(t.Context(), s, cfg))(t)
		tu.Omits(t, issue(t, s, cfg).String(), "no owner")
		for _, token := range s.tokens(t) {
			tu.Equal(t, token.Labels[workflow.OwnerLabel], "operator")
		}
		_, err := bootstrap.Ensure(t.Context(), s, cfg, workflow.Owner("another"))
		tu.Equal(t, err, workflow.ErrInvalid, cmpopts.EquateErrors())

		// A call that is not told says so.
		tu.Contains(t, issue(t, s, bootstrap.Config{}).String(), `warning: the token has no owner, so a removal by "operator"`)
		unowned := tu.Must(bootstrap.Remove(t.Context(), s, bootstrap.Config{}))(t)
		tu.Contains(t, strings.Join(unowned.Warnings, "\n"), `"operator"`)
		tu.Equal(t, len(s.tokens(t)), 2)

		tu.Omits(t, tu.Must(bootstrap.Remove(t.Context(), s, bootstrap.Config{Owner: "operator"}))(t).String(), "kept", "warning")
		tu.Equal(t, tu.Must(bootstrap.Remove(t.Context(), s, bootstrap.Config{}, workflow.All()))(t).Changed(), false)
	})
}

func TestCommandForRefusesATokenThatCannotWork(t *testing.T) {
	onEachServer(t, func(t *testing.T, s server) {
		ensure(t, s, s.quick())
		store := func(spec tokens.Spec) tokens.Token {
			spec.Token = tu.Must(tokens.Generate())(t)
			tu.Must(workflow.Run(t.Context(), s, []workflow.Task{tokens.Ensure(spec)}))(t)
			return spec.Token
		}
		refused := func(token tokens.Token, why string) {
			t.Helper()
			_, err := bootstrap.CommandFor(t.Context(), s, token)
			tu.Equal(t, err, bootstrap.ErrUnusableToken, cmpopts.EquateErrors())
			tu.Fails(t, err, token.ID(), why)
			tu.Omits(t, err.Error(), token.Reveal())
		}
		plain, invited := store(tokens.Spec{}), store(tokens.Spec{Groups: []string{tokens.InvitedGroup}})
		tu.Must(bootstrap.CommandFor(t.Context(), s, plain))(t)
		refused(tu.Must(tokens.Generate())(t), "not stored")
		refused(tu.Must(tokens.Parse(plain.ID()+".0000000000000000"))(t), "another secret")
		refused(store(tokens.Spec{Now: func() time.Time { return time.Now().Add(-48 * time.Hour) }}), "expired")
		refused(store(tokens.Spec{Usages: []string{"signing"}}), "usage authentication")
		refused(store(tokens.Spec{Usages: []string{"authentication"}}), "usage signing")
		refused(store(tokens.Spec{Groups: []string{tokens.None}}), "not in the group")

		tu.Must(workflow.Run(t.Context(), s, []workflow.Task{rbac.Generator(rbac.GeneratorOptions{Mode: rbac.None})}))(t)
		refused(plain, bootstrap.ErrNoGenerator.Error())
		tu.Must(bootstrap.CommandFor(t.Context(), s, invited))(t)
	})
}

func TestReconcileKeepsATokenOnlyWhereItsCommandWorks(t *testing.T) {
	onEachServer(t, func(t *testing.T, s server) {
		now, loop := time.Now().Truncate(time.Second), s.plain
		ensure(t, s, s.quick())
		result := tu.Must(bootstrap.Reconcile(t.Context(), s, loop))(t)
		tu.Equal(t, result, bootstrap.Result{Report: result.Report, RequeueAfter: 10 * time.Minute})

		loop.Standing = &tokens.Standing{TTL: time.Hour, Now: func() time.Time { return now }}
		tu.Equal(t, tu.Must(bootstrap.Reconcile(t.Context(), s, loop, workflow.DryRun()))(t).Command, nil)
		pass := func() bootstrap.Result { return tu.Must(bootstrap.Reconcile(t.Context(), s, loop))(t) }
		first := pass()
		tu.Equal(t, tu.Must(first.Command.Register())(t), tu.Must(tu.Must(bootstrap.CommandFor(t.Context(), s, first.Command.Token))(t).Register())(t))
		tu.Equal(t, first.RenewAt, now.Add(30*time.Minute))
		now = now.Add(27 * time.Minute)
		again := pass()
		tu.Equal(t, again.Report.Changed(), false)
		tu.Equal(t, again.RequeueAfter, 3*time.Minute)
		now = now.Add(again.RequeueAfter)
		tu.Omits(t, pass().Command.Token.ID(), first.Command.Token.ID())

		// An admin chooses, and the loop follows.
		for _, c := range []struct {
			mode        rbac.Mode
			noAnonymous bool
			want        error
		}{{rbac.Wildcard, true, bootstrap.ErrNoDiscovery}, {rbac.Wildcard, false, nil}, {rbac.None, false, bootstrap.ErrNoGenerator}} {
			admin := s.plain
			admin.Generator, admin.NoAnonymousRead = c.mode, &c.noAnonymous
			ensure(t, s, admin)
			result := pass()
			tu.Equal(t, result.NoCommand, c.want, cmpopts.EquateErrors())
			tu.Equal(t, result.RequeueAfter, 10*time.Minute)
			if c.want != nil {
				tu.Equal(t, result.Command, nil)
				tu.Equal(t, len(s.tokens(t)), 0)
			} else {
				tu.Must(result.Command.Register())(t)
			}
			tu.Equal(t, pass().Report.Changed(), false)
		}

		loop.Standing = &tokens.Standing{Usages: []string{"signing"}}
		s.take()
		_, err := bootstrap.Reconcile(t.Context(), s, loop)
		tu.Fails(t, err, "needs both signing and authentication")
		s.take().Within(t, 0, 0)
	})
}

func TestReconcileRenewsATokenThoughARepairFails(t *testing.T) {
	client, cfg, now, broken := fake.NewClientset(), anyConfig(t), time.Now(), true
	cfg.Standing = &tokens.Standing{Now: func() time.Time { return now }}
	client.PrependReactor("*", "rolebindings", func(k8stesting.Action) (bool, runtime.Object, error) {
		return broken, nil, apierrors.NewBadRequest("broken")
	})
	result, err := bootstrap.Reconcile(t.Context(), client, cfg)
	tu.Fails(t, err, "broken")
	tu.Equal(t, result.Command, nil)
	tu.Equal(t, len(tu.Must(tokens.List(t.Context(), client))(t)), 0)

	broken = false
	first := tu.Must(bootstrap.Reconcile(t.Context(), client, cfg))(t)
	broken, now = true, first.RenewAt
	result, err = bootstrap.Reconcile(t.Context(), client, cfg, workflow.Skip(bootstrap.CheckServerTask))
	tu.Fails(t, err, "broken")
	tu.Omits(t, result.Command.Token.ID(), first.Command.Token.ID())
	tu.Contains(t, result.Report.String(), result.Command.Token.ID()+" created")
}
