package member_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestMain(m *testing.M) { tu.Main(m) }

const (
	image = "registry.example/karmada-agent:v1.18.0"
	// long is a wait that ends as soon as the member is Ready.
	long = 2 * time.Minute
)

// world is a control plane that is prepared for the cluster "a", and a member.
type world struct {
	*testing.T
	cp, member   kubernetes.Interface
	karmada      dynamic.Interface
	memberConfig *rest.Config
	join         join.Options
	progress     strings.Builder
}

func serve(t *testing.T, leaveOut ...bootstraptest.Option) *bootstraptest.Server {
	server := bootstraptest.NewServer(leaveOut...)
	t.Cleanup(server.Close)
	return server
}

// inMemory makes the test parallel, since most of its time is spent waiting for an agent.
func inMemory(t *testing.T) *world {
	t.Parallel()
	return newWorld(t, serve(t).Config(), serve(t, bootstraptest.NotKarmada).Config())
}

func newWorld(t *testing.T, controlPlane, memberConfig *rest.Config) *world {
	w := &world{T: t, cp: tu.Client(t, controlPlane), karmada: tu.Must(dynamic.NewForConfig(controlPlane))(t)}
	w.useMember(memberConfig)
	token, info := tu.Must(tokens.Generate())(t), clusterinfo.Info{Server: controlPlane.Host, CA: controlPlane.CAData}
	tasks := bootstrap.Tasks(bootstrap.Config{Info: info, Agents: []string{"a"}, Tokens: []tokens.Spec{{Token: token}}})
	w.admin(append(append(tasks, namespaces("karmada-system")), bootstrap.WaitReady(token, long)...)...)
	w.join = join.Options{Endpoint: info.Server, Token: token, ClusterName: "a", Pins: tu.Must(info.Pins())(t), Progress: w.tell}
	return w
}

func (w *world) useMember(config *rest.Config) {
	w.memberConfig, w.member = config, tu.Client(w, config)
}

func (w *world) tell(message string) { fmt.Fprintln(&w.progress, message) }

func (w *world) admin(tasks ...workflow.Task) {
	w.Helper()
	tu.Must(workflow.Run(w.Context(), w.cp, tasks))(w)
}

// try runs a task on the member.
func (w *world) try(task workflow.Task, opts ...workflow.Option) (workflow.Report, error) {
	w.progress.Reset()
	return workflow.Run(w.Context(), w.member, []workflow.Task{task}, opts...)
}

func (w *world) run(task workflow.Task, opts ...workflow.Option) workflow.Report {
	w.Helper()
	return tu.Must(w.try(task, opts...))(w)
}

// fails checks that a task fails with this sentinel, unless that is nil, and these phrases.
func (w *world) fails(task workflow.Task, sentinel error, phrases ...string) workflow.Report {
	w.Helper()
	report, err := w.try(task)
	tu.Fails(w, err, phrases...)
	if sentinel != nil && !errors.Is(err, sentinel) {
		w.Fatalf("want an error that matches %q, got %v", sentinel, err)
	}
	tu.Omits(w, err.Error(), "`karmada-bootstrap", "--overwrite", "--agent-image", "--delete-workloads")
	return report
}

// stuck runs a task that would wait for ever, interrupts it soon after it has reported a phrase, and returns its error.
func (w *world) stuck(phrase string, task func(progress func(string)) workflow.Task) error {
	ctx, interrupt := context.WithCancel(w.Context())
	defer interrupt()
	_, err := workflow.Run(ctx, w.member, []workflow.Task{task(func(message string) {
		if strings.Contains(message, phrase) {
			time.AfterFunc(time.Second, interrupt)
		}
	})})
	return err
}

// joined starts the stand-in agent, joins, and returns the function that stops the agent.
func (w *world) joined(agent member.Options) (stop func()) {
	w.Helper()
	stop = tu.RunAgents(w, w.memberConfig, tu.StandInAgent)
	agent.Image = image
	w.run(member.Join(member.JoinOptions{Join: w.join, Agent: agent, Wait: long}))
	if cluster := w.cluster(); !tu.IsReady(cluster) {
		w.Fatalf("the Cluster is not Ready: %v", cluster.Object["status"])
	}
	return stop
}

func (w *world) cluster() *unstructured.Unstructured {
	w.Helper()
	return tu.Must(w.karmada.Resource(tu.Clusters).Get(w.Context(), "a", metav1.GetOptions{}))(w)
}

func (w *world) spec(field string) string {
	value, _, _ := unstructured.NestedFieldNoCopy(w.cluster().Object, "spec", field)
	return fmt.Sprint(value)
}

func (w *world) read(namespace string) member.Agent {
	w.Helper()
	return tu.Must(member.Read(w.Context(), w.member, namespace))(w)
}

func (w *world) patchDeployment(patch string, subresources ...string) {
	w.Helper()
	tu.Must(w.member.AppsV1().Deployments("karmada-system").Patch(w.Context(), "karmada-agent", types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresources...))(w)
}

func (w *world) csrs() int {
	return len(tu.Must(w.cp.CertificatesV1().CertificateSigningRequests().List(w.Context(), metav1.ListOptions{}))(w).Items)
}

func unchanged(t testing.TB, report workflow.Report) {
	t.Helper()
	if report.Changed() {
		t.Fatalf("want no change in:\n%s", report)
	}
}

func commandOf(deployment *appsv1.Deployment) string {
	return strings.Join(deployment.Spec.Template.Spec.Containers[0].Command, " ") + " "
}

func namespaces(name string) workflow.Task {
	return workflow.Objects("namespace-"+name, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
}

func agentRights(updateCluster bool) workflow.Task {
	return rbac.Agents(rbac.AgentOptions{UpdateCluster: updateCluster}, "a")
}
