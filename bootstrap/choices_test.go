package bootstrap_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// server is a control plane that can be dialled, with the Config of a run that names nothing.
type server struct {
	kubernetes.Interface
	admin *rest.Config
	plain bootstrap.Config
	take  func() tu.Requests
}

func onEachServer(t *testing.T, test func(*testing.T, server)) {
	on := func(t *testing.T, admin *rest.Config) {
		traffic := &tu.Traffic{}
		plain := bootstrap.Config{ClusterInfo: &clusterinfo.Options{Default: tu.Must(clusterinfo.DefaultFrom(admin))(t)}}
		test(t, server{traffic.Client(t, admin), admin, plain, traffic.Take})
	}
	t.Parallel()
	t.Run("in memory", func(t *testing.T) {
		s := bootstraptest.NewServer()
		defer s.Close()
		on(t, s.Config())
	})
	t.Run("real", func(t *testing.T) { on(t, tu.Shared(t).Admin()) })
}

func (s server) choices(t *testing.T) bootstrap.Choices {
	return tu.Must(bootstrap.ReadChoices(t.Context(), s))(t)
}

func (s server) deleteConfigMap(t *testing.T, namespace, name string) {
	tu.Check(t, s.CoreV1().ConfigMaps(namespace).Delete(t.Context(), name, metav1.DeleteOptions{}))
}

var defaults = bootstrap.Choices{Generator: rbac.Confined, RestrictAgents: true}

func chooseAll(t *testing.T, s server) (bootstrap.Config, bootstrap.Choices) {
	on, chosen := true, clusterinfo.Info{Server: "https://public.example", CA: tu.NewCA(t).Cert}
	cfg := bootstrap.Config{
		Info: chosen, ClusterInfo: s.plain.ClusterInfo,
		Generator: rbac.None, TokenApprover: rbac.KarmadaApprover, ClusterNamespace: "members", NoAnonymousRead: &on, RestrictAgents: new(bool),
	}
	return cfg, bootstrap.Choices{Generator: rbac.None, TokenApprover: rbac.KarmadaApprover, ClusterNamespace: "members", Endpoint: chosen.Server, CA: chosen.CA, NoAnonymousRead: true}
}

func TestEveryChoiceHoldsUntilItsDefaultIsNamed(t *testing.T) {
	onEachServer(t, func(t *testing.T, s server) {
		cfg, want := chooseAll(t, s)
		dry := tu.Must(bootstrap.Ensure(t.Context(), s, cfg, workflow.DryRun()))(t)
		tu.Equal(t, s.take().Writes(), 0)
		tu.Equal(t, actions(ensure(t, s, cfg)), actions(dry))
		tu.Equal(t, s.choices(t), want)

		s.take()
		tu.Contains(t, ensure(t, s, s.plain).String(), "cluster-info keeps the CA")
		ensure(t, s, bootstrap.Config{ClusterInfo: &clusterinfo.Options{}})
		ensure(t, s, cfg)
		tu.Equal(t, s.take().Writes(), 0)
		tu.Equal(t, tu.Must(bootstrap.Ensure(t.Context(), s, bootstrap.Config{ClusterInfo: &clusterinfo.Options{}}, workflow.DryRun()))(t).Changed(), false)

		// The record restores the objects, and the objects show what a lost record held.
		s.deleteConfigMap(t, "kube-public", "cluster-info")
		tu.Contains(t, tu.Must(bootstrap.Ensure(t.Context(), s, bootstrap.Config{ClusterInfo: &clusterinfo.Options{}}, workflow.DryRun()))(t).String(), "cluster-info created")
		ensure(t, s, s.plain)
		s.deleteConfigMap(t, "kube-system", "karmada-bootstrap-generator")
		again := s.plain
		_, err := bootstrap.Ensure(t.Context(), s, again)
		tu.Fails(t, err, "clusterNamespace=members,generator=none,", "name a mode")
		again.Generator = rbac.None
		_, err = bootstrap.Ensure(t.Context(), s, again)
		tu.Fails(t, err, "noAnonymousRead=true", "name it again")
		again.NoAnonymousRead = cfg.NoAnonymousRead
		ensure(t, s, again)
		tu.Equal(t, tu.Must(clusterinfo.Read(t.Context(), s))(t), cfg.Info)
		tu.Equal(t, s.choices(t), bootstrap.Choices{Generator: rbac.None, NoAnonymousRead: true, RestrictAgents: true})

		ensure(t, s, cfg)
		on, off := true, false
		ensure(t, s, bootstrap.Config{
			ClusterInfo: &clusterinfo.Options{Default: s.plain.ClusterInfo.Default, ResetEndpoint: true, ResetCA: true},
			Generator:   rbac.Confined, TokenApprover: rbac.DefaultApprover, ClusterNamespace: rbac.DefaultClusterNamespace, NoAnonymousRead: &off, RestrictAgents: &on,
		})
		tu.Equal(t, s.choices(t), defaults)
		tu.Equal(t, tu.Must(clusterinfo.Read(t.Context(), s))(t), s.plain.ClusterInfo.Default)

		ensure(t, s, cfg)
		tu.Must(bootstrap.Remove(t.Context(), s, bootstrap.Config{}))(t)
		tu.Equal(t, s.choices(t), defaults)
		tu.Equal(t, tu.Must(bootstrap.Remove(t.Context(), s, bootstrap.Config{}, workflow.All()))(t).Changed(), false)
	})
}

