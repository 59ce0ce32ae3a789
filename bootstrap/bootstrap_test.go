package bootstrap_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestMain(m *testing.M) { tu.Main(m) }

func configFor(cp *tu.ControlPlane) bootstrap.Config {
	return bootstrap.Config{Info: clusterinfo.Info{Server: cp.Server, CA: cp.CA.Cert}}
}

func anyConfig(t *testing.T) bootstrap.Config {
	return bootstrap.Config{Info: clusterinfo.Info{Server: "https://karmada.example:5443", CA: tu.NewCA(t).Cert}}
}

func ensure(t *testing.T, client kubernetes.Interface, cfg bootstrap.Config) workflow.Report {
	t.Helper()
	return tu.Must(bootstrap.Ensure(t.Context(), client, cfg))(t)
}

// prepare ensures cfg with a new token, and returns a register command that works.
func prepare(t *testing.T, client kubernetes.Interface, cfg bootstrap.Config) string {
	t.Helper()
	token := tu.Must(tokens.Generate())(t)
	cfg.Tokens = []tokens.Spec{{Token: token}}
	tu.Must(workflow.Run(t.Context(), client, append(bootstrap.Tasks(cfg), bootstrap.WaitReady(token, time.Minute)...)))(t)
	return tu.Must(tu.Must(bootstrap.CommandFor(t.Context(), client, token))(t).Register())(t)
}

func listWorks(t *testing.T, agent *rest.Config, cluster string) error {
	_, err := tu.Must(dynamic.NewForConfig(agent))(t).Resource(tu.Works).Namespace("karmada-es-"+cluster).List(t.Context(), metav1.ListOptions{})
	return err
}

func TestABareControlPlaneComesToAcceptRegistration(t *testing.T) {
	t.Parallel()
	cp := tu.Shared(t)
	cp.StartApprover(t)
	cfg, token := configFor(cp), tu.Must(tokens.Generate())(t)
	line := tu.Must(bootstrap.Command{Info: cfg.Info, Token: token}.Register())(t)

	_, err := tu.Register(t, line, "member1")
	tu.Fails(t, err, `configmaps "cluster-info" is forbidden: User "system:anonymous"`)

	tu.Must(workflow.Run(t.Context(), cp.Client, []workflow.Task{
		rbac.AnonymousRead(), clusterinfo.Publish(cfg.Info, nil), tokens.Ensure(tokens.Spec{Token: token}),
		rbac.WaitInForce(time.Minute, rbac.AnonymousRead()), tokens.WaitAccepted(token, time.Minute), clusterinfo.WaitForSignature(token, time.Minute),
	}))(t)
	_, err = tu.Register(t, line, "member1")
	tu.Fails(t, err, `User "system:bootstrap:`+token.ID()+`" cannot create resource "certificatesigningrequests"`)

	cfg.Agents = []string{"member2"}
	agent := tu.Must(tu.Register(t, prepare(t, cp.Client, cfg), "member1"))(t)
	tu.Eventually(t, func() error { return listWorks(t, agent, "member1") })
	tu.Equal(t, apierrors.ReasonForError(listWorks(t, agent, "member2")), metav1.StatusReasonForbidden)
	tu.Must(tu.Certificate(t, agent, tu.NewCSR(t, rbac.AgentUser("member1"))))(t)
}

// karmadasOwn gives Karmada's ten objects and no policy.
func karmadasOwn(cfg bootstrap.Config) bootstrap.Config {
	cfg.Generator, cfg.RestrictAgents = rbac.Wildcard, new(bool)
	return cfg
}

func TestRequestsUnderTheDefault(t *testing.T) {
	t.Parallel()
	check := func(t *testing.T, b tu.Backend) {
		cfg := anyConfig(t)
		tu.Equal(t, len(ensure(t, b.Client, cfg).Entries), 16)
		tu.Equal(t, b.Take().Writes(), 16)
		tu.Equal(t, ensure(t, b.Client, cfg).Changed(), false)
		requests := b.Take()
		requests.Within(t, 18, 0)
		tu.Equal(t, requests.Count("ask"), 0)
	}
	tu.OnEachBackend(t, check)
	// As users have them, with nothing made stricter.
	for _, plain := range []*fake.Clientset{fake.NewClientset(), fake.NewSimpleClientset()} {
		check(t, tu.Backend{Client: plain, Take: func() tu.Requests { return tu.Take(plain) }})
	}
}

