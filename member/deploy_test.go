package member_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func deploy(agent member.Options) workflow.Task {
	return member.Deploy(member.DeployOptions{Agent: agent, Wait: long})
}

func TestDeployFromAKubeconfig(t *testing.T) {
	w := inMemory(t)
	w.fails(deploy(member.Options{Image: image}), member.ErrNoCredentials, "does not exist")
	w.admin(rbac.Agents(rbac.AgentOptions{ClusterNamespace: "members"}, "a", "b"))
	w.join.ClusterNamespace = "members"
	creds := tu.Must(join.ParseKubeconfig(tu.Must(tu.Must(join.Run(t.Context(), w.join))(t).Kubeconfig())(t)))(t)
	opts := member.DeployOptions{Credentials: &creds, Wait: long}
	w.fails(member.Deploy(opts), member.ErrNoImage)
	opts.Agent = member.Options{Image: image, ClusterName: "b"}
	w.fails(member.Deploy(opts), workflow.ErrInvalid, `is for "a"`)
	w.fails(member.Deploy(member.DeployOptions{Credentials: &join.Credentials{}}), workflow.ErrInvalid, "empty")

	opts.Agent.ClusterName = ""
	tu.Equal(t, len(w.run(member.Deploy(opts), workflow.DryRun()).Entries), 6)
	tu.Equal(t, w.read("").Deployment, nil)
	tu.RunAgents(t, w.memberConfig, tu.StandInAgent)
	w.run(member.Deploy(opts))
	tu.Equal(t, w.spec("secretRef"), "map[name:a namespace:members]")
	unchanged(t, w.run(member.Deploy(opts)))

	w.join.ClusterName = "b"
	other := tu.Must(join.Run(t.Context(), w.join))(t)
	w.fails(member.Deploy(member.DeployOptions{Credentials: &other}), member.ErrOtherAgent)
	w.fails(member.Deploy(member.DeployOptions{Credentials: &other, Overwrite: true}), nil, `a member already, as "a"`)
}

func TestUpgrade(t *testing.T) {
	tu.Slow(t)
	w := inMemory(t)
	opts := everything()
	opts.Namespace = ""
	w.joined(opts)
	w.patchDeployment(`{"spec": {"replicas": 2, "template": {"spec": {"nodeSelector": {"pool": "infra"}}}}}`)
	want := w.read("").Deployment.Spec
	want.Template.Spec.Containers[0].Image = "registry.example/karmada-agent:v1.16.3"
	report := w.run(deploy(member.Options{Image: "registry.example/karmada-agent:v1.16.3"}))
	tu.Contains(t, report.String(), "will not renew", "1.16.4")
	tu.Equal(t, w.read("").Deployment.Spec, want)

	w.run(deploy(member.Options{ExtraArgs: []string{"--controllers=*,-certRotation"}, Image: image, PullSecrets: []string{}, Tolerations: []corev1.Toleration{}}))
	agent := w.read("")
	tu.Omits(t, commandOf(agent.Deployment), "--v=4", ",certRotation")
	tu.Equal(t, len(agent.Options.PullSecrets)+len(agent.Options.Tolerations), 0)
	why, _ := agent.Renewal()
	tu.Contains(t, why.Cause, "certRotation controller is off")
	tu.Equal(t, why.Fix("deploy"), "put certRotation in place of -certRotation in the agent's --controllers")

	// The last leader's Lease is still there, and no longer says anything.
	w.run(deploy(member.Options{ExtraArgs: []string{"--leader-elect=false"}}))

	// The endpoint of a Cluster outlives its Deployment.
	tu.Check(t, w.member.AppsV1().Deployments("karmada-system").Delete(t.Context(), "karmada-agent", metav1.DeleteOptions{}))
	w.run(deploy(member.Options{Image: image}))
	tu.Equal(t, w.read("").Options.APIProxy, opts.APIProxy)
}

