package member_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	k8stesting "k8s.io/client-go/testing"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func everything() member.Options {
	return member.Options{
		Namespace: "agents", Image: image, PullSecrets: []string{"registry"}, Provider: "acme", Region: "north", Zones: []string{"n1", "n2"},
		APIProxy:    "http://proxy.example:3128/pa$$",
		Resources:   corev1.ResourceRequirements{Requests: corev1.ResourceList{"cpu": resource.MustParse("100m")}, Limits: corev1.ResourceList{"memory": resource.MustParse("1Gi")}},
		Tolerations: []corev1.Toleration{{Key: "infra", Operator: corev1.TolerationOpExists}},
		ExtraArgs:   []string{"--v=4", "--log-file=$(HOME)"},
	}
}

func TestJoinEndsWithAReadyMember(t *testing.T) {
	w := inMemory(t)
	proxy, opts := tu.NewProxy(t), everything()
	proxy.Allow(w.join.Endpoint)
	opts.ProxyURL = proxy.URL.String()
	dry := w.run(member.Join(member.JoinOptions{Join: w.join, Agent: opts}), workflow.DryRun())
	tu.Contains(t, dry.String(), "Deployment agents/karmada-agent created", "pull secret agents/registry does not exist")
	tu.Equal(t, w.csrs(), 0)

	w.joined(opts)
	tu.Contains(t, w.progress.String(), "and will renew\n", "cluster a is Ready")
	tu.Equal(t, []string{w.spec("provider"), w.spec("region"), w.spec("zones"), w.spec("apiEndpoint"), w.spec("proxyURL")},
		[]string{"acme", "north", "[n1 n2]", w.memberConfig.Host, opts.APIProxy})
	agent := w.read("agents")
	tu.Contains(t, commandOf(agent.Deployment), " --controllers=*,certRotation ", " --karmada-kubeconfig-namespace=agents ", " --v=4 --log-file=$$(HOME) ")
	opts.ClusterName, opts.ClusterNamespace, opts.APIEndpoint, opts.ExtraArgs = "a", "karmada-cluster", w.memberConfig.Host, nil
	tu.Equal(t, agent.Options, opts)
	tu.Equal(t, agent.Credentials.ProxyURL, opts.ProxyURL)

	// A run that names nothing keeps it all.
	report := w.run(member.Deploy(member.DeployOptions{Agent: member.Options{Namespace: "agents"}, Wait: long}))
	tu.Omits(t, report.String(), "updated", "created")
	w.fails(member.Deploy(member.DeployOptions{}), member.ErrOtherNamespace, "agents, not karmada-system")
}

func TestALoopbackEndpointIsWarnedOfWhereTheControlPlaneIsElsewhere(t *testing.T) {
	w := inMemory(t)
	opts := member.JoinOptions{Join: w.join, Agent: member.Options{Image: image}}
	tu.Omits(t, w.run(member.Join(opts), workflow.DryRun()).String(), "loopback")
	opts.Join.Endpoint = "karmada.example"
	tu.Contains(t, w.run(member.Join(opts), workflow.DryRun()).String(), w.memberConfig.Host+", is a loopback address")
}

func TestJoinChecksBeforeItUsesTheToken(t *testing.T) {
	t.Parallel()
	own := serve(t, bootstraptest.NotKarmada)
	w := newWorld(t, serve(t).Config(), own.Config())
	plain := member.JoinOptions{Join: w.join, Agent: member.Options{Image: image}}
	w.fails(member.Join(member.JoinOptions{Join: w.join}), member.ErrNoImage)
	w.fails(member.Join(member.JoinOptions{Join: w.join, Agent: member.Options{ClusterName: "b"}, Wait: -1}), workflow.ErrInvalid, "disagree", "negative")

	w.useMember(serve(t).Config())
	w.fails(member.Join(plain), join.ErrNotMember)

	for resource, verb := range map[string]string{"clusterroles": "create", "clusterrolebindings": "create", "serviceaccounts": "create", "deployments": "patch", "secrets": "create"} {
		refusing := serve(t, bootstraptest.NotKarmada)
		refusing.PrependReactor(verb, resource, func(k8stesting.Action) (bool, runtime.Object, error) {
			return true, nil, apierrors.NewBadRequest("a policy says no")
		})
		w.useMember(refusing.Config())
		w.fails(member.Join(plain), nil, "a policy says no")
		tu.Equal(t, len(tu.Must(w.member.CoreV1().ServiceAccounts("").List(t.Context(), metav1.ListOptions{}))(t).Items), 0)
	}
	limited := serve(t, bootstraptest.NotKarmada)
	tu.Must(workflow.Run(t.Context(), limited, []workflow.Task{rbac.Grant("reader", rbacv1.Subject{Kind: "User", Name: "me"}, []workflow.Permission{{Verb: "get", Group: "*", Resource: "*"}, {Verb: "list", Group: "apps", Resource: "deployments"}})}))(t)
	w.useMember(limited.ConfigFor("me"))
	w.fails(member.Join(plain), nil, "the token was not used", "forbidden")
	tu.Equal(t, w.csrs(), 0)

	w.useMember(own.Config())
	w.run(member.Join(plain))
	unchanged(t, w.run(member.Join(plain)))
	moved := plain
	moved.Join.Endpoint = "127.0.0.1:1"
	unchanged(t, w.run(member.Join(moved)))
	withFile := plain
	withFile.Outputs.KubeconfigFile = filepath.Join(t.TempDir(), "kubeconfig")
	w.fails(member.Join(withFile), join.ErrExists)
	other := plain
	other.Join.ClusterName, other.Outputs.Overwrite = "b", true
	w.fails(member.Join(other), member.ErrOtherAgent, `it is "a", not "b"`)
	tu.Equal(t, w.csrs(), 1)
	plain.Outputs.Overwrite = true
	w.failsWithout("update", own.ConfigFor("me"), member.Join(plain))
	tu.Contains(t, w.run(member.Join(plain)).String(), "Secret karmada-system/karmada-kubeconfig updated", "Deployment karmada-system/karmada-agent updated")
}