// Each API group of a fresh client has a burst of its own. Within it, nothing waits.
func TestNoRunWaitsOnTheDefaultLimiter(t *testing.T) {
	t.Parallel()
	withinBurst := func(cp *tu.ControlPlane, cfg bootstrap.Config) {
		var traffic tu.Traffic
		ensure(t, traffic.Client(t, cp.Admin()), cfg)
		perGroup := map[string]int{}
		for _, line := range traffic.Take() {
			group := strings.Split(line+"/", "/")[2]
			if perGroup[group]++; perGroup[group] > rest.DefaultBurst {
				t.Fatalf("more than %d requests to %s", rest.DefaultBurst, group)
			}
		}
		tu.Equal(t, len(perGroup), 4)
	}
	cp := tu.Shared(t)
	// The default's first run waits for its policies in any case.
	ensure(t, cp.Client, configFor(cp))
	withinBurst(cp, configFor(cp))
	cp.Reset(t)
	withinBurst(cp, karmadasOwn(configFor(cp)))
	withinBurst(cp, karmadasOwn(configFor(cp)))
}

func TestKarmadasOwnInstallsKeepTheirContentIfThatIsChosen(t *testing.T) {
	t.Parallel()
	for name, spelling := range map[string]string{"karmadactl": tu.AsKarmadactl, "chart": tu.AsChart} {
		t.Run(name, func(t *testing.T) {
			cp := tu.Shared(t)
			cp.Create(t, tu.BootstrapObjects(t, spelling, cp.Server, cp.CA.Cert)...)
			cp.Create(t, tu.AgentObjects(t, "member1")...)
			want, cfg := cp.Snapshot(t), karmadasOwn(configFor(cp))
			cfg.Agents, cfg.Labels = []string{"member1"}, map[string]string{"team": "a"}
			ensure(t, cp.Client, cfg)
			got := cp.Snapshot(t)
			delete(got, "configmaps/kube-system/karmada-bootstrap-generator")
			for _, obj := range got {
				obj.SetAnnotations(nil)
			}
			tu.Equal(t, got, want)

			var traffic tu.Traffic
			client := traffic.Client(t, cp.Admin())
			ensure(t, client, configFor(cp))
			tu.Equal(t, traffic.Take().Writes(), 0)
			tu.Equal(t, strings.Count(tu.Must(bootstrap.Remove(t.Context(), client, bootstrap.Config{}))(t).String(), "kept (another installer"), 10)
			// The record forgets the address that was named.
			tu.Equal(t, traffic.Take().Writes(), 1)
			tu.Equal(t, tu.Must(bootstrap.ReadChoices(t.Context(), client))(t).Endpoint, "")
			tu.Equal(t, strings.Count(tu.Must(bootstrap.Remove(t.Context(), client, bootstrap.Config{}, workflow.All()))(t).String(), " deleted"), 10+1)
		})
	}
}

func TestLongEachObjectIsRepairedByOneRun(t *testing.T) {
	tu.Long(t)
	eachObjectIsRepaired(t, func(*unstructured.Unstructured) bool { return true })
}

// Each repair of a policy or of the generator waits for seconds.
func TestEachObjectWithoutAWaitIsRepairedByOneRun(t *testing.T) {
	t.Parallel()
	eachObjectIsRepaired(t, func(obj *unstructured.Unstructured) bool {
		return !strings.HasPrefix(obj.GetKind(), "Validating") && !strings.HasSuffix(obj.GetName(), "generator")
	})
}

func eachObjectIsRepaired(t *testing.T, include func(*unstructured.Unstructured) bool) {
	cp := tu.Shared(t)
	// The aggregation controller would be first to repair the generator's role.
	cp.StopControllers()
	defer cp.ResumeControllers(t)
	cfg := bootstrap.Config{ClusterInfo: &clusterinfo.Options{Default: configFor(cp).Info}}
	ensure(t, cp.Client, cfg)
	want := cp.Snapshot(t)
	repaired := func(obj *unstructured.Unstructured, action workflow.Action) {
		t.Helper()
		changed := slices.DeleteFunc(ensure(t, cp.Client, cfg).Entries, func(e workflow.Entry) bool { return !e.Changed() })
		tu.Equal(t, len(changed), 1)
		tu.Equal(t, []string{changed[0].Kind, changed[0].Name, string(changed[0].Action)}, []string{obj.GetKind(), obj.GetName(), string(action)})
		tu.Equal(t, cp.Snapshot(t), want)
	}
	tu.Equal(t, len(want), 15)
	for _, obj := range want {
		if !include(obj) {
			continue
		}
		cp.Delete(t, obj)
		repaired(obj, workflow.Created)
		switch kind := obj.GetKind(); {
		case kind == "ConfigMap":
			other := tu.BootstrapObjects(t, tu.AsChart, cp.Server, tu.NewCA(t).Cert)[0]
			cp.Patch(t, obj, string(tu.Must(other.MarshalJSON())(t)))
		case kind == "ValidatingAdmissionPolicy":
			cp.Patch(t, obj, `spec: {failurePolicy: Ignore}`)
		case kind == "ValidatingAdmissionPolicyBinding":
			cp.Patch(t, obj, `spec: {validationActions: [Audit]}`)
		case strings.HasSuffix(kind, "Role"):
			cp.Patch(t, obj, `rules: [{apiGroups: [""], resources: [secrets], verbs: [get]}]`)
		default:
			rebound := obj.DeepCopy()
			tu.Check(t, unstructured.SetNestedField(rebound.Object, "view", "roleRef", "name"))
			cp.Delete(t, obj)
			cp.Create(t, rebound)
			repaired(obj, workflow.Recreated)
			cp.Patch(t, obj, `subjects: [{kind: User, name: mallory}]`)
		}
		repaired(obj, workflow.Updated)
	}
}