func TestAChangeThatWouldMakeTheAgentExitIsRefused(t *testing.T) {
	tu.Slow(t)
	w := inMemory(t)
	w.joined(member.Options{Region: "north"})
	for want, opts := range map[string]member.Options{
		`its region from "north" to "south"`: {Region: "south"},
		"its provider":                       {Provider: "acme"},
		"its zones":                          {Zones: []string{"s1"}},
		"its endpoint":                       {APIEndpoint: "https://other.example"},
		"its proxy":                          {APIProxy: "http://proxy.example"},
	} {
		unchanged(t, w.fails(deploy(opts), member.ErrClusterChanged, want))
	}

	// Without the check, it does exit, and then a renewal must not restart it either.
	unchecked := w.read("").Options
	unchecked.Region = "south"
	tu.Must(workflow.Run(t.Context(), w.member, member.Tasks(unchecked)))(t)
	w.exits("cannot update")
	w.fails(member.Renew(member.RenewOptions{}), member.ErrClusterChanged, "would not survive a restart")
	w.admin(agentRights(true))
	w.run(deploy(member.Options{}))
	tu.Equal(t, w.spec("region"), "south")

	tu.Check(t, w.cp.CoreV1().Namespaces().Delete(t.Context(), "karmada-system", metav1.DeleteOptions{}))
	w.fails(deploy(member.Options{}), member.ErrNotPrepared, "karmada-system")
}

// registered has the facts of what `karmadactl register -n agents` makes, and an admin's later edits.
const registered = `
metadata: {name: karmada-agent, namespace: agents, labels: {app: karmada-agent}}
spec:
  replicas: 0
  selector: {matchLabels: {app: karmada-agent}}
  template:
    metadata: {labels: {app: karmada-agent}}
    spec:
      serviceAccountName: karmada-agent-sa
      tolerations: [{key: node-role.kubernetes.io/master, operator: Exists}]
      volumes: [{name: kubeconfig, secret: {secretName: karmada-kubeconfig}}]
      containers:
      - name: karmada-agent
        image: registry.example/karmada-agent:v1.17.1
        env: [{name: LEVEL, value: "3"}]
        volumeMounts: [{name: kubeconfig, mountPath: /etc/kubeconfig}]
        command: [/bin/karmada-agent, --karmada-kubeconfig=/etc/kubeconfig/karmada-kubeconfig, --cluster-name=a, --cluster-api-endpoint=https://a.example,
          --cluster-provider=, --cluster-zones=, "--controllers=*", --leader-elect-resource-namespace=agents, --cluster-namespace=karmada-cluster, "--health-probe-bind-address=0.0.0.0:10357"]
        args: [--bind-address=0.0.0.0, --secure-port, "10357", --cluster-region, north, -v, $(LEVEL)]
`

func (w *world) adoptsAnAgentOfRegister() {
	var theirs appsv1.Deployment
	tu.Check(w, yaml.UnmarshalStrict([]byte(registered), &theirs))
	tu.Must(w.member.CoreV1().Namespaces().Create(w.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "agents"}}, metav1.CreateOptions{}))(w)
	tu.Must(w.member.AppsV1().Deployments("agents").Create(w.Context(), &theirs, metav1.CreateOptions{}))(w)
	w.run(tu.Must(join.Run(w.Context(), w.join))(w).SecretTask("agents"))
	why, _ := w.read("agents").Renewal()
	tu.Contains(w, why.Cause, "controller is off")

	stop := tu.RunAgents(w, w.memberConfig, tu.StandInAgent)
	defer stop()
	tu.Omits(w, w.run(deploy(member.Options{Namespace: "agents"})).String(), "Secret")
	agent := w.read("agents")
	pod := agent.Deployment.Spec.Template.Spec
	tu.Equal(w, commandOf(agent.Deployment), "/bin/karmada-agent --karmada-kubeconfig=/etc/kubeconfig/karmada-kubeconfig --karmada-kubeconfig-namespace=agents --cluster-name=a "+
		"--cluster-namespace=karmada-cluster --cluster-api-endpoint=https://a.example --cluster-region=north --health-probe-bind-address=:10357 --controllers=*,certRotation --v=$(LEVEL) ")
	tu.Equal(w, []int{len(pod.Containers[0].Args), len(pod.Containers[0].Env), len(pod.Containers[0].VolumeMounts), len(pod.Volumes), len(pod.Tolerations)}, []int{0, 1, 1, 1, 1})
	why, _ = agent.Renewal()
	tu.Equal(w, why, nil)
	unchanged(w, w.run(deploy(member.Options{Namespace: "agents"})))

	// An empty list takes away what another field manager wrote.
	w.run(member.Deploy(member.DeployOptions{Agent: member.Options{Namespace: "agents", Tolerations: []corev1.Toleration{}}}))
	tu.Equal(w, w.read("agents").Options.Tolerations, nil)
}