// failsWithout sees that a join costs no token if its caller, the user "me", lacks one verb on Deployments.
func (w *world) failsWithout(verb string, me *rest.Config, task workflow.Task) {
	w.Helper()
	rights := []workflow.Permission{{Verb: "*", Resource: "*"}, {Verb: "*", Group: rbacv1.GroupName, Resource: "*"}}
	for _, other := range []string{"get", "list", "create", "update", "patch"} {
		if other != verb {
			rights = append(rights, workflow.Permission{Verb: other, Group: "apps", Resource: "deployments"})
		}
	}
	grant := rbac.Grant("me", rbacv1.Subject{Kind: rbacv1.UserKind, Name: "me"}, rights)
	w.run(grant)
	w.run(rbac.WaitInForce(long, grant))
	csrs := w.csrs()
	_, err := workflow.Run(w.Context(), tu.Client(w, me), []workflow.Task{task})
	tu.Fails(w, err, "the token was not used", "cannot "+verb+` resource "deployments"`)
	tu.Equal(w, w.csrs(), csrs)
}

func TestDeployFinishesAJoinWithNoNewToken(t *testing.T) {
	t.Run("rights were missing", func(t *testing.T) {
		w := inMemory(t)
		tu.RunAgents(t, w.memberConfig, tu.StandInAgent)
		w.admin(rbac.RemoveAgents(rbac.AgentOptions{}, "a"))
		w.fails(member.Join(member.JoinOptions{Join: w.join, Agent: member.Options{Image: image, Region: "north"}, Wait: long}), member.ErrUnfinished, "lacks rights")
		w.fails(member.Deploy(member.DeployOptions{}), member.ErrNotPrepared)
		w.admin(agentRights(false))
		w.run(member.Deploy(member.DeployOptions{Wait: long}))
		tu.Equal(t, w.spec("region"), "north")
		tu.Equal(t, w.csrs(), 1)
	})
	t.Run("it was interrupted", func(t *testing.T) {
		cp := serve(t)
		w := newWorld(t, cp.Config(), serve(t, bootstraptest.NotKarmada).Config())
		ctx, interrupt := context.WithCancel(t.Context())
		cp.PrependReactor("create", "selfsubjectrulesreviews", func(k8stesting.Action) (bool, runtime.Object, error) {
			interrupt()
			return false, nil, nil
		})
		_, err := workflow.Run(ctx, w.member, []workflow.Task{member.Join(member.JoinOptions{Join: w.join, Agent: member.Options{Image: image}, Wait: long})})
		tu.Fails(t, err, "context canceled", "needs no new token")
		tu.RunAgents(t, w.memberConfig, tu.StandInAgent)
		w.run(member.Deploy(member.DeployOptions{Wait: long}))
	})
}

func TestAPlainTokenDoesNotTakeTheNameOfAnotherCluster(t *testing.T) {
	w := inMemory(t)
	w.joined(member.Options{})
	id := w.spec("id")
	w.useMember(serve(t, bootstraptest.NotKarmada).Config())
	tu.RunAgents(t, w.memberConfig, tu.StandInAgent)
	w.fails(member.Join(member.JoinOptions{Join: w.join, Agent: member.Options{Image: image}, Wait: long}), member.ErrRebuilt, id)
	// The check foresaw what the agent does.
	w.patchDeployment(`{"spec": {"replicas": 1}}`)
	w.exits("has the ID")
	// Nor does that cluster's leaving take the Cluster.
	tu.Contains(t, w.run(member.Leave(member.LeaveOptions{})).String(), "Cluster a kept", "Deployment karmada-system/karmada-agent deleted")
	tu.Equal(t, w.spec("id"), id)
}

// exits waits until the agent's pod has crashed with these words.
func (w *world) exits(phrase string) {
	w.Helper()
	tu.Eventually(w, func() error {
		if problems := fmt.Sprint(w.read("").PodProblems(w.Context())); !strings.Contains(problems, phrase) {
			return errors.New("the pod's problems are: " + problems)
		}
		return nil
	})
}