func actions(report workflow.Report) (lines []string) {
	for _, e := range report.Entries {
		lines = append(lines, e.Ref.String()+" "+string(e.Action))
	}
	return lines
}

func TestReadsWithNothingToChange(t *testing.T) {
	onEachServer(t, func(t *testing.T, s server) {
		cfg, on := s.plain, true
		cfg.Info = s.plain.ClusterInfo.Default
		cfg.NoAnonymousRead = &on
		// Wildcard reads a policy only if one was left, and none has a second role of ours.
		for _, c := range []struct {
			mode  rbac.Mode
			reads int
		}{{rbac.Wildcard, 16}, {rbac.Confined, 18}, {rbac.None, 19}, {rbac.Wildcard, 18}} {
			cfg.Generator = c.mode
			ensure(t, s, cfg)
			for _, again := range []bootstrap.Config{cfg, s.plain, {ClusterInfo: &clusterinfo.Options{}}} {
				s.take()
				ensure(t, s, again)
				s.take().Within(t, c.reads, 0)
			}
		}
	})
}

func TestAgentsGoInTheRecordedNamespace(t *testing.T) {
	onEachServer(t, func(t *testing.T, s server) {
		cfg := s.quick()
		cfg.ClusterNamespace = "members"
		ensure(t, s, cfg)
		cfg.ClusterNamespace, cfg.Agents = "", []string{"a"}
		report := ensure(t, s, cfg).String()
		tu.Contains(t, report, "Role members/system:karmada:a:agent-secret created")
		tu.Omits(t, report, "karmada-cluster/")

		tu.Contains(t, tu.Must(workflow.Run(t.Context(), s, []workflow.Task{rbac.Agents(rbac.AgentOptions{}, "b")}))(t).String(), "Role members/system:karmada:b:agent-secret created")
		namespaces := s.CoreV1().Namespaces()
		tu.Equal(t, tu.Must(namespaces.Get(t.Context(), "members", metav1.GetOptions{}))(t).Labels["namespace.karmada.io/skip-auto-propagation"], "true")
		for _, name := range []string{"karmada-cluster", "karmada-system"} {
			tu.Must(namespaces.Get(t.Context(), name, metav1.GetOptions{}))(t)
		}
	})
}