func TestAdoption(t *testing.T) { inMemory(t).adoptsAnAgentOfRegister() }

func TestTheWaitSaysWhyNot(t *testing.T) {
	tu.Slow(t)
	w := inMemory(t)
	stop := w.joined(member.Options{})
	stop()
	waits := func(opts member.Options, phrases ...string) {
		t.Helper()
		err := w.stuck(phrases[len(phrases)-1], func(progress func(string)) workflow.Task {
			return member.Deploy(member.DeployOptions{Agent: opts, Wait: long, Progress: progress})
		})
		tu.Fails(t, err, append(phrases, member.ErrNotReady.Error())...)
	}
	// The Cluster still says Ready in each of these.
	waits(member.Options{}, "no new heartbeat", "has no pod")
	stop = tu.RunAgents(t, w.memberConfig, func(context.Context, tu.Container) error { return errors.New("starting\nno such flag\x1b[2J") })
	w.exits("no such flag")
	waits(member.Options{}, `exited with 1 (Error): no such flag\x1b`)
	waits(member.Options{ExtraArgs: []string{"--typo"}}, "has not taken over")
	stop()
	tu.RunAgents(t, w.memberConfig, tu.StandInAgent)
	w.patchDeployment(`{"status": {"replicas": 2, "updatedReplicas": 1, "readyReplicas": 1}}`, "status")
	waits(member.Options{}, "old pod still runs")
}

func TestPodProblems(t *testing.T) {
	client := bootstraptest.New(bootstraptest.NotKarmada)
	problems := func() (lines string) {
		for _, problem := range tu.Must(member.Read(t.Context(), client, ""))(t).PodProblems(t.Context()) {
			lines += problem.Cause + " => " + problem.Fix("deploy")
		}
		return lines
	}
	tu.Contains(t, problems(), "does not exist => deploy --agent-image")
	tu.Must(workflow.Run(t.Context(), client, member.Tasks(member.Options{ClusterName: "a", Image: image, ExtraArgs: []string{"--v=4", "--old_flag=1"}})))(t)
	pods := client.CoreV1().Pods("karmada-system")
	pod := tu.Must(pods.Create(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "p", Labels: map[string]string{"app": "karmada-agent"}}}, metav1.CreateOptions{}))(t)
	const look = " => kubectl logs -n karmada-system p and kubectl describe pod -n karmada-system p say what it lacks"
	exited := func(reason, message string) string {
		return fmt.Sprintf(`{containerStatuses: [{lastState: {terminated: {exitCode: 1, reason: %s, message: %q}}}]}`, reason, message)
	}
	unscheduled := func(message string) string {
		return fmt.Sprintf(`{conditions: [{type: PodScheduled, status: "False", message: %q}]}`, message)
	}
	const withoutOldFlag = " => deploy --agent-arg '--v=4'; or take --old-flag out of the agent's Deployment"
	for status, want := range map[string]string{
		`{}`:               "pod p is pending" + look,
		`{phase: Running}`: "pod p runs, and is not ready" + look,
		`{phase: Failed}`:  "the agent has no pod => check that the member's kube-controller-manager is running",
		unscheduled("1 node(s) had untolerated taint"):                                              "taint => deploy --agent-toleration KEY; or give",
		unscheduled("1 Insufficient cpu"):                                                           "cpu => deploy --agent-requests LIST; or make room",
		unscheduled("no nodes available"):                                                           "available => give the member a node",
		`{containerStatuses: [{state: {waiting: {reason: ErrImagePull, message: access denied}}}]}`: "pod p is in ErrImagePull: access denied => deploy --agent-image IMAGE or --image-pull-secret NAME; or let",
		`{containerStatuses: [{state: {waiting: {reason: ContainerCreating}}}]}`:                    "pod p is in ContainerCreating" + look,
		`{containerStatuses: [{state: {terminated: {exitCode: 137, reason: OOMKilled}}}]}`:          "pod p exited with 137 (OOMKilled) => deploy --agent-limits",
		exited("Error", "x"):                                                   "pod p exited with 1 (Error): x" + look,
		exited("Error", "exec format error"):                                   "=> deploy --agent-image IMAGE, with karmada-agent for the nodes' architecture",
		exited("Error", "unknown flag: --old_flag"):                            withoutOldFlag,
		exited("Error", `invalid argument "1" for "--old-flag" flag: no unit`): withoutOldFlag,
		exited("Error", "unknown flag: --health-probe-bind-address"):           "=> deploy --agent-image IMAGE, with an agent of 1.15.7",
	} {
		pod.Status = corev1.PodStatus{}
		tu.Check(t, yaml.UnmarshalStrict([]byte(status), &pod.Status))
		pod = tu.Must(pods.UpdateStatus(t.Context(), pod, metav1.UpdateOptions{}))(t)
		tu.Contains(t, problems(), want)
	}

	pod.Status = corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
	tu.Must(pods.UpdateStatus(t.Context(), pod, metav1.UpdateOptions{}))(t)
	tu.Equal(t, problems(), "")
	w := &world{T: t, member: client}
	for refusal, want := range map[string]string{
		"failed quota: q: must specify limits.memory": "deploy --agent-requests LIST --agent-limits LIST; or change the ResourceQuota or LimitRange of the agent's namespace",
		`serviceaccount "karmada-agent-sa" not found`: "deploy",
		"the webhook denied the request":              "change what refuses the pod on the member, which the cause names",
	} {
		w.patchDeployment(fmt.Sprintf(`{"status": {"conditions": [{"type": "ReplicaFailure", "status": "True", "message": %q}]}}`, refusal), "status")
		tu.Equal(t, problems(), "a pod cannot be created: "+refusal+" => "+want)
	}
	w.patchDeployment(`{"spec": {"paused": true}}`)
	tu.Contains(t, problems(), "paused => kubectl -n karmada-system rollout resume deployment/karmada-agent")
}

