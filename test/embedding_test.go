package test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/fleet"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestEverySnippetOnEmbeddingIsCompiled(t *testing.T) {
	words := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	read := func(path string) string { return string(tu.Must(os.ReadFile(path))(t)) }
	compiled := words(read("embedding_test.go") + read("../examples/operator/inittask.go") + read("../examples/operator/reconcile.go"))
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read("../docs/embedding.md"), -1)
	tu.Equal(t, len(blocks) > 0, true)
	for _, block := range blocks {
		if !strings.Contains(compiled, words(block[1])) {
			t.Errorf("no Go file has this snippet:\n%s", block[1])
		}
	}
}

func TestTheSnippetsTakeAMemberInAndOut(t *testing.T) {
	t.Parallel()
	cp, ctx := tu.Shared(t), t.Context()
	cp.StartApprover(t)
	tu.Check(t, karmadactlInit(ctx, cp.Client, cp.Kubeconfig))
	for name, obj := range cp.Snapshot(t) {
		if obj.GetLabels()["karmada.io/system"] != "true" {
			t.Errorf("%s lacks Karmada's label", name)
		}
	}
	var out strings.Builder
	tu.Check(t, tokenCreate(ctx, cp.Client, &out, "kubectl karmada", time.Hour, []string{tokens.Group}))
	tu.Contains(t, out.String(), "kubectl karmada register 127.0.0.1:")
	tu.Fails(t, tokenCreate(ctx, cp.Client, &out, "karmadactl", 0, nil), "works only for a token in")

	generator := tu.Client(t, cp.As(t, tu.Generator, rbac.AgentGroup))
	tu.Check(t, register(ctx, generator, "live", "", func() error { return nil }))
	// Only the wildcard lets the generator undo a failed run.
	wildcard := rbac.Generator(rbac.GeneratorOptions{Mode: rbac.Wildcard})
	tu.Must(workflow.Run(ctx, cp.Client, []workflow.Task{wildcard, rbac.WaitInForce(time.Minute, wildcard)}))(t)
	agents := func() []fleet.Member { return tu.Must(fleet.List(ctx, cp.Client))(t) }
	for _, name := range []string{"live", "failed"} {
		tu.Fails(t, register(ctx, generator, name, "", func() error { return errors.New("no image") }), "no image")
	}
	tu.Equal(t, agents(), []fleet.Member{{Name: "live", Rights: &fleet.Rights{User: rbac.AgentUser("live"), ClusterNamespace: "karmada-cluster"}}})

	out.Reset()
	tu.Check(t, unregister(ctx, nil, &out, "live", ""))
	tu.Equal(t, strings.Count(out.String(), "system:karmada:live:agent"), 6)
	tu.Equal(t, len(agents()), 1)
	tu.Check(t, unregister(ctx, cp.Client, &out, "live", ""))
	tu.Equal(t, len(agents()), 0)

	cfg := configFor(cp)
	addRules(&cfg)
	tu.Equal(t, tu.Must(keepToken(ctx, cp.Client, cfg))(t).RequeueAfter, 10*time.Minute)
	tu.Contains(t, tu.Must(bootstrap.ReadChoices(ctx, cp.Client))(t).AgentRules.String(), "$(CLUSTER)")
}

func TestTheSnippetUninstallsAll(t *testing.T) {
	cp := bootstraptest.New()
	mine := workflow.Objects("mine", &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "mine"}})
	cfg := bootstrap.Config{Info: cp.Info, Standing: &tokens.Standing{}}
	report := tu.Must(installAndUninstall(t.Context(), cp, cfg, mine))(t)
	tu.Contains(t, report.String(), "default/mine deleted", "cluster-info deleted")
	tu.Equal(t, len(tu.Must(tokens.List(t.Context(), cp))(t)), 0)
}