func TestABadConfigIsRefusedWhole(t *testing.T) {
	client := tu.NewFake()
	_, err := bootstrap.Ensure(t.Context(), client, bootstrap.Config{
		Info: clusterinfo.Info{Server: "http://karmada.example"}, Generator: "open", Agents: []string{"Member", "rbac-generator", "a-impersonator", strings.Repeat("a", 49)},
		Tokens: []tokens.Spec{{}}, Labels: map[string]string{workflow.ManagedLabel: "false"},
	})
	tu.Fails(t, err, "endpoint: ", "not https", "CA: missing", `generator mode "open"`, `cluster name "Member"`, "would be the generator", "the Secret of a", "longer than 48",
		"token: missing", "set by the engine")
	client.Take().Within(t, 0, 0)
}

func TestCheckServer(t *testing.T) {
	t.Parallel()
	check := func(client kubernetes.Interface, c bootstrap.ServerCheck) error {
		_, err := workflow.Run(t.Context(), client, []workflow.Task{bootstrap.CheckServer(c)})
		return err
	}
	host := tu.Start(t, tu.Options{NotKarmada: true, NoControllers: true})
	host.InstallCRD(t, schema.GroupVersionResource{Group: "operator.karmada.io", Version: "v1alpha1", Resource: "karmadas"}, "Karmada", "Namespaced")
	tu.Equal(t, check(host.Client, bootstrap.ServerCheck{}), bootstrap.ErrNotKarmada, cmpopts.EquateErrors())
	// Only with All could a removal take what is an ordinary cluster's own.
	_, err := workflow.Remove(t.Context(), host.Client, bootstrap.Tasks(anyConfig(t)), workflow.All())
	tu.Equal(t, err, bootstrap.ErrNotKarmada, cmpopts.EquateErrors())
	tu.Check(t, check(host.Client, bootstrap.ServerCheck{AnyCluster: true}))

	host.StopAPIServer()
	waited := make(chan error)
	go func() { waited <- check(host.Client, bootstrap.ServerCheck{Wait: 3 * time.Minute}) }()
	host.RestartAPIServer(t)
	host.InstallCRD(t, tu.Clusters, "Cluster", "Cluster")
	tu.Check(t, <-waited)

	tu.Check(t, check(tu.NewFake(), bootstrap.ServerCheck{}))
}

func TestTheRegisterCommand(t *testing.T) {
	command := bootstrap.Command{
		Info: clusterinfo.Info{Server: "[2001:db8::1]", CA: append(tu.NewCA(t).Cert, tu.NewCA(t).Cert...)}, Token: tu.Must(tokens.Generate())(t),
		ClusterName: "member1", ClusterNamespace: "members", AgentImage: "registry.example/a'b$(id):1",
	}
	words := tu.Run(t, "", "sh", "-c", `printf '%s\n' `+tu.Must(command.Register())(t))
	tu.Equal(t, strings.Fields(words), []string{
		"karmadactl", "register", "[2001:db8::1]:443", "--token", command.Token.Reveal(), "--discovery-token-ca-cert-hash", strings.Join(tu.Must(command.Info.Pins())(t), ","),
		"--cluster-name", "member1", "--cluster-namespace", "members", "--enable-cert-rotation", "--karmada-agent-image", command.AgentImage,
	})
	_, err := bootstrap.Command{ClusterName: "-x"}.Register()
	tu.Fails(t, err, "endpoint: missing", "CA: missing", "token: missing", "cluster name")
}