func TestCredentialsThatCannotBeProvenReplaceNone(t *testing.T) {
	w := inMemory(t)
	w.joined(member.Options{})
	good := w.read("").Credentials
	foreign := tu.NewCA(t).Client(t, rbac.AgentUser("a"), rbac.AgentGroup)
	config := tu.Must(good.RESTConfig())(t)
	config.CertData, config.KeyData = foreign.Cert, foreign.Key
	rejected := tu.Must(join.ParseKubeconfig(tu.Kubeconfig(t, config)))(t)
	w.fails(member.Deploy(member.DeployOptions{Credentials: &rejected}), join.ErrRejected)
	closed := member.DeployOptions{Agent: member.Options{Image: image, ProxyURL: tu.NewProxy(t).URL.String()}, Credentials: &good}
	w.fails(member.Deploy(closed), join.ErrUnproven, "refuses")
	tu.Equal(t, tu.Must(w.read("").Credentials.Kubeconfig())(t), tu.Must(good.Kubeconfig())(t))

	// Where nothing would be replaced and nothing is waited for, it is enough to say so.
	w.useMember(serve(t, bootstraptest.NotKarmada).Config())
	tu.Contains(t, w.run(member.Deploy(closed)).String(), "whether the agent can work is unknown", "karmada-agent created")
}

func TestGoingBackToThePodThatStillRunsNeedsNoTakeover(t *testing.T) {
	w := inMemory(t)
	started := make(chan tu.Container, 1)
	stop := tu.RunAgents(t, w.memberConfig, func(ctx context.Context, container tu.Container) error {
		started <- container
		<-ctx.Done()
		return ctx.Err()
	})
	w.run(member.Join(member.JoinOptions{Join: w.join, Agent: member.Options{Image: image}}))
	container := <-started
	stop()

	// As in a rolling update, this pod outlives an upgrade whose own pod never gets ready.
	tu.Must(w.member.CoreV1().Pods("karmada-system").Create(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: container.Pod}}, metav1.CreateOptions{}))(t)
	go tu.StandInAgent(t.Context(), container) //nolint:errcheck // It runs until the test ends.
	w.run(member.Deploy(member.DeployOptions{Wait: long}))
	w.run(member.Deploy(member.DeployOptions{Agent: member.Options{Image: "agent:broken"}}))
	w.patchDeployment(fmt.Sprintf(`{"status": {"observedGeneration": %d, "replicas": 1, "updatedReplicas": 1}}`, w.read("").Deployment.Generation+1), "status")
	w.run(member.Deploy(member.DeployOptions{Agent: member.Options{Image: image}, Wait: 20 * time.Second, Progress: w.tell}))
	tu.Contains(t, w.progress.String(), "cluster a is Ready")
}