func TestADangerousClusterNamespace(t *testing.T) {
	onEachServer(t, func(t *testing.T, s server) {
		cfg := s.plain
		for _, cfg.ClusterNamespace = range []string{"kube-system", "kube-public", "default", "karmada-system", "karmada-es-a"} {
			_, err := bootstrap.Ensure(t.Context(), s, cfg)
			tu.Equal(t, err, workflow.ErrInvalid, cmpopts.EquateErrors())
			tu.Equal(t, err, rbac.ErrUnsafeNamespace, cmpopts.EquateErrors())
			tu.Fails(t, workflow.Validate([]workflow.Task{rbac.Agents(rbac.AgentOptions{ClusterNamespace: cfg.ClusterNamespace}, "a")}), "must not create Secrets")
		}
		s.take().Within(t, 0, 0)

		cfg.Generator, cfg.ClusterNamespace = rbac.None, ""
		ensure(t, s, cfg)
		record := tu.Must(s.CoreV1().ConfigMaps("kube-system").Get(t.Context(), "karmada-bootstrap-generator", metav1.GetOptions{}))(t)
		record.Data["clusterNamespace"] = "kube-system"
		tu.Must(s.CoreV1().ConfigMaps("kube-system").Update(t.Context(), record, metav1.UpdateOptions{}))(t)
		cfg.Agents = []string{"a"}
		tu.Contains(t, ensure(t, s, cfg).String(), `warning: the recorded cluster namespace "kube-system"`, "Role karmada-cluster/system:karmada:a:agent-secret created")
	})
}

func TestNoAnonymousRead(t *testing.T) {
	onEachServer(t, func(t *testing.T, s server) {
		cfg, on := s.quick(), true
		ensure(t, s, cfg)
		cfg.NoAnonymousRead = &on
		ensure(t, s, cfg)
		tu.Must(workflow.Run(t.Context(), s, []workflow.Task{rbac.AnonymousRead(), rbac.WaitInForce(time.Minute, s.choices(t).Rights()...)}))(t)
		_, err := clusterinfo.Get(t.Context(), tu.Client(t, rest.AnonymousClientConfig(s.admin)))
		tu.Equal(t, apierrors.ReasonForError(err), metav1.StatusReasonForbidden)

		token := tu.Must(tokens.Generate())(t)
		tu.Must(workflow.Run(t.Context(), s, []workflow.Task{tokens.Ensure(tokens.Spec{Token: token, Usages: []string{"authentication"}})}))(t)
		command := tu.Must(bootstrap.CommandFor(t.Context(), s, token))(t)
		_, err = command.Register()
		tu.Fails(t, err, bootstrap.ErrNoDiscovery.Error())
		command.ClusterName = "a"
		line := tu.Must(command.Join())(t)
		tu.Contains(t, line, "--ca-data ")
		tu.Omits(t, line, "sha256:")
	})
}

func TestUnderNoneNoTaskMakesAPlainToken(t *testing.T) {
	onEachServer(t, func(t *testing.T, s server) {
		cfg, other := s.plain, tokens.Spec{Token: tu.Must(tokens.Generate())(t), Groups: []string{"system:bootstrappers:other"}}
		cfg.Standing, cfg.Tokens = &tokens.Standing{}, []tokens.Spec{other}
		tu.Equal(t, ensure(t, s, cfg).Warnings, nil)
		tu.Must(workflow.Run(t.Context(), s, []workflow.Task{rbac.Generator(rbac.GeneratorOptions{Mode: rbac.None})}))(t)
		tu.Contains(t, ensure(t, s, cfg).String(), "karmada-bootstrap-token-default deleted")
		tu.Equal(t, ensure(t, s, cfg).Changed(), false)
		_, _, err := cfg.Standing.Current(t.Context(), s)
		tu.Fails(t, err, bootstrap.ErrNoGenerator.Error())

		plain := tokens.Spec{Token: tu.Must(tokens.Generate())(t)}
		_, err = workflow.Run(t.Context(), s, []workflow.Task{tokens.Ensure(plain)})
		tu.Fails(t, err, bootstrap.ErrNoGenerator.Error())
		_, err = bootstrap.Issue(t.Context(), s, bootstrap.IssueOptions{Deliver: func(bootstrap.Command) error { return nil }})
		tu.Fails(t, err, bootstrap.ErrNoGenerator.Error())
		cfg.Generator, cfg.Tokens = rbac.None, []tokens.Spec{plain}
		tu.Fails(t, workflow.Validate(bootstrap.Tasks(cfg)), bootstrap.ErrNoGenerator.Error())

		left := tu.Must(tokens.List(t.Context(), s))(t)
		tu.Equal(t, len(left), 1)
		tu.Equal(t, left[0].ID, other.Token.ID())
	})
}