//nolint:ineffassign,staticcheck // The page shows the two calls side by side.
func installAndUninstall(ctx context.Context, client kubernetes.Interface, cfg bootstrap.Config, mine workflow.Task) (workflow.Report, error) {
	cfg.Owner = "my-installer"
	tasks := append(bootstrap.Tasks(cfg), mine.WithLabels(cfg.ObjectLabels()))
	report, err := workflow.Run(ctx, client, tasks)   // Install.
	report, err = workflow.Remove(ctx, client, tasks) // Uninstall.
	return report, err
}

func karmadactlInit(ctx context.Context, client kubernetes.Interface, karmadaKubeconfig string) error {
	own, err := clusterinfo.FromKubeconfigFile(karmadaKubeconfig, "")
	if err != nil {
		return err
	}
	_, err = bootstrap.Ensure(ctx, client, bootstrap.Config{
		ClusterInfo: &clusterinfo.Options{Default: own},
		UserRoles:   &rbac.UserRoleOptions{},
		Labels:      map[string]string{"karmada.io/system": "true"},
	})
	return err
}

func tokenCreate(ctx context.Context, client kubernetes.Interface, out io.Writer, parentCommand string, ttl time.Duration, groups []string) error {
	spec := tokens.Spec{TTL: ttl, NeverExpire: ttl == 0, Groups: groups, Labels: map[string]string{"karmada.io/system": "true"}}
	if len(groups) == 0 {
		spec.Groups = []string{tokens.None} // An empty list means the default. So it is with Usages.
	}
	_, err := bootstrap.Issue(ctx, client, bootstrap.IssueOptions{Spec: spec, Register: true, Wait: time.Minute,
		Deliver: func(command bootstrap.Command) error {
			command.RegisterProgram = parentCommand // Such as "kubectl karmada".
			line, err := command.Register()
			if err == nil {
				_, err = fmt.Fprintln(out, line)
			}
			return err
		},
	})
	return err
}

func register(ctx context.Context, generator kubernetes.Interface, clusterName, clusterNamespace string, deployAgent func() error) error {
	var created workflow.Journal
	rights := rbac.Agents(rbac.AgentOptions{ClusterNamespace: clusterNamespace}, clusterName).CreateOnly()
	_, err := workflow.Run(ctx, generator, []workflow.Task{rights}, workflow.Track(&created))
	if err == nil {
		err = deployAgent()
	}
	if err != nil {
		if _, undoErr := created.Undo(context.WithoutCancel(ctx)); undoErr != nil {
			klog.Warningf("The agent's rights stay: %v", undoErr)
		}
	}
	return err
}

func unregister(ctx context.Context, admin kubernetes.Interface, out io.Writer, clusterName, clusterNamespace string) error {
	agent := rbac.AgentOptions{ClusterNamespace: clusterNamespace}
	if admin != nil {
		_, err := workflow.Run(ctx, admin, []workflow.Task{rbac.RemoveAgents(agent, clusterName)})
		return err
	}
	objects, err := rbac.AgentObjects(agent, clusterName)
	for _, obj := range objects {
		fmt.Fprintln(out, "left for an admin to delete:", obj.GetObjectKind().GroupVersionKind().Kind, klog.KObj(obj))
	}
	return err
}

func addRules(cfg *bootstrap.Config) {
	cfg.AgentRules = &rbac.AgentRules{ClusterRole: []rbacv1.PolicyRule{
		{APIGroups: []string{"cluster.karmada.io"}, Resources: []string{"clusters/status"}, Verbs: []string{"patch"}, ResourceNames: []string{rbac.OwnCluster}},
	}}
}

//nolint:revive,staticcheck // The page leaves a block for its reader to fill.
func keepToken(ctx context.Context, client kubernetes.Interface, cfg bootstrap.Config) (reconcile.Result, error) {
	cfg.Standing = &tokens.Standing{Name: "operator"}
	result, err := bootstrap.Reconcile(ctx, client, cfg)
	if result.Command != nil {
		// Store result.Command.Register() where members' admins can read it.
	}
	return reconcile.Result{RequeueAfter: result.RequeueAfter}, err
}