func TestRemoveTakesTheTokensOfItsConfigWhateverTheirGroups(t *testing.T) {
	onEachServer(t, func(t *testing.T, s server) {
		cfg, groups := s.quick(), []string{"system:bootstrappers:custom"}
		other := tokens.Standing{Name: "other", Groups: groups}
		tu.Must(workflow.Run(t.Context(), s, []workflow.Task{other.Task()}))(t)
		cfg.Standing, cfg.Tokens = &tokens.Standing{Groups: groups}, []tokens.Spec{{Token: tu.Must(tokens.Generate())(t), Groups: groups}}
		for _, opts := range [][]workflow.Option{nil, {workflow.All()}} {
			ensure(t, s, cfg)
			tu.Contains(t, tu.Must(bootstrap.Remove(t.Context(), s, cfg, opts...))(t).String(), "karmada-bootstrap-token-default deleted")
			left := tu.Must(tokens.List(t.Context(), s))(t)
			tu.Equal(t, len(left), 1)
			tu.Equal(t, left[0].Labels[tokens.StandingLabel], "other")
		}
	})
}

func TestAnotherOwnerRemovesNeitherOurTokenNorOurChoices(t *testing.T) {
	onEachServer(t, func(t *testing.T, s server) {
		cfg, want := chooseAll(t, s)
		cfg.Tokens = []tokens.Spec{{Token: tu.Must(tokens.Generate())(t), Groups: []string{tokens.InvitedGroup}}}
		tu.Must(bootstrap.Ensure(t.Context(), s, cfg, workflow.Owner("admin")))(t)
		theirs := s.plain
		theirs.Labels = map[string]string{"team": "b"}
		s.take()
		tu.Must(bootstrap.Ensure(t.Context(), s, theirs, workflow.Owner("operator")))(t)
		tu.Must(bootstrap.Remove(t.Context(), s, theirs, workflow.Owner("operator")))(t)
		tu.Equal(t, s.take().Writes(), 0)
		tu.Equal(t, s.choices(t), want)
	})
}

func TestRenderedChoicesAreRecorded(t *testing.T) {
	t.Parallel()
	cp := tu.Shared(t)
	on, cfg := true, configFor(cp)
	ensure(t, cp.Client, cfg)
	cfg.Generator, cfg.ClusterNamespace, cfg.NoAnonymousRead, cfg.RestrictAgents = rbac.None, "members", &on, &on
	var rendered strings.Builder
	tu.Must(bootstrap.Render(&rendered, cfg))(t)
	cp.Kubectl(t, rendered.String(), "apply", "-f", "-")
	tu.Equal(t, tu.Must(bootstrap.ReadChoices(t.Context(), cp.Client))(t), bootstrap.Choices{
		Generator: rbac.None, ClusterNamespace: "members", Endpoint: cp.Server, CA: cp.CA.Cert, NoAnonymousRead: true, RestrictAgents: true,
	})
	tu.Omits(t, ensure(t, cp.Client, bootstrap.Config{ClusterInfo: &clusterinfo.Options{}}).String(), "created", "updated", "deleted")
}

func TestAPlainRunPublishesAgentRulesThatAreChosenWhileItRuns(t *testing.T) {
	onEachServer(t, func(t *testing.T, s server) {
		chooser := s.plain
		chooser.AgentRules = tu.Must(rbac.ParseAgentRules([]byte(`workRole: [{apiGroups: [a], resources: [b], verbs: [get]}]`)))(t)
		tu.Must(workflow.Run(t.Context(), s, slices.Insert(bootstrap.Tasks(s.plain), 2, workflow.Func("meanwhile", func(context.Context, *workflow.Step) error {
			_, err := bootstrap.Ensure(t.Context(), s, chooser)
			return err
		}))))(t)
		tu.Equal(t, tu.Must(clusterinfo.Get(t.Context(), s))(t).Annotations["karmada-bootstrap/agent-rules"], chooser.AgentRules.String())
	})
}
